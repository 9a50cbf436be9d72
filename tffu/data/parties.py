"""Vertical data: each party's own table, joined on a shared id."""

import functools
from collections.abc import Mapping
from typing import Any

import pandas as pd

from tffu.data import values
from tffu.data.sheets import Sheet
from tffu.errors import InputError


def join(
    sheets: Mapping[str, Sheet], id: str, label: str | None, known: Mapping[str, Any] | None
) -> tuple[Sheet, dict[str, dict[str, str]]]:
    """The rows that every party has, and each party's columns with their names in the joined table.

    A name that two parties use becomes `party.name`. `known` gives the names of an earlier join.
    """
    tables = {party: _by_id(sheet, id) for party, sheet in sheets.items()}
    shared = functools.reduce(lambda a, b: a.intersection(b, sort=False), (t.index for t in tables.values()))
    if shared.empty:
        raise InputError(f"No {id!r} occurs in every party's table, so there is nothing to join.")
    notes, lacking = [], {party: len(table) - len(shared) for party, table in tables.items()}
    for party, table in tables.items():
        unmatched = table.index.difference(shared, sort=False)
        if len(unmatched):
            notes.append(
                f"Party {party}: left out {len(unmatched):,} of {len(table):,} rows that another party lacks "
                f"({id} {', '.join(unmatched[:3])}{', ...' if len(unmatched) > 3 else ''})."
            )
    tables = {party: table.loc[shared] for party, table in tables.items()}
    joined = {id: pd.Series(shared, index=shared)}
    for party, table in tables.items():
        for name in [name for name in table if label and values.column_key(name) == values.column_key(label)]:
            column = table.pop(name)
            first = joined.setdefault(str(label), column)
            ours, theirs = (
                values.text(one).map(values.label_key, na_action="ignore").astype(object)
                for one in (column, first)
            )
            for row in shared[(ours != theirs) & ours.notna() & theirs.notna()][:1]:
                raise InputError(f"Party {party} disagrees with an earlier one on {label!r} for {id} {row}.")
    everyone = pd.Index([name for table in tables.values() for name in table])
    clashes = set(everyone[everyone.duplicated()])
    names = {
        party: (known or {}).get(party)
        or {name: f"{party}.{name}" if name in clashes else name for name in table}
        for party, table in tables.items()
    }
    for party, table in tables.items():
        own = {values.column_key(name): final for name, final in names[party].items()}
        joined |= {own[key]: table[name] for name in table if (key := values.column_key(name)) in own}
    first_sheet = next(iter(sheets.values()))
    lines = first_sheet.cells.index[_by_id(first_sheet, id).index.get_indexer(shared)]
    cells = pd.DataFrame(joined).set_axis(lines)
    cells.attrs = {"notes": notes, "unmatched": lacking}
    return Sheet(cells, " + ".join(sheet.name for sheet in sheets.values())), names


def _by_id(sheet: Sheet, id: str) -> pd.DataFrame:
    name = values.find_column(id, sheet.cells.columns, sheet.name)
    ids = values.text(sheet.cells[name], [""]).astype(object)
    wrong = (ids.isna() | ids.duplicated()).to_numpy()
    if wrong.any():
        at = int(wrong.argmax())
        fault = "the id is missing" if pd.isna(ids.iloc[at]) else f"{ids.iloc[at]!r} occurs twice"
        raise InputError(f"{sheet.place(at, name)}: {fault}, so the parties' rows cannot be matched.")
    return sheet.cells.drop(columns=name).set_axis(pd.Index(ids.to_numpy()))

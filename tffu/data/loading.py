"""`load`: from whatever the user has to a Dataset."""

import concurrent.futures
import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tffu.data import named, parties, recordings, sheets, tabular, values
from tffu.data.dataset import Dataset, concatenate
from tffu.data.files import NAMES, absolute, by_stem, exists
from tffu.data.layout import choose_features, choose_roles, spare_id
from tffu.data.sheets import Opener, Sheet
from tffu.errors import InputError
from tffu.options.base import sort_into
from tffu.options.reading import Reading

Layout = Mapping[str, Any]
READERS = 2  # files parsed side by side


def load(data: Any, **reading: Any) -> Dataset:
    """Read a named set, a file, folder, zip or path pattern, a DataFrame, `(x, y)`, or a dict by client.

    The keywords are the fields of `Reading`. A Dataset is returned as it is.
    """
    (options,) = sort_into(reading, Reading)
    if isinstance(data, Dataset):
        for name in options.given():
            raise InputError(
                f"{name}= cannot change a Dataset that is already read. Pass it to load instead."
            )
        return data
    dataset = check_rows(read(data, options))
    if isinstance(data, str) and data in NAMES and os.path.exists(data):
        return dataset.noting(f"Read the named set {data}; for the file or folder here, write ./{data}.")
    return dataset


def join_parties(tables: Mapping[str, Any], **reading: Any) -> Dataset:
    """One table from a file or DataFrame per party, joined on `id=`. See `Dataset.parties`."""
    (options,) = sort_into(reading, Reading)
    if options.id is None:
        raise InputError("Name the column that the parties' tables share with --id.")
    return read(tables, options, joined=True)


def check_rows(dataset: Dataset) -> Dataset:
    if len(dataset):
        return dataset
    lengths = [stream.segments["stop"] - stream.segments["first"] for stream in dataset.streams]
    longest = max((int(length.max()) for length in lengths if len(length)), default=0)
    if not longest:
        raise InputError(f"{dataset.name} has no sample with a label and a value in every channel.")
    raise InputError(
        f"{dataset.name} has no window of {dataset.shape[0]} samples: its longest stretch with one label and "
        f"no gap has {longest}. Use a smaller --window; --window 1 reads it as a table."
    )


def read(
    data: Any,
    reading: Reading,
    layout: Layout | None = None,
    *,
    unlabelled: bool = False,
    joined: bool = False,
) -> Dataset:
    """With `layout`, columns keep the uses they had before and nothing is guessed.

    `unlabelled` keeps the rows that have no label; `joined` takes a dict as parties, not clients.
    """
    data = by_stem(data)
    name = data if isinstance(data, str) and data in NAMES else None
    test: Any = reading.test
    joined = joined or bool(layout and "parties" in layout and isinstance(data, Mapping))
    if joined:
        dataset = _read_parties(data, reading, layout, unlabelled)
    elif name == "adult":
        train, published = named.adult_sheets()
        labelling = dataclasses.replace(reading, label=reading.label or "income")
        dataset = _read_sheets([lambda: train], labelling, layout, unlabelled)
        test = published if test is None else test
    elif name:
        dataset = _read_named(name, reading, layout, unlabelled)
    elif pairs := _deep_arrays(data):
        dataset = concatenate([tabular.arrays(*pair, client) for client, pair in pairs.items()])
    else:
        openers = sheets.openers(data, reading, depth=layout.get("depth") if layout else None)
        dataset = _read_sheets(openers, reading, layout, unlabelled)
    if test is not None:
        dataset = _with_test(dataset, test, reading, unlabelled)
    given = {key: list(value) if key == "ignore" else value for key, value in reading.given().items()}
    given.pop("test", None)
    if _is_paths(reading.test, joined):
        given["test"] = absolute(reading.test)
    on_disk = _is_paths(data, True) and (reading.test is None or "test" in given)
    return dataclasses.replace(
        dataset,
        name=_title(data),
        source={"tffu": "source", "data": absolute(data), "reading": given} if on_disk else None,
        layout={**dataset.layout, "reading": given},
    )


def _title(data: Any) -> str:
    if not isinstance(data, str | os.PathLike):
        return "the data"
    title = Path(os.path.abspath(data)).name
    return os.fspath(data) if title in NAMES or "{" in os.fspath(data) else title


def _is_paths(data: Any, several: bool) -> bool:
    parts = data.values() if several and isinstance(data, Mapping) else [data]
    return all(isinstance(part, str | os.PathLike) for part in parts)


def _with_test(dataset: Dataset, test: Any, reading: Reading, unlabelled: bool) -> Dataset:
    if not isinstance(test, Dataset):
        test = read(test, dataclasses.replace(reading, test=None), dataset.layout, unlabelled=unlabelled)
    own = dataset.take(~dataset.rows["is_test"].to_numpy())
    return concatenate([own, dataclasses.replace(check_rows(test), rows=test.rows.assign(is_test=True))])


def _deep_arrays(data: Any) -> dict[str | None, tuple[Any, Any]]:
    """`(x, y)` by client, if every x has more than two axes. Flat ones are tables."""
    parts = {values.spell(k): v for k, v in data.items()} if isinstance(data, Mapping) else {None: data}
    pairs = {client: sheets.as_pair(part) for client, part in parts.items()}
    deep = {client: pair for client, pair in pairs.items() if pair and np.ndim(pair[0]) > 2}
    return deep if len(deep) == len(parts) else {}


def _read_named(name: str, reading: Reading, layout: Layout | None, unlabelled: bool) -> Dataset:
    fixed = {*sheets.ROLES, "ignore", *(("window", "stride", "rate") if name == "mnist" else ())}
    for option in sorted(fixed & reading.given().keys()):
        raise InputError(f"--{option} does not apply to {name}.")
    if name == "mnist":
        return named.mnist()
    if name in named.PEOPLE:
        openers = [functools.partial(sheets.open_file, file, reading) for file in named.harth_files(name)]
        return _read_sheets(openers, reading, layout or named.HARTH_LAYOUT, unlabelled)
    kept = {key: (layout or {}).get(key) for key in ("window", "stride", "rate")}
    traces, channels = named.watch() if name == "watch" else named.hapt()
    return recordings.recording(traces, {**kept, "columns": channels}, reading)


def _read_parties(
    data: Mapping[str, Any], reading: Reading, layout: Layout | None, unlabelled: bool
) -> Dataset:
    known, tables = (layout or {}).get("parties", {}), {}
    needed = layout["columns"].keys() - layout.get("dropped", []) if layout else set()
    for party, part in data.items():
        if (
            party in known
            and needed.isdisjoint(known[party].values())
            and _is_paths(part, False)
            and not exists(part)
        ):
            continue  # a forgotten party has erased its table
        opener, *others = sheets.openers(part, reading, str(party))
        if others:
            raise InputError(f"Party {party} must have one table, and {part} holds {len(others) + 1}.")
        tables[str(party)] = opener()
    id, label = (layout["id"], layout.get("label")) if layout else (reading.id, reading.label)
    sheet, names = parties.join(tables, str(id), label, known)
    dataset = _read_sheets([lambda: sheet], dataclasses.replace(reading, window=1), layout, unlabelled)
    key = values.column_key(str(dataset.layout.get("label")))
    holders = [party for party, table in tables.items() if key in map(values.column_key, table.cells.columns)]
    joining = {
        "parties": known | names,
        "unmatched": sheet.cells.attrs["unmatched"],
        "label_holders": holders,
    }
    return dataclasses.replace(dataset, layout={**dataset.layout, **joining})


def _read_sheets(
    openers: Sequence[Opener], reading: Reading, layout: Layout | None, unlabelled: bool
) -> Dataset:
    first = openers[0]()
    roles, notes = (dict(layout), []) if layout else choose_roles(first, reading)
    roles = {"order": list(first.cells.columns), "depth": first.depth, **roles}
    optional = sheets.ROLES if unlabelled else ("client", "id") if layout else ()
    if roles["kind"] == "array":
        raise InputError(f"The run takes arrays of more than two axes, and {first.name} is a table.")
    if roles["kind"] == "table":
        opened = [first, *(opener() for opener in openers[1:])]
        return _read_table(opened, reading, roles, (*optional, "time"), unlabelled).noting(*notes)
    if not layout:
        roles, more = choose_features(first.cells.iloc[:50_000], roles)
        notes += more

    def trace(opener: Opener) -> list[recordings.Trace]:
        sheet = first if opener is openers[0] else opener()
        return recordings.traces(sheet.aligned(roles, optional), roles, reading, unlabelled)

    with concurrent.futures.ThreadPoolExecutor(READERS) as pool:
        found = [one for some in pool.map(trace, openers) for one in some]
    if set(roles["columns"]) == set(named.HARTH_CHANNELS):
        found = [named.mend_harth(one) for one in found]
    return recordings.recording(found, roles, reading).noting(*notes)


def _read_table(
    opened: list[Sheet], reading: Reading, roles: dict[str, Any], optional: Sequence[str], unlabelled: bool
) -> Dataset:
    notes, first = [note for sheet in opened for note in sheet.notes], opened[0]
    if "free" in roles:
        loosely = {**roles, "columns": roles["free"], "dropped": roles["free"]}
        opened = [sheet.aligned(loosely) for sheet in opened]
        cells = pd.concat([sheet.cells for sheet in opened]) if opened[1:] else first.cells
        file = np.repeat(np.arange(len(opened)), [len(sheet.cells) for sheet in opened])
        roles, more = choose_features(cells, roles, file)
        notes += more + [
            f"Left out {name!r}: {first.name} lacks it." for name in cells if name not in first.cells
        ]
    if unlabelled and not any(
        values.column_key(name) == values.column_key(roles.get("id")) for name in first.cells
    ):
        roles = {**roles, "id": roles["id"] if "id" in roles.get("required", ()) else spare_id(first, roles)}
    opened = [sheet.aligned(roles, optional) for sheet in opened]
    return tabular.table(opened, roles, reading, unlabelled).noting(*notes)

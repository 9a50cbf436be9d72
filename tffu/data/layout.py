"""Deciding what each column is for.

A layout is a JSON-able dict: `kind`; the `label`, `client`, `id` and `time` columns; `columns`, the features
with their types; and for recordings `window`, `stride`, `rate` and `takes`. It is guessed once and saved
with the run, so the same data is read the same way after rows are erased or added.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tffu.data import times, values
from tffu.data.sheets import ROLES, Sheet
from tffu.errors import InputError
from tffu.options.reading import Reading

LABEL = re.compile(r"labels?"), re.compile(r"target|class|activity|outcome")
CLIENT = re.compile(r"client ?(id)?"), re.compile(r"(subject|participant|user|person) ?(id)?")
TIME = re.compile(
    r"(time ?stamps?|date ?time|time|ts|t|epoch|unix ?time|elapsed|seconds|seconds elapsed)"
    r" ?[(\[]?(s|sec|ms|millis|us|µs|ns|utc)?[)\]]?"
)
TAKE = re.compile(r"(trial|session|take|recording|segment|experiment|series|run) ?(id|no|number)?")
COUNTER = re.compile(r"index|idx|row|row ?(number|num|no|nr)|no|nr|#|n|sample|unnamed: \d+|column1|level 0")
IDENTIFIER = re.compile(r"(?i:(.*[\s._-])?(id|uuid|guid)|id[\s._-].*)|.*[a-z](Id|ID)")
NESTED = (list, dict, set, np.ndarray, bytes)
PROBE = 200_000  # rows that decide whether a sheet is a recording


def _named(columns: Iterable[str], *patterns: re.Pattern[str]) -> list[str]:
    keys = {name: values.column_key(name) for name in columns}
    return [name for pattern in patterns for name, key in keys.items() if pattern.fullmatch(key)]


def choose_roles(sheet: Sheet, reading: Reading) -> tuple[dict[str, Any], list[str]]:
    """The layout so far, with the undecided columns under `free`, and notes on what was assumed."""
    cells, notes = sheet.cells.iloc[:PROBE], []
    roles: dict[str, Any] = {role: sheet.find(getattr(reading, role)) for role in ROLES}
    taken = [name for name in (*roles.values(), *{sheet.find(name) for name in reading.ignore or ()}) if name]
    for name in {name for name in taken if taken.count(name) > 1}:
        raise InputError(f"Column {name!r} is given for two purposes.")
    free = [name for name in cells.columns if name not in taken]

    def claim(role: str, name: str) -> None:
        roles[role] = name
        free.remove(name)

    for name in [] if roles["client"] else _named(free, *CLIENT)[:1]:
        if cells[name].nunique() <= max(1, len(cells) / 2):
            claim("client", name)
    if roles["label"] is None and sheet.label is None and free:
        named = _named(free, *LABEL)
        if named or _could_be_classes(cells[free[-1]]):
            claim("label", (named or free[-1:])[0])
        if roles["label"] and not LABEL[0].fullmatch(values.column_key(roles["label"])):
            notes.append(f"Took {roles['label']!r} as the label; --label names another column.")
        elif not roles["label"]:
            notes.append("Found no column of labels; --label names one.")

    stamped = _named(free, TIME) + [name for name in free if times.are_dates(cells[name])]
    if reading.window == 1:
        recording = False
    elif reading.window or reading.stride or reading.rate or roles["time"] or sheet.label:
        recording = True
    else:
        stamped = [name for name in stamped if _ticks(cells, name, roles, sheet.decimal(reading))]
        recording = bool(stamped) or _is_signal(cells, free, roles)
        if recording and not stamped:
            notes.append("Took the rows as a recording's samples; --window 1 reads them as a table.")
    if recording and stamped and not roles["time"]:
        claim("time", stamped[0])

    if roles["client"] and not reading.client:
        if sheet.client is not None and not (recording and cells[roles["client"]].nunique() > 1):
            notes.append(f"Left out {roles['client']!r}: each file is a client, unless --client names it.")
            roles["client"] = None
        else:
            notes.append(f"Took {roles['client']!r} as the client; --client names another column.")
    takes = _named(free, TAKE) if recording else []
    notes += [f"Took {name!r} as marking separate takes, not as a channel." for name in takes]
    kind, free = "recording" if recording else "table", [name for name in free if name not in takes]
    return {**roles, "kind": kind, "takes": takes, "keyed": bool(roles["id"]), "free": free}, notes


def _could_be_classes(column: pd.Series) -> bool:
    column = column.dropna().iloc[:5_000]
    if len(column) and isinstance(column.iloc[0], NESTED):
        return False
    number, wrong = values.numbers_either_way(column)
    measured = not wrong.any() and np.any(number % 1 > 0)
    return column.nunique() <= (5 if measured else max(10, len(column) // 2))


def _codes(cells: pd.DataFrame, name: str | None) -> np.ndarray:
    return values.labels(cells[name]).cat.codes.to_numpy() if name else np.zeros(len(cells), np.int8)


def _short_run(label: np.ndarray) -> float:
    """The lower quartile of the lengths of runs of one label: a rare class among many rows is no run."""
    label = label[label >= 0]
    edges = np.flatnonzero(np.diff(label, prepend=-1, append=-1))
    return float(np.quantile(np.diff(edges), 0.25, method="lower")) if len(label) else np.inf


def _ticks(cells: pd.DataFrame, name: str, roles: Mapping[str, Any], decimal: str | None) -> bool:
    """Whether the column advances like a sensor's clock: under labels that last, or many times a second."""
    for order in ("day-first", "month-first"):
        seconds, clock = times.seconds(cells[name], order, decimal or "point")
        if np.isnan(seconds).mean() < 0.5:
            break
    in_order = np.lexsort((seconds, _codes(cells, roles["client"])))
    steps = np.diff(seconds[in_order])
    forward = steps[steps > 0]
    if len(forward) <= len(steps) / 250 or np.median(forward) > 1.001:
        return False
    label, usual = _codes(cells, roles["label"]), np.median(forward)
    lasting = _short_run(label[in_order]) >= 5 or (_short_run(label) >= 5 and _rises(seconds))
    steady = np.mean(np.abs(steps / usual - 1) < 0.2) > 0.8
    return bool(lasting or (clock.dated and steady and usual < 0.5))


def _rises(number: np.ndarray) -> bool:
    return len(number) > 1 and bool(np.mean(np.diff(number) > 0) > 0.9)


def _is_signal(cells: pd.DataFrame, free: list[str], roles: Mapping[str, Any]) -> bool:
    """Without a clock: labels last, and within one label each value is close to the one before."""
    if len(cells) < 200 or not roles["label"] or len(free) > 200:
        return False
    label = _codes(cells, roles["label"])
    if _short_run(label) < 10:
        return False
    memory = []
    for name in free:
        number, wrong = values.numbers_either_way(cells[name].iloc[:20_000])
        if not wrong.any() and np.mean(np.diff(number) != 0) > 0.5 and not _rises(number):
            own = pd.Series(number)
            own -= own.groupby(label[: len(own)]).transform("mean")
            memory.append(own.autocorr() if own.std() > 0 else 0.0)
    return len(memory) > len(free) / 2 and bool(np.median(memory) > 0.4)


def choose_features(
    cells: pd.DataFrame, roles: Mapping[str, Any], file: Any = 0
) -> tuple[dict[str, Any], list[str]]:
    """The finished layout: each free column is a number, a category, or left out with a reason.

    `file` says which file each row is from: ids may start again in each, and for each client.
    """
    layout: dict[str, Any] = {key: value for key, value in roles.items() if key != "free"} | {"columns": {}}
    notes, table = [], roles["kind"] == "table"
    kinds = {name: _kind(name, cells[name], table) for name in roles["free"]}
    owners = pd.DataFrame({"file": file, "client": _codes(cells, roles["client"])})
    ids = [
        name
        for name, kind in kinds.items()
        if table
        and not roles["id"]
        and kind in ("identifies rows", "holds ids", "numbers the rows")
        and not owners.assign(id=cells[name].to_numpy()).duplicated().any()
    ]
    best_id = min(ids, key=lambda name: not IDENTIFIER.fullmatch(name), default=None)
    for name, kind in kinds.items():
        if kind in ("number", "category"):
            layout["columns"][name] = kind
            notes += _mostly_numbers(name, cells[name]) if kind == "category" else []
        elif name == best_id:
            layout["id"] = name
            notes.append(f"Took {name!r} as the rows' ids, not as a feature.")
        elif kind == "holds dates" and layout["time"] is None and table:
            layout["time"] = name
            notes.append(f"Took {name!r} as the rows' times, not as a feature.")
        else:
            notes.append(f"Left out {name!r}: it {kind}.")
            if kind == "is empty":
                layout.setdefault("empty", []).append(name)
    if not layout["columns"]:
        raise InputError(" ".join(["No column is left to learn from.", *notes[:5]]))
    return layout, notes


def _mostly_numbers(name: str, column: pd.Series) -> list[str]:
    number, wrong = values.numbers_either_way(column)
    if not wrong.any() or len(np.unique(number[~np.isnan(number)])) <= 10:
        return []
    return [
        f"Took {name!r} as categories: among its numbers is text such as {str(column[wrong].iloc[0])[:40]!r}."
    ]


def spare_id(sheet: Sheet, layout: Mapping[str, Any]) -> str | None:
    """A column that the layout has no use for, and that identifies the rows."""
    used = {values.column_key(name) for name in (*layout["columns"], *map(layout.get, ROLES))}
    spare = (
        []
        if sheet.cells.attrs.get("headless")
        else [name for name in sheet.cells if values.column_key(name) not in used]
    )
    return next((name for name in spare if _kind(name, sheet.cells[name], True) == "identifies rows"), None)


def _kind(name: str, column: pd.Series, table: bool) -> str:
    """ "number", "category", or why the column is no feature."""
    if column.dtype == object and column.head(1_000).map(lambda cell: isinstance(cell, NESTED)).any():
        return "holds lists or objects"
    if column.dtype.kind == "c":
        return "holds complex numbers"
    if times.are_dates(column):
        return "holds dates"
    number, wrong = values.numbers_either_way(column)
    known = number[~np.isnan(number)]
    if not len(known) and not wrong.any():
        return "is empty"
    if wrong.any() and not (wrong.sum() < len(known) / 10 and len(np.unique(known)) > 10):
        return _kind_of_text(name, values.text(column), table)
    if table and column.dtype == "category":
        return "category"
    if table and times.are_day_numbers(name, known):
        return "holds dates"
    if np.any(known % 1 > 0):
        return "number"
    distinct = len(pd.unique(known))
    unique = len(column) == column.nunique()
    if IDENTIFIER.fullmatch(name):
        return (
            "identifies rows"
            if unique
            else "holds ids"
            if distinct > 50 or not table or _rises(known)
            else "category"
        )
    key = values.column_key(name)
    counter = (
        COUNTER.fullmatch(key)
        and (unique or _rises(known))
        and (key != "column1" or np.ptp(known) < 3 * len(known))
    )
    if counter or (len(known) >= 10 and np.mean(np.diff(known) == 1) > 0.9):
        return "identifies rows" if unique else "numbers the rows"
    return "number"


def _kind_of_text(name: str, column: pd.Series, table: bool) -> str:
    count, distinct = column.count(), column.cat.categories
    if not table:
        return "holds text, and a recording's channels are numbers"
    varied = count >= 20 and len(distinct) > 0.9 * count
    if len(distinct) == len(column) and (
        IDENTIFIER.fullmatch(name) or (varied and not distinct.str.contains(" ").any())
    ):
        return "identifies rows"
    if IDENTIFIER.fullmatch(name) and len(distinct) > 50:
        return "holds ids"
    return "is different text in nearly every row" if varied else "category"

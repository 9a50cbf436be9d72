"""Deciding what each column is for."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tffu.data import times, values
from tffu.errors import InputError
from tffu.options.reading import Reading

LABELS = ("label", "labels", "target", "class", "activity", "outcome")
CLIENTS = (
    "client",
    "client id",
    "subject",
    "subject id",
    "participant",
    "participant id",
    "user",
    "user id",
    "person",
)
TIME = re.compile(
    r"(time ?stamps?|date ?time|time|ts|t|epoch|unix time|elapsed|seconds)( ?[(\[]?(s|sec|ms|millis|us|µs|ns|utc)[)\]]?)?"
)
COUNTER = re.compile(r"index|idx|row|row ?(number|num|no|nr)|no|nr|#|n|sample|unnamed: \d+|column1|level 0")
IDENTIFIER = re.compile(r"(?i:(.*[\s._-])?(id|uuid|guid)|id[\s._-].*)|.*[a-z](Id|ID)")
DATE = r"\d{4}[-/.]\d\d?[-/.]\d\d?\b.*|\d{4}-\d\d-\d\dT.*|\d\d?[-/.]\d\d?[-/.]\d{2,4}\b.*|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}.*|[A-Za-z]{3,9} \d\d?, \d{4}.*"
PROBE = 5_000


@dataclasses.dataclass(frozen=True, eq=False)
class Sheet:
    """One file's or DataFrame's cells, with the client and label that its name gives."""

    cells: pd.DataFrame
    name: str
    client: str | None = None
    label: str | None = None

    def place(self, position: int, column: str) -> str:
        return f"{self.name}, line {self.cells.index[position]}, column {column!r}"


def _named(columns: Iterable[str], names: Iterable[str]) -> str | None:
    keys = {values.column_key(column): column for column in columns}
    return next((keys[name] for name in names if name in keys), None)


def choose_roles(sheet: Sheet, reading: Reading) -> tuple[dict[str, Any], list[str]]:
    """The label, client, id and time columns, the kind of data, and notes on what was assumed."""
    cells, notes = sheet.cells, []
    roles: dict[str, Any] = {
        role: None if name is None else values.find_column(str(name), cells.columns, sheet.name)
        for role, name in ((role, getattr(reading, role)) for role in ("label", "client", "id", "time"))
    }
    ignored = [values.find_column(str(name), cells.columns, sheet.name) for name in reading.ignore or ()]
    taken = [name for name in (*roles.values(), *set(ignored)) if name]
    for name in {name for name in taken if taken.count(name) > 1}:
        raise InputError(f"Column {name!r} is given for two purposes.")

    def free() -> list[str]:
        return [name for name in cells.columns if name not in ignored and name not in roles.values()]

    if roles["client"] is None and (name := _named(free(), CLIENTS)):
        if sheet.client is not None or cells[name].nunique() <= len(cells) / 2:
            roles["client"] = name
            notes.append(f"Took {name!r} as the client; --client names another column.")
    if roles["label"] is None and sheet.label is None and free():
        roles["label"] = _named(free(), LABELS)
        if roles["label"] is None:
            roles["label"] = free()[-1]
            notes.append(f"Took the last column, {roles['label']!r}, as the label; --label names another.")
    probe = cells.iloc[:PROBE]
    if roles["time"] is None:
        stamped = [name for name in free() if TIME.fullmatch(values.column_key(name))]
        stamped += [name for name in free() if is_dates(probe[name])]
        asked = reading.window or reading.stride or reading.rate or sheet.label
        roles["time"] = next((name for name in stamped if asked or _ticks(probe, name, roles, reading)), None)
    recording = roles["time"] or reading.window or reading.stride or reading.rate or sheet.label
    return {
        **roles,
        "kind": "recording" if recording else "table",
        "free": free(),
        "keyed": bool(roles["id"]),
    }, notes


def _ticks(probe: pd.DataFrame, name: str, roles: Mapping[str, Any], reading: Reading) -> bool:
    """Whether the column advances like a sensor's clock, under labels that last."""
    try:
        seconds = times.seconds(probe[name], reading.dates or "day-first", reading.decimal)[0]
    except InputError:
        return False
    groups = pd.factorize(probe[roles["client"]])[0] if roles["client"] else np.zeros(len(probe))
    order = np.lexsort((seconds, groups))
    steps = np.diff(seconds[order])
    if not (steps > 0).any() or np.median(steps[steps > 0]) > 1.001 or np.mean(steps > 0) < 0.004:
        return False
    label = (
        values.labels(probe[roles["label"]]).cat.codes.to_numpy() if roles["label"] else np.zeros(len(probe))
    )
    changes = np.mean(np.diff(label[order]) != 0)
    return bool(
        changes < 0.02 or (np.median(steps) < 0.5 and np.mean(steps > 0) > 0.9 and is_dates(probe[name]))
    )


def is_dates(column: pd.Series) -> bool:
    if pd.api.types.is_datetime64_any_dtype(column.dtype):
        return True
    head = column.dropna().iloc[:20].astype(str).str.strip()
    return len(head) > 0 and head.str.fullmatch(DATE).mean() > 0.8


def choose_features(
    cells: pd.DataFrame, roles: Mapping[str, Any], reading: Reading
) -> tuple[dict[str, Any], list[str]]:
    """The finished layout: each remaining column is a number, a category, or left out with a reason."""
    layout = {key: value for key, value in roles.items() if key != "free"} | {"columns": {}}
    notes = []
    for name in roles["free"]:
        kind = _kind(name, cells[name], roles["kind"] == "recording", reading)
        if kind in ("number", "category"):
            layout["columns"][name] = kind
        elif kind == "identifies rows" and layout["id"] is None and roles["kind"] == "table":
            layout["id"] = name
            notes.append(f"Took {name!r} as the rows' ids, not as a feature.")
        elif kind == "holds dates" and layout["time"] is None and roles["kind"] == "table":
            layout["time"] = name
            notes.append(f"Took {name!r} as the rows' times, not as a feature.")
        else:
            notes.append(f"Left out {name!r}: it {kind}.")
    if not layout["columns"]:
        raise InputError(" ".join(["No column is left to learn from.", *notes]))
    return layout, notes


def _kind(name: str, column: pd.Series, recording: bool, reading: Reading) -> str:
    present = column.dropna()
    if len(present) and isinstance(present.iloc[0], list | dict | set | np.ndarray | bytes):
        return "holds lists or objects"
    if is_dates(present):
        return "holds dates"
    number, wrong = values.numbers(column, reading.decimal)
    known = number[~np.isnan(number)]
    if not len(known) and not wrong.any():
        return "is empty"
    numeric = not wrong.any() or (wrong.sum() < len(known) / 10 and len(np.unique(known)) > 10)
    if numeric and isinstance(column.dtype, pd.CategoricalDtype) and not recording:
        return "category"
    whole = numeric and bool(np.all(known == np.round(known)))
    if numeric and not whole:
        return "number"
    distinct = len(np.unique(known)) if numeric else values.text(column).cat.categories.size
    count = len(known) + int(wrong.sum())
    unique = distinct == len(column)
    counts_up = whole and len(known) >= 10 and np.mean(np.diff(known) == 1) > 0.9
    if IDENTIFIER.fullmatch(name) and (unique or distinct > max(count / 4, 50) or recording):
        return "identifies rows" if unique else "holds ids"
    counter = COUNTER.fullmatch(values.column_key(name))
    if counts_up or (
        whole
        and counter
        and (unique or np.mean(np.diff(known) > 0) > 0.9)
        and (name != "column1" or np.ptp(known) < 2 * count)
    ):
        return "identifies rows" if unique else "numbers the rows"
    if numeric:
        return "number"
    if recording:
        return "holds text, and a recording's channels are numbers"
    if count >= 20 and distinct > 0.9 * count:
        return (
            "identifies rows"
            if unique and values.text(column).cat.categories.str.len().max() <= 40
            else "is different text in nearly every row"
        )
    return "category"


def align(sheet: Sheet, layout: Mapping[str, Any], optional: Iterable[str] = ()) -> Sheet:
    """The sheet with the layout's names for its columns. Roles in `optional` may be absent."""
    cells, order = sheet.cells, layout.get("order", [])
    if cells.attrs.get("headless"):
        fitting = [
            names
            for names in (order, [name for name in order if name != layout.get("label")])
            if len(names) == cells.shape[1]
        ]
        cells = cells.set_axis(fitting[0], axis=1) if fitting else cells
    spare = {layout.get(role) for role in optional} | set(layout.get("dropped", ()))
    present = {values.column_key(name) for name in cells.columns}
    needed = [layout.get(role) for role in ("label", "client", "id", "time")] + list(layout["columns"])
    names = {
        values.find_column(name, cells.columns, sheet.name): name
        for name in needed
        if name is not None
        and name not in cells.columns
        and (name not in spare or values.column_key(name) in present)
    }
    return dataclasses.replace(sheet, cells=cells.rename(columns=names, copy=False) if names else cells)


def read_numbers(sheet: Sheet, name: str, reading: Reading) -> np.ndarray:
    number, wrong = values.numbers(sheet.cells[name], reading.decimal)
    wrong = wrong | (np.abs(number) > np.finfo(np.float32).max)
    if wrong.any():
        at = int(wrong.argmax())
        raise InputError(
            f"{sheet.place(at, name)}: {str(sheet.cells[name].iloc[at])[:40]!r} is not a usable number. "
            "Correct it, leave the cell empty, or --ignore the column."
        )
    return number


def read_role(sheet: Sheet, layout: Mapping[str, Any], role: str) -> pd.Series | None:
    """Each row's label or client, from its column or else from the file's name."""
    name = layout.get(role)
    if name not in sheet.cells.columns:
        given = getattr(sheet, role)
        return (
            None
            if given is None
            else values.recode(np.zeros(len(sheet.cells), np.int8), [given], sheet.cells.index)
        )
    if role == "client":
        return values.text(sheet.cells[name], ("", "?"))
    label, names = values.labels(sheet.cells[name]), layout.get("label_names", {})
    return values.recode(
        label.cat.codes.to_numpy(), (names.get(code, code) for code in label.cat.categories), label.index
    )

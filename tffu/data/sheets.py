"""One file's or DataFrame's cells, and reading its columns for the uses that a layout gives them."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tffu.data import files, values
from tffu.data.tables import from_frame, read_cells
from tffu.errors import InputError
from tffu.options.reading import Reading

ROLES = ("label", "client", "id", "time")


@dataclasses.dataclass(frozen=True, eq=False)
class Sheet:
    """Cells, with the client and label that their file's name gives."""

    cells: pd.DataFrame
    name: str
    client: str | None = None
    label: str | None = None
    depth: int | None = None

    @property
    def notes(self) -> list[str]:
        return self.cells.attrs.get("notes", [])

    @property
    def lines(self) -> np.ndarray:
        index = self.cells.index
        return index.to_numpy(np.int64) if pd.api.types.is_integer_dtype(index) else np.arange(len(index))

    def decimal(self, reading: Reading) -> str | None:
        return reading.decimal or self.cells.attrs.get("decimal")

    def place(self, position: int, column: str) -> str:
        return f"{self.name}, line {self.cells.index[position]}, column {column!r}"

    def find(self, column: object) -> str | None:
        return None if column is None else values.find_column(str(column), self.cells.columns, self.name)

    def aligned(self, layout: Mapping[str, Any], optional: Iterable[str] = ()) -> "Sheet":
        """With the layout's names for its columns. The roles in `optional` may be absent."""
        cells, order = self.cells, layout.get("order", [])
        if cells.attrs.get("headless"):
            unlabelled = [name for name in order if name != layout.get("label")]
            fitting = [names for names in (order, unlabelled) if len(names) == cells.shape[1]]
            cells = cells.set_axis(fitting[0], axis=1) if fitting else cells
        spare = {layout.get(role) for role in optional if role not in layout.get("required", ())} | set(
            layout.get("dropped", ())
        )
        present = set(map(values.column_key, cells.columns))
        names = {
            values.find_column(name, cells.columns, self.name): name
            for name in (*map(layout.get, ROLES), *layout["columns"])
            if name and name not in cells and (name not in spare or values.column_key(name) in present)
        }
        return dataclasses.replace(self, cells=cells.rename(columns=names) if names else cells)

    def numbers(self, name: str, reading: Reading) -> np.ndarray:
        try:
            number, wrong = values.numbers(self.cells[name], self.decimal(reading))
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None
        wrong = wrong | (np.abs(number) > np.finfo(np.float32).max)
        if wrong.any():
            at = int(wrong.argmax())
            raise InputError(
                f"{self.place(at, name)}: {str(self.cells[name].iloc[at])[:40]!r} is not a usable number. "
                "Correct it, leave the cell empty, or --ignore the column."
            )
        return number

    def labels(self, layout: Mapping[str, Any]) -> pd.Series | None:
        if layout.get("label") not in self.cells:
            return self._all(self.label)
        label, names = values.labels(self.cells[layout["label"]]), layout.get("label_names", {})
        return values.respell(label, lambda code: names.get(code, code))

    def clients(self, layout: Mapping[str, Any]) -> pd.Series | None:
        if layout.get("client") not in self.cells:
            return self._all(self.client)
        return values.text(self.cells[layout["client"]], ("", "?"))

    def _all(self, value: str | None) -> pd.Series | None:
        codes = np.zeros(len(self.cells), np.int8)
        return None if value is None else values.recode(codes, [value], self.cells.index)


Opener = Callable[[], Sheet]


def open_file(file: files.File, reading: Reading) -> Sheet:
    return Sheet(read_cells(file, reading), file.name, file.client, file.label, file.depth)


def openers(data: Any, reading: Reading, client: str | None = None, depth: int | None = None) -> list[Opener]:
    """A function for each sheet, so that large recordings are in memory as text only a few at a time."""
    if isinstance(data, Sheet):
        return [lambda: data]
    if isinstance(data, str | os.PathLike):
        found = [
            dataclasses.replace(file, client=client or file.client)
            for file in files.find(os.fspath(data), depth)
        ]
        return [functools.partial(open_file, file, reading) for file in found]
    if isinstance(data, Mapping) and data and client is None:
        return [
            opener for name, part in data.items() for opener in openers(part, reading, values.spell(name))
        ]
    name = "the DataFrame" if client is None else client
    if isinstance(data, pd.DataFrame):
        cells = from_frame(data, name)
    elif pair := as_pair(data):
        x, y = pair
        cells = from_frame(
            x if isinstance(x, pd.DataFrame) else pd.DataFrame(np.asarray(x)).add_prefix("x"), name
        )
        if y is not None and "label" in cells:
            raise InputError(
                "x already has a column named 'label'. Pass the DataFrame alone, or drop that column."
            )
        if "label" not in cells:
            cells["label"] = None if y is None else per_row(y, len(cells), "y").to_numpy()
    else:
        raise InputError(
            f"Cannot read this {type(data).__name__}. Give a name, a path, a DataFrame, (x, y) with x of two "
            "axes or more, or a dict of those by client."
        )
    if cells.empty:
        raise InputError(f"{name} has no rows.")
    return [lambda: Sheet(cells, name, client)]


def as_pair(data: Any) -> tuple[Any, Any] | None:
    """`(x, y)` or a bare `x` as a pair; None for anything else."""
    x, y = data if isinstance(data, tuple | list) and len(data) == 2 else (data, None)
    if isinstance(x, pd.DataFrame):
        return (x, y) if x is not data else None
    try:
        return (x, y) if not isinstance(x, str | Mapping) and np.ndim(x) > 1 else None
    except ValueError:
        raise InputError("Every row of x must have the same shape.") from None


def per_row(given: Any, count: int, name: str) -> pd.Series:
    """One value for each row, from a vector, a column or one-hot rows."""
    column = np.asarray(given)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    elif column.ndim == 2 and np.isin(column, (0, 1)).all() and (column.sum(axis=1) == 1).all():
        column = column.argmax(axis=1)
    if column.shape != (count,):
        raise InputError(
            f"{name} must have a value for each of the {count:,} rows, not the shape {column.shape}."
        )
    return pd.Series(column)

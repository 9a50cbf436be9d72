"""What is public about a table: its columns' bounds, bins and categories, and its classes."""

import dataclasses
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tffu import data
from tffu.data import values
from tffu.errors import InputError, unknown

OTHER = "?"  # the category that takes missing and unlisted values
MOST_LEVELS = 1000
BUILT_IN = {file.stem: file for file in (Path(__file__).parent / "schemas").glob("*.json")}


@dataclasses.dataclass(frozen=True)
class Column:
    """Either `categories`, or numbers within `bounds`, cut into left-closed bins at `edges`."""

    name: str
    categories: tuple[str, ...] = ()
    bounds: tuple[float, ...] = ()
    edges: tuple[float, ...] = ()
    missing: bool = False  # missing numbers have a last level of their own; otherwise they count as lowest

    @property
    def levels(self) -> int:
        return len(self.categories) or len(self.edges) + 1 + self.missing

    def one_hot(self) -> data.Column:
        """How a model reads this column. The level for other or missing values is all zeros."""
        if self.categories == (OTHER,):
            return data.Column(self.name, buckets=1)
        if self.categories:
            return data.Column(self.name, categories=tuple(name for name in self.categories if name != OTHER))
        return data.Column(self.name, bins=self.edges)

    def numbers(self, cells: pd.Series) -> np.ndarray:
        """Category positions, or numbers within bounds. Each row's result depends on that row alone."""
        if self.categories:
            codes = data.Column(self.name, categories=self.categories).codes(cells)
            return np.where(codes < 0, self.categories.index(OTHER), codes).astype(float)
        numbers = np.clip(values.numbers(cells)[0], min(self.bounds), max(self.bounds))
        return numbers if self.missing else np.nan_to_num(numbers, nan=self.bounds[0])

    def codes(self, numbers: np.ndarray) -> np.ndarray:
        if self.categories:
            return numbers.astype(np.int64)
        return np.where(
            np.isnan(numbers), self.levels - 1, np.searchsorted(self.edges, numbers, side="right")
        )

    def typical(self) -> np.ndarray:
        """A number for each level: the category's position, or the bin's middle."""
        if self.categories:
            return np.arange(self.levels, dtype=float)
        cuts = np.array([self.bounds[0], *self.edges, self.bounds[1]])
        middles = (
            np.floor((cuts[:-1] + cuts[1:]) / 2) if np.all(cuts % 1 == 0) else (cuts[:-1] + cuts[1:]) / 2
        )
        middles = np.where(np.diff(cuts) < 1e-15, cuts[:-1], middles)  # a bin that holds only zero
        return np.append(middles, [np.nan] * self.missing)

    def to_json(self) -> dict[str, Any]:
        if self.categories:
            return {"categories": list(self.categories)}
        return {"bounds": list(self.bounds), "edges": list(self.edges), "missing": self.missing}


@dataclasses.dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    classes: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def levels(self) -> np.ndarray:
        return np.array([column.levels for column in self.columns])

    def select(self, names: Iterable[str]) -> "Schema":
        """The schema of these columns, in this order and spelling."""
        known = {values.column_key(c.name): c for c in self.columns} | dict(zip(self.names, self.columns))
        chosen = []
        for name in names:
            column = known.get(name) or known.get(values.column_key(name))
            if column is None:
                raise InputError(f"The schema says nothing about column {name!r}. Add it, or --ignore it.")
            chosen.append(dataclasses.replace(column, name=name))
        return Schema(tuple(chosen), self.classes)

    def encoder(self, dataset: data.Dataset | None = None) -> data.Encoder:
        """A table's columns become one-hot. Channels are clipped to their bounds and scaled by them."""
        if dataset is None or dataset.kind == "table":
            columns = tuple(column.one_hot() for column in self.columns)
            return data.Encoder("table", self.classes, columns, origin="schema")
        channels = {}
        for column in self.columns:
            if column.categories:
                raise InputError(f"The schema must give bounds for channel {column.name!r}, not categories.")
            low, high = column.bounds
            # A signal is taken to reach four deviations either side of zero; other values become 0 to 3.
            center, scale = (0.0, (high - low) / 8) if low < 0 < high else (low, (high - low) / 3)
            channels[column.name] = {"bounds": column.bounds, "center": center, "scale": scale}
        return data.Encoder.from_schema({"classes": self.classes, "columns": channels}, dataset)

    def to_json(self) -> dict[str, Any]:
        return {"classes": list(self.classes), "columns": {c.name: c.to_json() for c in self.columns}}


def read_schema(source: Schema | Mapping[str, Any] | str | os.PathLike) -> Schema:
    """A schema from a JSON file, from what such a file holds, or by the name of a data set."""
    if isinstance(source, Schema):
        return source
    try:
        if not isinstance(source, Mapping):
            file = BUILT_IN.get(str(source)) or Path(source)
            source = json.loads(file.read_bytes())
        return _parse(source)  # type: ignore[arg-type]
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read the schema {source}: {error.strerror}.") from error
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(
            'A schema is JSON like {"classes": ["no", "yes"], "columns": {"age": {"bounds": [0, 100]}, '
            f'"job": {{"categories": ["a", "b"]}}}}}}. This one is not: {error}.'
        ) from error


def _parse(content: Mapping[str, Any]) -> Schema:
    classes = _names("The schema's classes", content["classes"])
    if len(classes) < 2:
        raise InputError("The schema must list at least two classes.")
    return Schema(tuple(_column(*entry) for entry in content.get("columns", {}).items()), classes)


def _names(what: str, listed: Any) -> tuple[str, ...]:
    if not isinstance(listed, list | tuple) or len(listed) > MOST_LEVELS:
        raise InputError(f"{what} must be a list of at most {MOST_LEVELS} names.")
    return tuple(dict.fromkeys(values.spell(name) for name in listed))


def _column(name: str, entry: Mapping[str, Any]) -> Column:
    keys = ("categories", "bounds", "edges", "bins", "missing")
    for key in entry.keys() - keys:
        raise unknown(f"key of schema column {name!r}:", key, keys)
    if "categories" in entry:
        categories = _names(f"The categories of {name!r}", entry["categories"])
        return Column(name, tuple(dict.fromkeys([*categories, OTHER])))
    if "bounds" not in entry or not isinstance(entry.get("bins", 8), int):
        raise InputError(
            f"Schema column {name!r} needs categories, or bounds with a number of bins or a list of edges."
        )
    low, high = map(float, entry["bounds"])
    bins = len(entry["edges"]) + 1 if "edges" in entry else entry.get("bins", 8)
    if not (np.isfinite(high - low) and 1 <= bins <= MOST_LEVELS):
        raise InputError(f"Schema column {name!r} needs finite bounds and 1 to {MOST_LEVELS} bins.")
    edges = tuple(map(float, entry.get("edges", np.linspace(low, high, bins + 1)[1:-1])))
    if not np.all(np.diff([low, *edges, np.nextafter(high, np.inf)]) > 0) or low == high:
        raise InputError(f"The edges of schema column {name!r} must rise, within bounds that rise.")
    return Column(name, bounds=(low, high), edges=edges, missing=bool(entry.get("missing")))

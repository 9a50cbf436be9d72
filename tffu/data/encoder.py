"""From a row as it was read to the numbers that a model takes."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tffu.data import limits, values
from tffu.data.dataset import Dataset
from tffu.errors import InputError, unknown

MISSING_CATEGORY = "?"
HASH_BUCKETS = 64
CHUNK = 4096


@dataclasses.dataclass(frozen=True)
class Column:
    """One column or channel: a scaled number, or one-hot by categories, by bins or by hash."""

    name: str
    center: float = 0.0
    scale: float = 1.0
    bounds: tuple[float, ...] | None = None
    categories: tuple[str, ...] | None = None
    bins: tuple[float, ...] | None = None  # inner edges; a value on an edge belongs to the bin above
    buckets: int | None = None
    ordinal: bool = False  # a category as one scaled number, its position (-1 if unseen)

    @property
    def is_text(self) -> bool:
        return self.categories is not None or self.buckets is not None

    @property
    def is_one_hot(self) -> bool:
        return (self.is_text or self.bins is not None) and not self.ordinal

    @property
    def width(self) -> int:
        if not self.is_one_hot:
            return 1
        return (
            len(self.categories) if self.categories is not None else self.buckets or len(self.bins or ()) + 1
        )

    def codes(self, column: pd.Series) -> np.ndarray:
        """Each row's one-hot position, or -1 for none."""
        if self.bins is not None:
            number = self._numbers(column).astype(np.float32)
            return np.where(
                np.isnan(number), -1, np.searchsorted(np.array(self.bins, np.float32), number, side="right")
            )
        cells = values.text(column)
        names = [*cells.cat.categories, MISSING_CATEGORY]
        if self.categories is not None:
            exact = pd.Index(self.categories, dtype=object).get_indexer(names)
            loose = {values.label_key(name): at for at, name in reversed(list(enumerate(self.categories)))}
            places = np.array(
                [at if at >= 0 else loose.get(values.label_key(name), -1) for name, at in zip(names, exact)]
            )
        else:
            import tensorflow as tf  # the hash of Keras's Hashing layer, so that exports agree

            places = tf.strings.to_hash_bucket_fast([*cells.cat.categories, ""], self.buckets).numpy()
        return places[cells.cat.codes.to_numpy()]

    def scaled(self, column: pd.Series) -> np.ndarray:
        """Missing values land on the centre."""
        number = self.codes(column) if self.ordinal else self._numbers(column)
        number = number if self.bounds is None else np.clip(number, self.bounds[0], self.bounds[1])
        return np.nan_to_num((number - self.center) / self.scale)

    def _numbers(self, column: pd.Series) -> np.ndarray:
        number, wrong = values.numbers(column)
        if wrong.any():
            raise InputError(f"Column {self.name!r} should hold numbers, not {column[wrong].iloc[0]!r}.")
        return number


@dataclasses.dataclass(frozen=True)
class Encoder:
    """`origin` says where its figures come from: "rows", a public "schema", or "nothing"."""

    kind: str
    classes: tuple[str, ...]
    columns: tuple[Column, ...]  # a table's columns, a recording's channels, or one for a whole array
    row_shape: tuple[int, ...] = ()  # of a window or array
    origin: str = "rows"
    rate: float | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one encoded row."""
        width = sum(column.width for column in self.columns)
        return {"table": (width,), "recording": (*self.row_shape[:1], width)}.get(self.kind, self.row_shape)

    @property
    def groups(self) -> dict[str, slice]:
        """Each original column's positions along the last encoded axis."""
        if self.kind == "array":
            return {self.columns[0].name: slice(0, self.shape[-1])}
        stops = np.cumsum([column.width for column in self.columns]).tolist()
        return {column.name: slice(stop - column.width, stop) for column, stop in zip(self.columns, stops)}

    @classmethod
    def fit(cls, dataset: Dataset, rows: np.ndarray | None = None) -> "Encoder":
        """Scaling, categories and classes from these rows, and from no others."""
        rows = np.arange(len(dataset)) if rows is None else np.arange(len(dataset))[rows]
        if dataset.kind == "table":
            columns = [_fit_column(name, column.iloc[rows]) for name, column in dataset.features.items()]
        else:
            names = _names(dataset)
            center, scale = _moments(dataset.features, rows, len(names))
            columns = [Column(*figures) for figures in zip(names, center.tolist(), scale.tolist())]
        return cls._of(dataset, classes_of(dataset, rows), columns, "rows")

    @classmethod
    def unfitted(cls, dataset: Dataset, buckets: int = HASH_BUCKETS) -> "Encoder":
        """Raw numbers and hashed categories: nothing but the class names comes from any row."""
        texts = dataset.features.select_dtypes("category").columns if dataset.kind == "table" else ()
        columns = [Column(name, buckets=buckets if name in texts else None) for name in _names(dataset)]
        return cls._of(dataset, dataset.classes, columns, "nothing")

    @classmethod
    def from_schema(cls, schema: Mapping[str, Any], dataset: Dataset | None = None) -> "Encoder":
        """From `{"classes": [...], "columns": {name: {"categories" | "bins" | "bounds": [...]}}}`.

        Bounded numbers are clipped and mapped to [-1, 1], unless "center" and "scale" are given.
        Recordings and arrays need `dataset` for their shape alone; channels left out stay as they are.
        """
        described = {name: _schema_column(name, entry) for name, entry in schema.get("columns", {}).items()}
        classes = tuple(map(values.spell, schema["classes"]))
        if dataset is None:
            return cls("table", classes, tuple(described.values()), origin="schema")
        if dataset.kind != "table":
            described = {name: described.get(name, Column(name)) for name in _names(dataset)}
        return cls._of(dataset, classes, described.values(), "schema")

    @classmethod
    def _of(
        cls, dataset: Dataset, classes: tuple[str, ...], columns: Iterable[Column], origin: str
    ) -> "Encoder":
        shape = () if dataset.kind == "table" else dataset.shape
        return cls(dataset.kind, classes, tuple(columns), shape, origin, dataset.rate)

    def refit(self, dataset: Dataset, rows: np.ndarray) -> "Encoder":
        """The same kind of encoder over the same columns, remembering these rows only."""
        if self.origin == "schema":
            return self
        if self.origin == "nothing":
            return dataclasses.replace(self, classes=classes_of(dataset, rows))
        fitted = Encoder.fit(dataset, rows)
        return fitted.without_columns(fitted.groups.keys() - self.groups.keys())

    def without_columns(self, names: Iterable[str]) -> "Encoder":
        """An encoder that neither needs nor remembers these columns; its rows are narrower."""
        names = {names} if isinstance(names, str) else set(names)
        for name in sorted(names - self.groups.keys()):
            raise unknown("column", name, self.groups)
        if names and self.kind != "table":
            raise InputError("Only a table's columns can be left out of a trained model.")
        return dataclasses.replace(self, columns=tuple(c for c in self.columns if c.name not in names))

    def transform(self, features: Any) -> np.ndarray:
        """Float32 rows. A table's columns are found by name; an unseen category is all zeros."""
        if self.kind != "table":
            return self._transform_arrays(np.asarray(features))
        what = f"{len(features):,} rows of {self.shape[0]:,} encoded values"
        limits.check_memory(
            4.0 * len(features) * self.shape[0], what, "--ignore the columns with many categories."
        )
        encoded = np.zeros((len(features), *self.shape), np.float32)
        for column, place in zip(self.columns, self.groups.values()):
            name = (
                column.name if column.name in features else values.find_column(column.name, features.columns)
            )
            if column.is_one_hot:
                codes = column.codes(features[name])
                known = np.flatnonzero(codes >= 0)
                encoded[known, place.start + codes[known]] = 1
            else:
                encoded[:, place.start] = column.scaled(features[name])
        return encoded

    def _transform_arrays(self, features: np.ndarray) -> np.ndarray:
        if features.shape[1:] != self.shape:
            raise InputError(f"The model takes rows of shape {self.shape}, not {features.shape[1:]}.")
        encoded = features.astype(np.float32)
        if any(column.bounds for column in self.columns):
            low, high = np.array(
                [column.bounds or (-np.inf, np.inf) for column in self.columns], np.float32
            ).T
            np.clip(encoded, low, high, out=encoded)
        encoded -= np.array([column.center for column in self.columns], np.float32)
        encoded /= np.array([column.scale for column in self.columns], np.float32)
        return encoded

    def unseen(self, dataset: Dataset) -> list[str]:
        """A note for each column that holds categories which this encoder lacks."""
        notes = []
        for column in self.columns:
            if column.categories is not None:
                cells = dataset.features[values.find_column(column.name, dataset.columns)].dropna()
                new = cells[column.codes(cells) < 0]
                notes += [
                    f"Column {column.name!r} has categories unseen in training, such as {example!r}. "
                    f"Rows predicted without them: {len(new):,}."
                    for example in new[:1]
                ]
        return notes

    def class_indices(self, labels: Any) -> np.ndarray:
        """Each label's position in `classes`, or -1."""
        cells = values.text(pd.Series(labels))
        known = {values.label_key(name): at for at, name in enumerate(self.classes)}
        places = [known.get(values.label_key(name), -1) for name in cells.cat.categories]
        return np.array([*places, -1], np.int32)[cells.cat.codes.to_numpy()]

    def keras_preprocessing(self) -> Any:
        """`transform` as a Keras model of stock layers. A table's input is a dict of [n, 1] columns."""
        from tffu.data.keras_layers import preprocessing

        return preprocessing(self)

    def to_json(self) -> dict[str, Any]:
        columns = [{k: v for k, v in vars(column).items() if v is not None} for column in self.columns]
        return {**_with(list, vars(self)), "columns": [_with(list, column) for column in columns]}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Encoder":
        columns = [Column(**_with(tuple, column)) for column in saved["columns"]]
        return cls(**_with(tuple, {**saved, "columns": columns}))


def classes_of(dataset: Dataset, rows: np.ndarray) -> tuple[str, ...]:
    return values.in_order(dataset.rows["label"].iloc[rows].dropna().unique())


def _with(sequence: type, fields: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: sequence(value) if isinstance(value, list | tuple) else value for key, value in fields.items()
    }


def _names(dataset: Dataset) -> tuple[str, ...]:
    return ("values",) if dataset.kind == "array" else dataset.columns


def _fit_column(name: str, column: pd.Series) -> Column:
    if isinstance(column.dtype, pd.CategoricalDtype):
        counts = column.astype(object).fillna(MISSING_CATEGORY).value_counts().sort_index()
        commonest = counts.sort_values(ascending=False, kind="stable").index[: limits.CATEGORIES]
        return Column(name, categories=tuple(sorted(commonest)))
    known = column.dropna().to_numpy(np.float64)
    if not len(known):
        return Column(name)
    return Column(name, float(known.mean()), float(known.std()) if np.ptp(known) else 1.0)


def _moments(features: np.ndarray, rows: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Mean and deviation per channel, a chunk at a time so that no copy of the data is made."""
    shift = features[rows[0]].reshape(-1, width)[0].astype(np.float64)
    total, squares = np.zeros(width), np.zeros(width)
    for start in range(0, len(rows), CHUNK):
        block = features[rows[start : start + CHUNK]].reshape(-1, width) - shift
        total += np.einsum("ij->j", block)
        squares += np.einsum("ij,ij->j", block, block)
    count = len(rows) * features[0].size / width
    deviation = np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))
    return shift + total / count, np.where(deviation > 0, deviation, 1.0)


def _schema_column(name: str, entry: Mapping[str, Any]) -> Column:
    if "categories" in entry:
        return Column(name, categories=tuple(dict.fromkeys(map(values.spell, entry["categories"]))))
    if "bins" in entry:
        return Column(name, bins=tuple(sorted(map(float, entry["bins"]))))
    bounds = tuple(map(float, entry["bounds"])) if "bounds" in entry else None
    low, high = bounds or (-1.0, 1.0)
    if not -np.inf < low < high < np.inf:
        raise InputError(f"The bounds of {name!r} must be two finite numbers, the lower first.")
    return Column(
        name,
        float(entry.get("center", (low + high) / 2)),
        float(entry.get("scale", (high - low) / 2)),
        bounds,
    )

"""What a mechanism takes and gives."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Protocol

import numpy as np
import pandas as pd

from tffu.privacy.curator import Curator
from tffu.privacy.schema import Schema


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """Rows under a public schema."""

    schema: Schema
    values: np.ndarray  # rows × columns: numbers, or positions among the column's categories
    labels: np.ndarray  # positions among the schema's classes

    @classmethod
    def from_frame(cls, features: pd.DataFrame, labels: object, schema: Schema) -> "Table":
        """A label that the schema does not list becomes -1."""
        values = np.column_stack([column.numbers(features[column.name]) for column in schema.columns])
        return cls(schema, values, schema.encoder().class_indices(labels).astype(np.int64))

    @classmethod
    def from_codes(cls, codes: np.ndarray, labels: np.ndarray, schema: Schema) -> "Table":
        values = [column.typical()[code] for column, code in zip(schema.columns, codes.T)]
        return cls(schema, np.column_stack(values), labels)

    @functools.cached_property
    def codes(self) -> np.ndarray:
        """Rows × columns: each value's bin or category."""
        columns = [column.codes(numbers) for column, numbers in zip(self.schema.columns, self.values.T)]
        return np.array(columns).T

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray | slice) -> "Table":
        return Table(self.schema, self.values[rows], self.labels[rows])

    def features(self) -> pd.DataFrame:
        columns = {}
        for column, numbers in zip(self.schema.columns, self.values.T):
            names = column.categories
            columns[column.name] = pd.Categorical.from_codes(numbers.astype(int), names) if names else numbers
        return pd.DataFrame(columns)


@dataclasses.dataclass(frozen=True)
class Context:
    """Public facts that a mechanism may use."""

    peers: int = 1  # how many clients' releases will be trained on together
    explainer: str | Callable = "shap"
    public_labels: bool = False


@dataclasses.dataclass(frozen=True)
class Release:
    """What may be published. Everything in it is covered by the guarantee."""

    table: Table
    importances: np.ndarray | None = None


class Mechanism(Protocol):
    def __call__(self, table: Table, curator: Curator, context: Context) -> Release:
        """One client's release. It may depend on `table`'s rows only through `curator`'s answers."""

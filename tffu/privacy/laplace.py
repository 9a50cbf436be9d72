"""The classic baseline: noise on every cell, calibrated to the whole row (Dwork et al., 2006).

Neighbours differ in one row's values. The guarantee is pure: δ is 0.
"""

import numpy as np

from tffu.privacy.curator import Curator
from tffu.privacy.table import Context, Release, Table

GRID = 1024


def laplace(table: Table, curator: Curator, context: Context) -> Release:
    """Discrete Laplace noise on numbers; on categories its counterpart, randomised response."""
    labels = noisy_labels(table, curator, context, min(0.4, 1.2 / curator.budget.epsilon))
    share = curator.left / len(table.schema.columns)
    released = []
    for column, numbers in zip(table.schema.columns, table.values.T):
        if column.categories or column.missing:
            codes = curator.randomise(column.name, column.codes(numbers), column.levels, share)
            released.append(column.typical()[codes])
        else:
            low, high = column.bounds
            steps = np.rint((numbers - low) / (high - low) * GRID).astype(np.int64)
            noisy = curator.measure(column.name, steps, GRID, share)
            released.append(np.clip(low + noisy / GRID * (high - low), low, high))
    return Release(Table(table.schema, np.column_stack(released).astype(float), labels))


def noisy_labels(table: Table, curator: Curator, context: Context, share: float) -> np.ndarray:
    if context.public_labels:
        return table.labels
    return curator.randomise("the label", table.labels, len(table.schema.classes), share)

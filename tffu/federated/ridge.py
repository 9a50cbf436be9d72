"""Ridge regression from a federated sum, and forgetting by subtraction (Cao and Yang, 2015).

Features are rounded to a grid, so that every sum is of whole numbers, which float64 holds exactly. Sums
then do not depend on their order, and subtracting a row's share leaves no residue of it.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tffu.models import exact

GRID = 2.0**12
# By the rank of a row: the penalty on standardised features.
PENALTIES = {2: 10.0, 3: 3.0}
TABLE_PENALTY = 100.0
_SHARPEST = 20.0
_VALUES_PER_STEP = 2**16

Sums = Mapping[str, np.ndarray]


class Share(NamedTuple):
    """Of rows X, the features after a column of ones, and their one-hot classes Y."""

    gram: tf.Tensor  # XᵀX
    moments: tf.Tensor  # XᵀY


def share(kernels: Sequence[tf.Tensor], x: tf.Tensor, y: tf.Tensor, rows: tf.Tensor, classes: int) -> Share:
    """What a client sends: the sums over `rows` of the table (x, y)."""
    apply = exact.applying(kernels)
    size = int(np.clip(_VALUES_PER_STEP // x.shape[1:].num_elements(), 16, 512))

    def part(start: tf.Tensor) -> Share:
        own = rows[start : start + size]
        whole = tf.round(exact.features(tf.cast(tf.gather(x, own), tf.float64), apply) * GRID)
        design = tf.pad(whole, [[0, 0], [1, 0]], constant_values=1)
        targets = tf.one_hot(tf.gather(y, own), classes, dtype=tf.float64)
        return Share(*(tf.matmul(design, other, transpose_a=True) for other in (design, targets)))

    def step(start: tf.Tensor, total: Share) -> tuple[tf.Tensor, Share]:
        return start + size, Share(*map(tf.add, total, part(start)))

    first = (tf.constant(size), part(tf.constant(0)))
    return tf.while_loop(lambda start, _: start < tf.size(rows), step, first, parallel_iterations=1)[1]


def is_exact(sums: Sums) -> bool:
    """Whether no sum has grown past the whole numbers that float64 holds."""
    return bool(sums["gram"].diagonal().max() < 2.0**53)


def solve(sums: Sums, row_rank: int) -> tuple[np.ndarray, np.ndarray]:
    """The head's matrix and bias. The features' means and deviations come from the sums as well."""
    gram, moments = sums["gram"], sums["moments"]
    count, mean = gram[0, 0], gram[0, 1:] / gram[0, 0]
    prior = moments[0] / count
    scatter = gram[1:, 1:] - np.outer(gram[0, 1:], mean)
    covariance = moments[1:] - np.outer(gram[0, 1:], prior)
    # Penalising by a feature's variance standardises it. The floor mutes those that barely leave the grid.
    variance = np.maximum(scatter.diagonal() / count, 0) + 1
    scatter[np.diag_indices_from(scatter)] += PENALTIES.get(row_rank, TABLE_PENALTY) * variance
    matrix = np.linalg.solve(scatter, covariance)
    # Scores over their residual variance are the logits of linear discriminant analysis.
    residual = 1 - prior @ prior - np.sum(matrix * covariance) / count
    sharpness = 1 / max(residual / max(1, len(prior) - 1), 1 / _SHARPEST)
    return sharpness * GRID * matrix, sharpness * (prior - mean @ matrix)

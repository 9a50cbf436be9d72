"""Bootstrap intervals. Windows of one recording are alike, so whole segments are resampled."""

import numpy as np
import pandas as pd

from tffu.data import Dataset, hashing

DRAWS = 1000
LEVEL = 0.9  # inside a margin at this level means two one-sided tests at 5%
FEWEST_SEGMENTS = 5
_STRETCHES = 10
_MOST_GROUPS = 500


def groups_of(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Each row's unit of resampling, from 0. Too few segments are cut into stretches, too many are pooled."""
    groups, segments = pd.factorize(dataset.rows["segment"].to_numpy()[rows])
    if len(segments) > _MOST_GROUPS:
        groups = hashing.mix(groups) % np.uint64(_MOST_GROUPS)
    elif len(segments) < FEWEST_SEGMENTS:
        in_time = np.argsort(np.lexsort((dataset.rows["offset"].to_numpy()[rows], groups)))
        groups = in_time * _STRETCHES // max(1, len(rows))
    return pd.factorize(groups)[0]


def draws(groups: np.ndarray) -> np.ndarray:
    """How often each group is drawn, [DRAWS, groups]. Always the same, so that gaps are paired."""
    count = groups.max() + 1
    return np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), DRAWS)


def interval(resampled: np.ndarray) -> tuple[float, float]:
    low, high = np.nanquantile(resampled, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return float(low), float(high)


def resampled_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    times = draws(groups)
    return (times @ np.bincount(groups, values)) / (times @ np.bincount(groups))

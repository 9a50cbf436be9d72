"""Vectorised 64-bit hashes: rows are known by content, and splits are drawn by position.

They detect accidents, not forgery. Values are hashed as float32, so that saving a file again with
other last digits changes nothing.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

ODD = 0x9E3779B97F4A7C15


def mix(*parts: np.ndarray | int) -> np.ndarray:
    """One hash per element of the broadcast parts (the splitmix64 finaliser, chained)."""
    state = np.zeros(1, np.uint64)
    for part in parts:
        bits = np.uint64(part % 2**64) if isinstance(part, int) else np.asarray(part).astype(np.uint64)
        state = state + np.uint64(ODD) + bits
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            state ^= state >> np.uint64(shift)
            state *= np.uint64(factor)
        state ^= state >> np.uint64(31)
    return state


def of_text(values: Iterable[object]) -> np.ndarray:
    return pd.util.hash_array(np.array([str(value) for value in values], dtype=object))


def of_categories(values: pd.Series) -> np.ndarray:
    """The hash of each value's text; 0 for a missing one."""
    return np.append(of_text(values.cat.categories), np.uint64(0))[values.cat.codes.to_numpy()]


def of_numbers(values: np.ndarray) -> np.ndarray:
    """One hash per row of an array of any rank."""
    flat = values.reshape(len(values), int(np.prod(values.shape[1:])))
    weights = mix(np.arange(flat.shape[1])) | np.uint64(1)
    sums = np.empty(len(flat), np.uint64)
    step = max(1, 2**18 // flat.shape[1])
    for start in range(0, len(flat), step):
        block = flat[start : start + step].astype(np.float32) + np.float32(0)  # -0.0 becomes 0.0
        block[np.isnan(block)] = np.nan
        sums[start : start + step] = block.view(np.uint32).astype(np.uint64) @ weights
    return mix(sums)


def of_windows(samples: np.ndarray, window: int) -> np.ndarray:
    """A rolling hash of the window at every offset, so a window is found again wherever it has moved."""
    rising = np.cumprod(np.full(len(samples), ODD, np.uint64))
    falling = np.cumprod(np.full(len(samples), pow(ODD, -1, 2**64), np.uint64))
    sums = np.append(np.uint64(0), np.cumsum(of_numbers(samples) * rising))
    spans = sums[window:] - sums[:-window]
    return spans * falling[: len(spans)]


def occurrence(keys: np.ndarray) -> np.ndarray:
    """How many equal keys come before each one."""
    return pd.Series(keys).groupby(keys, sort=False).cumcount().to_numpy()


def identify(content: np.ndarray) -> np.ndarray:
    """Distinct ids, also for rows of equal content."""
    return mix(content, occurrence(content))

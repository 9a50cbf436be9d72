"""How far predictions lie from retraining's: the Jensen-Shannon divergence in bits, from 0 to 1."""

import itertools
from collections.abc import Sequence

import numpy as np


def _entropy(probabilities: np.ndarray) -> np.ndarray:
    return -np.sum(probabilities * np.log2(np.where(probabilities > 0, probabilities, 1)), axis=-1)


def jensen_shannon(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each row of probabilities."""
    return np.maximum(_entropy((one + other) / 2) - (_entropy(one) + _entropy(other)) / 2, 0)


def distance(probabilities: np.ndarray, retrained: Sequence[np.ndarray]) -> np.ndarray:
    """Each row's mean divergence from the retrained models."""
    return np.mean([jensen_shannon(probabilities, other) for other in retrained], axis=0)


def spread(retrained: Sequence[np.ndarray]) -> np.ndarray:
    """Each row's mean divergence between two retrained models: what one more would be expected to score."""
    pairs = [jensen_shannon(*pair) for pair in itertools.combinations(retrained, 2)]
    return np.mean(pairs, axis=0) if pairs else np.zeros(len(retrained[0]))


def left_out(retrained: Sequence[np.ndarray]) -> np.ndarray:
    """Each retrained model's mean distance from the others."""
    if len(retrained) < 2:
        return np.zeros(1)
    return np.array(
        [distance(own, [*retrained[:at], *retrained[at + 1 :]]).mean() for at, own in enumerate(retrained)]
    )


def share_closed(
    unlearned: np.ndarray, original: np.ndarray, retrained: Sequence[np.ndarray]
) -> float | None:
    """How much of the original's excess over retraining's spread is gone. None if it had no excess."""
    before, after = (distance(own, retrained).mean() for own in (original, unlearned))
    excess = before - spread(retrained).mean()
    return float((before - after) / excess) if excess > 0 else None

"""A cheap stand-in for the retrained model, fitted to the remaining rows by federated sums.

Ridge classifiers vote, each on the features of its own body. The model's features are good, but the
forgotten rows shaped them. An untrained body's are poorer, and owe those rows nothing.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from tffu.models.network import Weights
from tffu.unlearning.moments import Probe, damped

WIDTH = 512  # random ReLU units between the features and the ridge
_RIDGE = 5e-3
_SHARPNESS = np.geomspace(1, 100, 21)
_IMPOSSIBLE = -1e3


class Opinion(NamedTuple):
    scores: np.ndarray  # [rows, classes]: near 1 for the predicted class, and near 0 for the others
    leverage: np.ndarray  # high for a row unlike those that were fitted


Voter = Callable[[np.ndarray], Opinion]


def fit_stand_in(
    probe: Probe, bodies: Sequence[Weights], x: np.ndarray, y: np.ndarray, generator: np.random.Generator
) -> Voter:
    labels = np.eye(probe.network.classes, dtype=np.float32)[y]
    voters = [(body, _ridge(probe.features(body, x), labels, generator)) for body in bodies]

    def vote(rows: np.ndarray) -> Opinion:
        opinions = [voter(probe.features(body, rows)) for body, voter in voters]
        scores, leverage = (np.mean(parts, axis=0) for parts in zip(*opinions))
        return Opinion(np.where(labels.any(axis=0), scores, _IMPOSSIBLE), leverage)

    return vote


def _ridge(features: np.ndarray, labels: np.ndarray, generator: np.random.Generator) -> Voter:
    center, deviation = features.mean(axis=0), features.std(axis=0)
    # Features that barely vary are not blown up, and a row's length comes to about 1.
    scale = deviation + (0.3 * deviation.mean() or 1)
    scale *= np.linalg.norm(deviation / scale) or 1
    mixing = generator.standard_normal((len(scale), WIDTH), np.float32) / scale[:, None]
    offsets = generator.standard_normal(WIDTH, np.float32) / 2 - center @ mixing

    def units(rows: np.ndarray) -> np.ndarray:
        return np.maximum(rows @ mixing + offsets, 0)

    hidden = units(features)
    gram = damped((hidden.T @ hidden).astype(np.float64), _RIDGE)
    factor = linalg.cholesky(gram, lower=True).astype(np.float32)
    weights = linalg.solve_triangular(factor, hidden.T @ labels, lower=True)

    def vote(rows: np.ndarray) -> Opinion:
        whitened = linalg.solve_triangular(factor, units(rows).T, lower=True).T
        return Opinion(whitened @ weights, np.square(whitened).sum(axis=1))

    return vote


def sharpness(scores: np.ndarray, probabilities: np.ndarray) -> float:
    """The factor that makes `scores` as confident, on average, as a model was of the same rows."""
    confidence = [special.softmax(factor * scores, axis=1).max(axis=1).mean() for factor in _SHARPNESS]
    return float(np.interp(probabilities.max(axis=1).mean(), confidence, _SHARPNESS))

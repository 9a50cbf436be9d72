"""A cheap stand-in for the model, fitted by federated sums with the forgotten rows and without them.

Two ridge classifiers vote. One has the trained model's features, which are good, but which the forgotten
rows shaped: a new head on them still half knows those rows. The other has the features of untrained copies.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy import linalg

from tffu.models.blueprint import Blueprint
from tffu.models.model import Model
from tffu.models.network import Network, Weights
from tffu.unlearning.moments import Probe, damped, probe_of

WIDTH = 640  # random ReLU units between the features and the ridge
ROWS, _RIDGE = 1800, 0.01  # fewer rows get a larger ridge
_MOST_BODIES, _ENOUGH_FEATURES = 4, 256
_LEAST_FREEDOM = 1e-3  # a far outlier's leverage rounds to 1


class Sample(NamedTuple):
    """Remaining rows, followed by the forgotten ones."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray  # of each forgotten row, where a remaining one has 1


class Votes(NamedTuple):
    """Scores as [rows, classes]: near 1 for the predicted class, and near 0 for the others."""

    remaining: np.ndarray
    without: np.ndarray  # for the forgotten rows, having seen none of them
    with_others: np.ndarray  # for each of those, having seen all but itself


def untrained_bodies(model: Model, generator: np.random.Generator) -> list[Weights]:
    """Shuffling the kernels of one initialisation makes another, much faster than Keras builds one."""
    fresh, probe = _untrained(model.blueprint, model.network), probe_of(model.network)
    kernels = {layer.kernel for layer in probe.body}
    count = min(_MOST_BODIES, -(-_ENOUGH_FEATURES // probe.width)) if kernels else 1
    return [
        tuple(tf.constant(generator.permuted(own)) if at in kernels else own for at, own in enumerate(fresh))
        for _ in range(count)
    ]


@functools.lru_cache(16)
def _untrained(blueprint: Blueprint, network: Network) -> Weights:
    return blueprint.fresh_weights(network, 0)


def vote(
    probe: Probe, untrained: Sequence[Weights], trained: Weights, rows: Sample, generator: np.random.Generator
) -> Votes:
    """The mean of the untrained voter and, unless the head is fed the rows as they are, the trained one."""
    features = [np.hstack([probe.features(body, rows.x) for body in untrained])]
    if not np.array_equal(probe.features(trained, rows.x[:8]), probe.features(untrained[0], rows.x[:8])):
        features.append(probe.features(trained, rows.x))
    labels, count = np.eye(probe.network.classes, dtype=np.float32)[rows.y], len(rows.y) - len(rows.weights)
    votes = [ridge(_units(own, count, generator), labels, rows.weights) for own in features]
    return Votes(*(np.mean(scores, axis=0) for scores in zip(*votes)))


def _units(features: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """Random ReLU units, scaled to the first `count` rows."""
    center, deviation = features[:count].mean(axis=0), features[:count].std(axis=0)
    # Features that barely vary are not blown up, and a row's length comes to about 1.
    scale = deviation + (0.3 * deviation.mean() or 1)
    scale *= np.linalg.norm(deviation / scale) or 1
    mixing = generator.standard_normal((len(scale), WIDTH), np.float32) / scale[:, None]
    offsets = generator.standard_normal(WIDTH, np.float32) / 2 - center @ mixing
    return np.maximum(features @ mixing + offsets, 0)


def ridge(units: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Votes:
    """Ridge regression on the labels. The last rows, one for each of `weights`, are the forgotten ones."""
    (kept, lost), (kept_labels, lost_labels) = (np.split(own, [-len(weights)]) for own in (units, labels))
    gram, totals = damped(kept.T @ kept, _RIDGE * (ROWS / len(kept)) ** 2), kept.T @ kept_labels
    without = linalg.cho_solve(linalg.cho_factor(gram), totals)

    weighted = lost.T * weights
    root = linalg.cholesky(gram + weighted @ lost, lower=True)
    fitted = lost @ linalg.cho_solve((root, True), totals + weighted @ lost_labels)
    # Leaving one row out needs no new fit: its error grows by its leverage (Allen, 1974).
    leverage = weights * np.square(linalg.solve_triangular(root, lost.T, lower=True)).sum(axis=0)
    left_out = lost_labels - (lost_labels - fitted) / np.maximum(1 - leverage, _LEAST_FREEDOM)[:, None]
    return Votes(kept @ without, lost @ without, left_out)

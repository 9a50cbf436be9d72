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

WIDTHS = 768, 512  # random ReLU units between the features and the ridge: untrained, trained
ROWS, _RIDGE = 1800, 0.05  # fewer rows get a larger ridge
_MOST_BODIES, _ENOUGH_FEATURES = 4, 256
_FARTHEST = 100  # a forgotten outlier's square must not swamp the sums


class Sample(NamedTuple):
    """Remaining rows, followed by the forgotten ones."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray  # of each forgotten row, where a remaining one has 1


class Votes(NamedTuple):
    """Scores as [rows, classes]: near 1 for the predicted class, and near 0 for the others."""

    remaining: np.ndarray
    without: np.ndarray  # for the forgotten rows, having seen none of them
    taught: np.ndarray  # what seeing all the other forgotten rows adds to that


class Sums(NamedTuple):
    gram: np.ndarray  # of the units, with the ridge added
    totals: np.ndarray  # of the units, by class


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
    """The trained voter shares only in `without`, and not at all if the head is fed the rows as they are."""
    count = len(rows.y) - len(rows.weights)
    labels, lost_labels = np.split(np.eye(probe.network.classes, dtype=np.float32)[rows.y], [count])

    def fitted(bodies: Sequence[Weights], width: int) -> tuple[Sums, np.ndarray, np.ndarray]:
        features = np.hstack([probe.features(body, rows.x) for body in bodies])
        kept, lost = np.split(_units(features, count, width, generator), [count])
        sums = Sums(damped(kept.T @ kept, _RIDGE * max(1, ROWS / count)), kept.T @ labels)
        return sums, kept, lost

    sums, kept, lost = fitted(untrained, WIDTHS[0])
    head = _solved(sums)
    votes = Votes(kept @ head, lost @ head, left_out(sums, lost, lost_labels, rows.weights) - lost @ head)
    if np.array_equal(probe.features(trained, rows.x[:8]), probe.features(untrained[0], rows.x[:8])):
        return votes
    sums, _, lost = fitted([trained], WIDTHS[1])
    return votes._replace(without=(votes.without + lost @ _solved(sums)) / 2)


def _units(features: np.ndarray, count: int, width: int, generator: np.random.Generator) -> np.ndarray:
    """Random ReLU units, scaled to the first `count` rows."""
    center, deviation = features[:count].mean(axis=0), features[:count].std(axis=0)
    # Features that barely vary are not blown up, and a row's length comes to about 1.
    scale = deviation + (0.3 * deviation.mean() or 1)
    scale *= np.linalg.norm(deviation / scale) or 1
    scaled = np.clip((features - center) / scale, -_FARTHEST, _FARTHEST)
    units = scaled @ generator.standard_normal((len(scale), width), np.float32)
    units += generator.standard_normal(width, np.float32) / 2
    return np.maximum(units, 0, out=units)


def _solved(sums: Sums) -> np.ndarray:
    return linalg.cho_solve(linalg.cho_factor(sums.gram), sums.totals)


def left_out(sums: Sums, units: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each of these rows' scores, from a ridge fitted to `sums` and to all the others, weighted."""
    scale = np.sqrt(weights, dtype=np.float64)[:, None]
    scaled = scale * units
    gram = scaled.T @ scaled
    gram += sums.gram
    root = linalg.cholesky(gram.T, lower=True, overwrite_a=True)  # transposed, so that LAPACK copies nothing
    fitted = units @ linalg.cho_solve((root, True), sums.totals + scaled.T @ (scale * labels))
    # Leaving one row out needs no new fit: its error grows by its leverage (Allen, 1974).
    whitened = linalg.solve_triangular(root, scaled.T, lower=True, overwrite_b=True)
    leverage = np.einsum("ur,ur->r", whitened, whitened)
    return labels - (labels - fitted) / (1 - leverage[:, None])

"""A cheap stand-in for the retrained model, fitted to the remaining rows by federated sums.

Ridge classifiers vote, each on the features of an untrained copy of the network. The trained model's
features would not do: the forgotten rows shaped them, so a new head on them still knows those rows.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from scipy import linalg, special

from tffu.models.blueprint import Blueprint
from tffu.models.model import Model
from tffu.models.network import Network, Weights
from tffu.unlearning.moments import Probe, damped, probe_of
from tffu.unlearning.stepping import sample

VOTERS = 4
WIDTH = 320  # random ReLU units between the features and the ridge
_ROWS_A_VOTER, _RIDGE = 1000, 0.06
_SHARPNESS = np.geomspace(1, 100, 21)
_IMPOSSIBLE = -1e3

# rows -> [rows, classes]: near 1 for the predicted class, and near 0 for the others
Voter = Callable[[np.ndarray], np.ndarray]


def untrained_bodies(model: Model, generator: np.random.Generator) -> list[Weights]:
    """Shuffling the kernels of one initialisation makes another, much faster than Keras builds one."""
    fresh, layers = _untrained(model.blueprint, model.network), probe_of(model.network).layers
    kernels = {layer.kernel for layer in layers}
    return [
        tuple(tf.constant(generator.permuted(own)) if at in kernels else own for at, own in enumerate(fresh))
        for _ in range(VOTERS)
    ]


@functools.lru_cache(16)
def _untrained(blueprint: Blueprint, network: Network) -> Weights:
    return blueprint.fresh_weights(network, 0)


def fit_stand_in(
    probe: Probe, bodies: Sequence[Weights], x: np.ndarray, y: np.ndarray, generator: np.random.Generator
) -> Voter:
    labels = np.eye(probe.network.classes, dtype=np.float32)[y]
    shares = [sample(np.arange(len(x)), _ROWS_A_VOTER, generator) for _ in bodies]
    voters = [
        (body, _ridge(probe.features(body, x[own]), labels[own], generator))
        for body, own in zip(bodies, shares)
    ]

    def vote(rows: np.ndarray) -> np.ndarray:
        scores = np.mean([voter(probe.features(body, rows)) for body, voter in voters], axis=0)
        return np.where(labels.any(axis=0), scores, _IMPOSSIBLE)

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
    weights = linalg.cho_solve(linalg.cho_factor(gram), hidden.T @ labels)
    return lambda rows: units(rows) @ weights


def sharpness(scores: np.ndarray, probabilities: np.ndarray) -> float:
    """The factor that makes `scores` as confident, on average, as a model was of the same rows."""
    confidence = [special.softmax(factor * scores, axis=1).max(axis=1).mean() for factor in _SHARPNESS]
    return float(np.interp(probabilities.max(axis=1).mean(), confidence, _SHARPNESS))

"""A cheap stand-in for the retrained model, fitted to the remaining rows by federated sums.

Two ridge classifiers vote. One has the trained model's features, which are good, but which the forgotten
rows shaped: a new head on them still half knows those rows. The other has the features of untrained copies.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from scipy import linalg, special

from tffu.models import metrics
from tffu.models.blueprint import Blueprint
from tffu.models.model import Model
from tffu.models.network import Network, Weights
from tffu.unlearning.moments import Probe, damped, probe_of

WIDTH = 640  # random ReLU units between the features and the ridge
ROWS, _RIDGE = 1800, 0.01  # fewer rows get a larger ridge
_MOST_BODIES, _ENOUGH_FEATURES = 4, 256
_LEAST_SAY, _FURTHER_SAY = 0.35, 0.6
_HANDICAP = 0.25  # off a label's score, which is near 1 where the vote is sure
_BOLDNESS = 1.4  # makes up for the confidence that the handicap costs
_SHARPNESS = np.geomspace(1, 100, 21)
_IMPOSSIBLE = -1e3

# rows -> [rows, classes]: near 1 for the predicted class, and near 0 for the others
Voter = Callable[[np.ndarray], np.ndarray]
Labelled = tuple[np.ndarray, np.ndarray]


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


def fit_voters(
    probe: Probe,
    untrained: Sequence[Weights],
    trained: Weights,
    rows: Labelled,
    generator: np.random.Generator,
) -> list[Voter]:
    """The untrained voter and, unless the head is fed the rows as they are, the trained one."""
    few = rows[0][:8]
    learnt = not np.array_equal(probe.features(untrained[0], few), probe.features(trained, few))
    return [_fit_voter(probe, bodies, *rows, generator) for bodies in [untrained, [trained]][: 1 + learnt]]


def _fit_voter(
    probe: Probe, bodies: Sequence[Weights], x: np.ndarray, y: np.ndarray, generator: np.random.Generator
) -> Voter:
    """A ridge classifier on the features of all `bodies` together."""

    def features(rows: np.ndarray) -> np.ndarray:
        return np.hstack([probe.features(body, rows) for body in bodies])

    labels = np.eye(probe.network.classes, dtype=np.float32)[y]
    ridge = _ridge(features(x), labels, generator)
    return lambda rows: np.where(labels.any(axis=0), ridge(features(rows)), _IMPOSSIBLE)


def pooled(
    voters: Sequence[Voter], judges: Labelled, own: np.ndarray, asked: Labelled
) -> tuple[np.ndarray, np.ndarray]:
    """The stand-in's probabilities for `judges` and `asked`. `own` are the model's for the judges.

    As far as the untrained voter errs more than the model, the trained one gets more say, and the labels
    are spared a handicap that offsets its knowledge of them.
    """
    scores, y = [voter(judges[0]) for voter in voters], judges[1]
    blind = special.softmax(_sharpness(own, scores[0]) * scores[0], axis=1)
    errors = [1 - metrics.true_class(one, y).mean() for one in (own, blind)]
    deficit = max(0, 1 - errors[0] / (errors[1] or 1))
    say = _LEAST_SAY + _FURTHER_SAY * deficit
    shares, handicap = ([1 - say, say], _HANDICAP * (1 - deficit)) if len(voters) > 1 else ([1], 0)
    usual, found = (np.average(votes, 0, shares) for votes in (scores, [one(asked[0]) for one in voters]))
    sharpness = _BOLDNESS * _sharpness(own, usual)
    handicaps = handicap * np.eye(own.shape[1])
    return (
        special.softmax(sharpness * (usual - handicaps[y]), axis=1),
        special.softmax(sharpness * (found - handicaps[asked[1]]), axis=1),
    )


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
    gram = damped((hidden.T @ hidden).astype(np.float64), _RIDGE * (ROWS / len(features)) ** 2)
    weights = linalg.cho_solve(linalg.cho_factor(gram), hidden.T @ labels)
    return lambda rows: units(rows) @ weights


def _sharpness(probabilities: np.ndarray, scores: np.ndarray) -> float:
    """The factor that makes a softmax of `scores` as confident, on average, as a model was of those rows."""
    confidence = [special.softmax(factor * scores, axis=1).max(axis=1).mean() for factor in _SHARPNESS]
    return float(np.interp(probabilities.max(axis=1).mean(), confidence, _SHARPNESS))

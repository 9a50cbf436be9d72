"""Changes to the weights that need no training."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from scipy import linalg

from tffu.models.network import Weights
from tffu.unlearning.moments import Probe, damped

_DAMPING = 1e-4
_STEEPNESS = 3
_SILENCE = 20.0  # in logits


def without_own_directions(
    probe: Probe,
    weights: Weights,
    remaining: Sequence[np.ndarray],
    forgotten: Sequence[np.ndarray],
    odds: float,
) -> Weights:
    """Deafen the layers before the head to inputs that mostly the forgotten rows produce, such as a trigger.

    `remaining` and `forgotten` are moments, and `odds` the ratio of their numbers of rows. A direction
    is halved where the forgotten rows' excess of energy in it equals all that the remaining rows have.
    """
    changed = dict(enumerate(weights))
    for layer, kept, lost in zip(probe.body, remaining, forgotten):
        kept = damped(kept, _DAMPING)
        ratios, directions = linalg.eigh(lost, kept)
        shares = 1 / (1 + (odds * np.maximum(ratios - 1, 0)) ** _STEEPNESS)
        filter_ = (directions * shares) @ directions.T @ kept
        changed |= layer.parts(filter_.astype(np.float32) @ layer.matrix(weights), weights)
    return tuple(changed.values())


def silenced(probe: Probe, weights: Weights, gone: np.ndarray) -> Weights:
    """Overwrite the outputs of the classes under the mask `gone`, so that they always lose."""
    if not gone.any() or probe.last is None or probe.last.bias is None:
        return weights
    matrix, classes = np.array(probe.last.matrix(weights)), np.arange(len(gone))
    matrix[:, classes[gone]] = matrix[:, classes[~gone]].mean(axis=1, keepdims=True)
    matrix[-1, classes[gone]] -= _SILENCE
    return tuple((dict(enumerate(weights)) | probe.last.parts(tf.constant(matrix), weights)).values())

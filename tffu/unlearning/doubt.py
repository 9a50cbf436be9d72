"""Targets for a client that forgets alone, and has no remaining rows to learn them from."""

import numpy as np

from tffu.data import Role
from tffu.models import metrics
from tffu.unlearning.protocol import Task

_STILL_FAVOURED = 0.6


def with_usual_doubt(task: Task, believed: np.ndarray) -> np.ndarray:
    """`believed`, each row only as sure of its label as the model is for a reserved row of like rank.

    A few reserved rows can all be misread, and the other clients may vouch for the label, so it keeps
    its lead.
    """
    before = task.before
    reserved = np.flatnonzero(task.requesting & (before.role == Role.RESERVED))
    y, reserved_y = before.y[task.rows], before.y[reserved]
    offered = metrics.true_class(task.model.probabilities(before.x[reserved]), reserved_y)
    sure = metrics.true_class(believed, y)
    for label in np.intersect1d(y, reserved_y):
        own, partners = np.flatnonzero(y == label), np.sort(offered[reserved_y == label])
        ranks = ((np.arange(len(own)) + 0.5) * len(partners) / len(own)).astype(int)
        own = own[np.argsort(sure[own])]
        sure[own] = np.minimum(sure[own], np.maximum(partners[ranks], _STILL_FAVOURED))
    return _with_sureness(believed, y, np.where(task.gone[y], 0, sure), task.gone)


def _with_sureness(
    probabilities: np.ndarray, y: np.ndarray, sure: np.ndarray, gone: np.ndarray
) -> np.ndarray:
    """`probabilities` with `sure` at each row's label, and the other classes in the same proportions."""
    places, others = np.arange(len(y)), np.where(gone, 0, probabilities.astype(np.float64) + 1e-300)
    others[places, y] = 0
    changed = others * ((1 - sure) / others.sum(axis=1))[:, None]
    changed[places, y] = sure
    return changed

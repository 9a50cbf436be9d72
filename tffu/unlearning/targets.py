"""What a retrained model would say of the forgotten rows, estimated without retraining.

The estimate is that of a stand-in fitted to the remaining rows (see `stand_in`). As far as it trails the
model there no more than on rows that neither saw, the model's own prediction is kept, with its usual doubt.
"""

import math
from typing import NamedTuple

import numpy as np

from tffu.data import Role
from tffu.models import metrics
from tffu.models.model import Model
from tffu.unlearning import edits, stand_in
from tffu.unlearning.moments import probe_of
from tffu.unlearning.protocol import Task
from tffu.unlearning.stepping import sample

# Rows read across the federation, however large it is.
_MOMENT_ROWS, _FEW_ROWS, _RESERVED_ROWS = 512, 128, 256
_TRUST_POWER = 1.5


class Aim(NamedTuple):
    unedited: Model  # the model, less any class that is gone
    start: Model  # the same after the edits that need no training
    targets: np.ndarray  # probabilities, for each of the task's rows
    overturned: np.ndarray  # the rows for which `start` predicts another class
    moments: list[np.ndarray]  # of the rows that should not be disturbed
    trust: float  # the stand-in's weight in the targets
    transfers: int


def aim(task: Task, taking_part: np.ndarray, alone: bool) -> Aim:
    """Only rows under the mask `taking_part` are read. With `alone`, those are the requesting clients'."""
    before, generator = task.before, task.generator()
    probe, x, y = probe_of(task.model.network), before.x, before.y
    gone = task.gone
    reserved = np.flatnonzero(task.requesting & (before.role == Role.RESERVED))
    remaining = _favouring_rare(np.flatnonzero(taking_part & (task.after.role == Role.TRAIN)), y, generator)
    start = unedited = task.model.with_weights(edits.silenced(probe, task.model.weights, gone))
    if not len(remaining):
        moments = probe.moments(start.weights, x[sample(task.rows, _FEW_ROWS, generator)])
        believed = start.probabilities(x[task.rows])
        targets = _paired(task, believed, reserved, gone, least=0.0)
        return Aim(unedited, start, targets, _overturned(task, targets, believed), moments, 0.0, 0)

    # A class that is gone is only silenced: cutting its directions would cost the other classes accuracy.
    labels, stray = y[task.rows], ~gone[y[task.rows]]
    moments = probe.moments(start.weights, x[remaining[:_MOMENT_ROWS]])
    bodies = stand_in.untrained_bodies(start, generator)
    if stray.any():
        lost = probe.moments(start.weights, x[sample(task.rows[stray], _FEW_ROWS, generator)])
        odds = stray.sum() / len(task.after.rows())
        start = start.with_weights(edits.without_own_directions(probe, start.weights, moments, lost, odds))
        # Only the first layer has the same inputs in every body.
        bodies = [edits.without_own_directions(probe, body, moments[:1], lost, odds) for body in bodies]
    voters = stand_in.fit_voters(probe, bodies, start.weights, (x[remaining], y[remaining]), generator)
    transfers = (len(bodies) + _messages(start, moments)) * len(np.unique(before.client[remaining]))

    judges = sample(_judges(task, taking_part, alone, gone, remaining), _RESERVED_ROWS, generator)
    own, believed = start.probabilities(x[judges]), start.probabilities(x[task.rows])
    judged, guessed = stand_in.pooled(voters, (x[judges], y[judges]), own, (x[task.rows], labels))
    trust = 1.0
    if stray.any():
        trust = _trust(_lead(own, judged, y[judges]), _lead(believed[stray], guessed[stray], labels[stray]))
        if alone and task.request.class_:  # only the others still hold that class
            trust = 0.0
    # Of a class that is gone, the model's own second choice says as much as the stand-in.
    share = np.where(stray, trust, 0.5)[:, None]
    paired = _paired(task, believed, reserved, gone, least=metrics.true_class(guessed, labels))
    targets = share * guessed + (1 - share) * paired
    return Aim(unedited, start, targets, _overturned(task, targets, believed), moments, trust, transfers)


def _with_sureness(
    probabilities: np.ndarray, y: np.ndarray, sure: np.ndarray, gone: np.ndarray
) -> np.ndarray:
    """`probabilities` with `sure` at each row's label, and the other classes in the same proportions."""
    places, others = np.arange(len(y)), np.where(gone, 0, probabilities.astype(np.float64) + 1e-300)
    others[places, y] = 0
    changed = others * ((1 - sure) / others.sum(axis=1))[:, None]
    changed[places, y] = sure
    return changed


def _overturned(task: Task, targets: np.ndarray, believed: np.ndarray) -> np.ndarray:
    return task.rows[targets.argmax(axis=1) != believed.argmax(axis=1)]


def _favouring_rare(rows: np.ndarray, y: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """The stand-in's rows, shuffled. An even sample of a large federation would miss its rare classes."""
    waits = generator.exponential(size=len(rows)) * np.sqrt(np.bincount(y[rows]))[y[rows]]
    return rows[np.argsort(waits)[: stand_in.ROWS]]


def _judges(
    task: Task, taking_part: np.ndarray, alone: bool, gone: np.ndarray, otherwise: np.ndarray
) -> np.ndarray:
    """Rows on which the stand-in should do as well as the model, and will if it is any good."""
    before = task.before
    reserved = taking_part & (before.role == Role.RESERVED) & (before.y >= 0) & ~gone[before.y]
    leaving = task.after.role == Role.WITHDRAWN
    # A lone client's stand-in knows nothing of what only the others hold; the rows that leave reveal that.
    chosen = reserved & leaving if alone and np.any(reserved & leaving) else reserved & ~leaving
    return np.flatnonzero(chosen) if chosen.any() else otherwise


def _lead(model: np.ndarray, other: np.ndarray, y: np.ndarray) -> float:
    """How much surer of the labels the model is than the stand-in."""
    return max(0.0, float(metrics.true_class(model - other, y).mean()))


def _trust(usual: float, found: float) -> float:
    """The model's lead shows a trace only as far as it exceeds that on rows which neither saw."""
    return 1 - (usual / found) ** _TRUST_POWER if found > usual else 0.0


def _paired(
    task: Task, believed: np.ndarray, reserved: np.ndarray, gone: np.ndarray, least: np.ndarray | float
) -> np.ndarray:
    """`believed`, each row only as sure of its label as the model is for a reserved row of like rank.

    A few reserved rows can all be misread, so no row is lowered past `least`, the stand-in's belief.
    """
    y = task.before.y[task.rows]
    offered = metrics.true_class(task.model.probabilities(task.before.x[reserved]), task.before.y[reserved])
    sure = metrics.true_class(believed, y)
    least = np.minimum(least, sure)
    # If the reserved rows stay, so do training rows like them, which vouch for the forgotten ones too.
    pull = 1 if np.any(task.after.role[reserved] == Role.WITHDRAWN) else 0.5
    for label in np.intersect1d(y, task.before.y[reserved]):
        own, partners = np.flatnonzero(y == label), np.sort(offered[task.before.y[reserved] == label])
        ranks = ((np.arange(len(own)) + 0.5) * len(partners) / len(own)).astype(int)
        own = own[np.argsort(sure[own])]
        sure[own] -= pull * np.maximum(sure[own] - partners[ranks], 0)
    return _with_sureness(believed, y, np.where(gone[y], 0, np.maximum(sure, least)), gone)


def _messages(model: Model, moments: list[np.ndarray]) -> int:
    """What a client exchanges here, in models: the edited one, and halves of symmetric sums."""
    sums = sum(moment.size for moment in moments) / 2 + stand_in.WIDTH**2
    return 1 + math.ceil(sums / model.network.parameters)

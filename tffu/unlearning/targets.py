"""What a retrained model would say of the forgotten rows, estimated without retraining."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from scipy import special

from tffu.data import Role
from tffu.engines.fitting import fit
from tffu.models import metrics
from tffu.models.model import Model
from tffu.models.network import Weights
from tffu.unlearning import edits, stand_in
from tffu.unlearning.moments import probe_of
from tffu.unlearning.protocol import Task, transfers_of
from tffu.unlearning.repairing import shortened
from tffu.unlearning.stepping import sample

# Rows read across the federation, however large it is.
_STAND_IN_ROWS, _MOMENT_ROWS, _FEW_ROWS, _RESERVED_ROWS = 2500, 512, 128, 256
# The scout gets this share of the run's steps, in rounds cut to at most this share of their length.
_SCOUT_WORK, _SCOUT_STEPS = 0.012, 0.25


class Aim(NamedTuple):
    start: Model  # the model after the edits that need no training
    targets: np.ndarray  # probabilities, for each of the task's rows
    moments: list[np.ndarray]  # of the rows that should not be disturbed
    trust: float  # the stand-in's weight in the targets
    transfers: int


def aim(task: Task, alone: bool, generator: np.random.Generator) -> Aim:
    """With `alone`, only the requesting clients' rows are read."""
    model, before, after = task.model, task.before, task.after
    probe, x, y = probe_of(model.network), before.x, before.y
    gone = np.bincount(y[after.rows()], minlength=len(model.classes)) == 0
    requesting = np.isin(before.client, before.client[task.rows])
    taking_part = requesting | (not alone)
    remaining = sample(np.flatnonzero(taking_part & (after.role == Role.TRAIN)), _STAND_IN_ROWS, generator)
    forgotten = x[sample(task.rows, _FEW_ROWS, generator)]
    start = model.with_weights(edits.silenced(probe, model.weights, gone))
    unseen = _paired(start, task, np.flatnonzero(requesting & (before.role == Role.RESERVED)), gone)
    if not len(remaining):
        return Aim(start, unseen, probe.moments(model.weights, forgotten), 0.0, 0)

    def edited(body: Weights, kept: list[np.ndarray]) -> Weights:
        odds = len(task.rows) / len(after.rows())
        lost = probe.moments(body, forgotten, body_only=True)
        return edits.without_own_directions(probe, body, kept, lost, odds)

    newcomers, transfers = _newcomers(task, alone)
    moments = probe.moments(start.weights, x[remaining[:_MOMENT_ROWS]])
    few = x[remaining[:_FEW_ROWS]]
    bodies = [edited(start.weights, moments)]
    bodies += [edited(body, probe.moments(body, few, body_only=True)) for body in newcomers]
    scores = stand_in.fit_scores(probe, bodies, x[remaining], y[remaining], generator)

    judges = sample(_judges(task, taking_part, alone, gone, remaining), _RESERVED_ROWS, generator)
    judged, own = scores(x[judges]), start.probabilities(x[judges])
    guessed = special.softmax(stand_in.sharpness(judged, own) * scores(x[task.rows]), axis=1)
    trust = _trust(_error(judged, y[judges]) - _error(own, y[judges]), _error(guessed, y[task.rows]))
    # Of a class that is gone, the model's own second choice says as much as the stand-in.
    weight = np.where(gone[y[task.rows]], trust / 2, trust)[:, None]
    start = model.with_weights(
        [old if new is old else old + trust * (new - old) for old, new in zip(start.weights, bodies[0])]
    )
    transfers += _messages(task, bodies, moments) * len(np.unique(before.client[remaining]))
    return Aim(start, weight * guessed + (1 - weight) * unseen, moments, trust, transfers)


def _newcomers(task: Task, alone: bool) -> tuple[list[Weights], int]:
    """Bodies that owe the forgotten rows nothing: one untrained, and a scout trained for a moment."""
    untrained = task.model.blueprint.fresh_weights(task.model.network, task.seed ^ 1)
    if alone:
        return [untrained], 0
    rounds = math.ceil(_SCOUT_WORK * task.settings.rounds / _SCOUT_STEPS)
    settings = dataclasses.replace(task.settings, rounds=rounds)
    algorithm = shortened(settings, task.after, _SCOUT_WORK * task.settings.rounds / rounds)
    scout = fit(settings, task.after, algorithm=algorithm, on_round=task.on_round)
    return [untrained, scout.model.weights], transfers_of(scout)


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


def _error(scores: np.ndarray, y: np.ndarray) -> float:
    return 1 - (metrics.accuracy(scores, y) or 0)


def _trust(handicap: float, error: float) -> float:
    """1 unless the stand-in's errors on the forgotten rows are largely explained by its own weakness."""
    return 1.0 if handicap <= 0 else 1 - (handicap / max(error, handicap)) ** 2


def _paired(model: Model, task: Task, reserved: np.ndarray, gone: np.ndarray) -> np.ndarray:
    """For each forgotten row, the prediction for a reserved row of its class and rank in confidence."""
    x, y = task.before.x, task.before.y
    targets, offered = model.probabilities(x[task.rows]), model.probabilities(x[reserved])
    for label in np.setdiff1d(np.intersect1d(y[task.rows], y[reserved]), np.flatnonzero(gone)):
        own, partners = np.flatnonzero(y[task.rows] == label), offered[y[reserved] == label]
        ranks = ((np.arange(len(own)) + 0.5) * len(partners) / len(own)).astype(int)
        targets[own[np.argsort(targets[own, label])]] = partners[np.argsort(partners[:, label])[ranks]]
    targets[:, gone] = 0
    targets += np.where(gone, 0, 1e-30)
    return targets / targets.sum(axis=1, keepdims=True)


def _messages(task: Task, bodies: list[Weights], moments: list[np.ndarray]) -> int:
    """What a client exchanges for the stand-in, in models: each body twice, and halves of symmetric sums."""
    sums = sum(moment.size for moment in moments) / 2 + stand_in.WIDTH**2 / 2
    return len(bodies) * (2 + math.ceil(sums / task.model.network.parameters))

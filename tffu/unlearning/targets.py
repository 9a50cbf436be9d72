"""What a retrained model would say of the forgotten rows, estimated without retraining.

Three opinions are pooled: a stand-in fitted to the remaining rows (see `stand_in`); a copy of the model
that is pushed off the forgotten rows and let spring back; and, as far as the stand-in's
disagreement is no more than usual, the model's own, made as unsure as on rows that it never saw.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from scipy import special

from tffu.data import Role
from tffu.models import metrics
from tffu.models.model import Model
from tffu.models.network import Weights
from tffu.options.forgetting import Forgetting
from tffu.unlearning import edits, stand_in
from tffu.unlearning.moments import probe_of
from tffu.unlearning.projected_ascent import ascent
from tffu.unlearning.protocol import Task, Unlearned
from tffu.unlearning.repairing import repair_briefly
from tffu.unlearning.stepping import in_turn, minibatches, sample, take_steps

# Rows read across the federation, however large it is.
_STAND_IN_ROWS, _MOMENT_ROWS, _FEW_ROWS, _RESERVED_ROWS = 2500, 512, 128, 256
_PUSHES, _PUSH_LENGTH, _PUSH_ROWS, _REBOUND_ROUNDS = 30, 0.05, 32, 3
_FAMILIAR = 1.25  # the forgotten rows' leverage over that of reserved rows, up to which no rebound is made
_REBOUND_WEIGHT = 0.45  # under half, so that a backdoor which springs back is outvoted


class Aim(NamedTuple):
    start: Model  # the model after the edits that need no training
    targets: np.ndarray  # probabilities, for each of the task's rows
    moments: list[np.ndarray]  # of the rows that should not be disturbed
    trust: float  # the stand-in's weight in the targets
    transfers: int


def aim(task: Task, alone: bool) -> Aim:
    """With `alone`, only the requesting clients' rows are read."""
    before, generator = task.before, task.generator()
    probe, x, y = probe_of(task.model.network), before.x, before.y
    gone = np.bincount(y[task.after.rows()], minlength=len(before.classes)) == 0
    requesting = np.isin(before.client, before.client[task.rows])
    taking_part, reserved = (
        requesting | (not alone),
        np.flatnonzero(requesting & (before.role == Role.RESERVED)),
    )
    remaining = _favouring_rare(np.flatnonzero(taking_part & (task.after.role == Role.TRAIN)), y, generator)
    start = task.model.with_weights(edits.silenced(probe, task.model.weights, gone))
    if not len(remaining):
        moments = probe.moments(start.weights, x[sample(task.rows, _FEW_ROWS, generator)])
        return Aim(start, _paired(task, start.probabilities(x[task.rows]), reserved, gone), moments, 0.0, 0)

    # A class that is gone is only silenced: cutting its directions would cost the other classes accuracy.
    strays = task.rows[~gone[y[task.rows]]]
    forgotten = x[sample(strays, _FEW_ROWS, generator)]

    def edited(body: Weights, kept: list[np.ndarray]) -> Weights:
        if not len(strays):
            return body
        lost = probe.moments(body, forgotten, body_only=True)
        return edits.without_own_directions(probe, body, kept, lost, len(strays) / len(task.after.rows()))

    moments = probe.moments(start.weights, x[remaining[:_MOMENT_ROWS]])
    start = start.with_weights(edited(start.weights, moments))
    fresh = start.blueprint.fresh_weights(start.network, task.seed)
    bodies = [start.weights, edited(fresh, probe.moments(fresh, x[remaining[:_FEW_ROWS]], body_only=True))]
    vote = stand_in.fit_stand_in(probe, bodies, x[remaining], y[remaining], generator)
    transfers = len(bodies) * _messages(start, moments) * len(np.unique(before.client[remaining]))

    judges = x[sample(_judges(task, taking_part, alone, gone, remaining), _RESERVED_ROWS, generator)]
    usual, asked = vote(judges), vote(x[task.rows])
    own, believed = start.probabilities(judges), start.probabilities(x[task.rows])
    sharpness = stand_in.sharpness(usual.scores, own)
    judged, guessed = (special.softmax(sharpness * opinion.scores, axis=1) for opinion in (usual, asked))
    trust = _trust(_disagreement(judged, own), _disagreement(guessed, believed))
    if alone and task.request.class_ and len(strays):  # only the others still hold that class
        trust = 0.0
    # The push disturbs any rows, so it counts only as far as these are unlike the ones that remain.
    novelty = np.median(asked.leverage) / (np.median(usual.leverage) or 1)
    if not alone and trust and novelty > _FAMILIAR and len(strays):
        rebound = _rebound(task, start)
        weight = _REBOUND_WEIGHT * min(novelty - 1, 1)
        guessed += weight * (rebound.model.probabilities(x[task.rows]) - guessed)
        transfers += rebound.transfers
    # Of a class that is gone, the model's own second choice says as much as the stand-in.
    share = np.where(gone[y[task.rows]], trust / 2, trust)[:, None]
    targets = share * guessed + (1 - share) * _paired(task, believed, reserved, gone)
    return Aim(start, targets, moments, trust, transfers)


def _favouring_rare(rows: np.ndarray, y: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """The stand-in's rows, shuffled. An even sample of a large federation would miss its rare classes."""
    waits = generator.exponential(size=len(rows)) * np.sqrt(np.bincount(y[rows]))[y[rows]]
    return rows[np.argsort(waits)[:_STAND_IN_ROWS]]


def _rebound(task: Task, start: Model) -> Unlearned:
    """Ascent loses the forgotten rows, and a short repair wins back those that the rest vouch for."""
    task = dataclasses.replace(task, options=Forgetting(seed=task.seed, device=task.options.device))

    def push(weights: Weights, client: str, rows: np.ndarray, generator: np.random.Generator) -> Weights:
        batches = minibatches(rows, task.steps_for(rows, _PUSHES), _PUSH_ROWS, generator)
        return take_steps(task, ascent, weights, batches, {"learning_rate": _PUSH_LENGTH}, generator)[0]

    return repair_briefly(task, in_turn(task, push, start), _REBOUND_ROUNDS)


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


def _disagreement(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.square(one - other).sum(axis=1).mean())


def _trust(usual: float, found: float) -> float:
    """Disagreement with the model shows a trace only as far as it exceeds that on rows which neither saw."""
    return 1 - (usual / found) ** 2 if found > usual else 0.0


def _paired(task: Task, believed: np.ndarray, reserved: np.ndarray, gone: np.ndarray) -> np.ndarray:
    """`believed`, each row only as sure of its label as the model is for a reserved row of like rank."""
    y, places = task.before.y[task.rows], np.arange(len(task.rows))
    offered = metrics.true_class(task.model.probabilities(task.before.x[reserved]), task.before.y[reserved])
    sure = believed[places, y]
    # If the reserved rows stay, so do training rows like them, which vouch for the forgotten ones too.
    pull = 1 if np.any(task.after.role[reserved] == Role.WITHDRAWN) else 0.5
    for label in np.intersect1d(y, task.before.y[reserved]):
        own, partners = np.flatnonzero(y == label), np.sort(offered[task.before.y[reserved] == label])
        ranks = ((np.arange(len(own)) + 0.5) * len(partners) / len(own)).astype(int)
        own = own[np.argsort(sure[own])]
        sure[own] -= pull * np.maximum(sure[own] - partners[ranks], 0)
    sure[gone[y]] = 0
    others = np.where(gone, 0, believed + 1e-300)
    others[places, y] = 0
    targets = others * ((1 - sure) / others.sum(axis=1))[:, None]
    targets[places, y] = sure
    return targets


def _messages(model: Model, moments: list[np.ndarray]) -> int:
    """What a client exchanges for one voter, in models: its body twice, and halves of symmetric sums."""
    sums = sum(moment.size for moment in moments) / 2 + stand_in.WIDTH**2 / 2
    return 2 + math.ceil(sums / model.network.parameters)

"""What a retrained model would say of the forgotten rows, estimated without retraining.

A stand-in (see `stand_in`) is fitted with those rows and without them. Its own errors are in both fits, so
their difference is what the rows taught it. That is taken from the model's logits.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from tffu.data import Role
from tffu.models import metrics
from tffu.models.model import Model
from tffu.unlearning import edits, stand_in
from tffu.unlearning.doubt import with_usual_doubt
from tffu.unlearning.moments import probe_of
from tffu.unlearning.protocol import Task
from tffu.unlearning.stepping import sample

# Rows read across the federation, however large it is.
_MOMENT_ROWS, _FEW_ROWS = 512, 128
# In a target's logits: the model's own, the stand-in's without the rows, and what the rows taught it.
_OWN, _WITHOUT, _TAUGHT = 0.63, 0.39, 0.48
_HANDICAP = 0.075  # off the label's score, for what a row taught the model about itself
_STRANGENESS = 0.3  # off it too, for each unit that a client who leaves taught the stand-in
_KNEE, _NEVER = 6.0, -18.0  # log-probabilities


class Aim(NamedTuple):
    unedited: Model  # the model, less any class that is gone
    start: Model  # the same after the edits that need no training
    targets: np.ndarray  # probabilities, for each of the task's rows
    overturned: np.ndarray  # the rows for which `start` predicts another class
    cut_out: bool  # whether `start` already denies most rows their label, as after cutting out a trigger
    moments: list[np.ndarray]  # of the rows that should not be disturbed
    transfers: int


def aim(task: Task, taking_part: np.ndarray, alone: bool) -> Aim:
    """Only rows under the mask `taking_part` are read. With `alone`, those are the requesting clients'."""
    generator, probe, x, y = task.generator(), probe_of(task.model.network), task.before.x, task.before.y
    gone, held = task.gone, np.flatnonzero(taking_part & (task.after.role == Role.TRAIN))
    remaining, rates = _favouring_rare(held, y, len(task.model.classes), generator)
    start = unedited = task.model.with_weights(edits.silenced(probe, task.model.weights, gone))
    calm = remaining[:_MOMENT_ROWS] if len(held) else sample(task.rows, _FEW_ROWS, generator)
    moments = probe.moments(start.weights, x[calm])

    # A class that is gone is only silenced: cutting its directions would cost the other classes accuracy.
    bodies, stray = stand_in.untrained_bodies(start, generator), task.rows[~gone[y[task.rows]]]
    informed = len(held) > 0 and not (alone and _only_others_know(task, y[stray], y[held]))
    if informed and len(stray):
        lost = probe.moments(start.weights, x[sample(stray, _FEW_ROWS, generator)])
        odds = len(stray) / len(task.after.rows())
        start = start.with_weights(edits.without_own_directions(probe, start.weights, moments, lost, odds))
        # Only the first layer has the same inputs in every body.
        bodies = [edits.without_own_directions(probe, body, moments[:1], lost, odds) for body in bodies]

    logits = start.logits(x[task.rows])
    if not informed:
        targets = with_usual_doubt(task, special.softmax(logits, axis=1))
    else:
        rows = np.r_[remaining, task.rows]
        both = stand_in.Sample(x[rows], y[rows], rates[y[task.rows]])
        votes = stand_in.vote(probe, bodies, start.weights, both, generator)
        usual = start.logits(x[remaining[:_FEW_ROWS]])
        slope = _slope(usual[:, ~gone], votes.remaining[:_FEW_ROWS, ~gone])
        corrected = _corrected(logits, _handicaps(task, votes), votes, slope)
        targets = special.softmax(np.where(gone, -np.inf, corrected), axis=1)
    overturned = task.rows[targets.argmax(axis=1) != logits.argmax(axis=1)]
    kept_label = (logits.argmax(axis=1) == y[task.rows])[~gone[y[task.rows]]]
    cut_out = bool(2 * kept_label.sum() < len(stray))
    transfers = 0 if alone else _transfers(task, remaining, moments, len(bodies))
    return Aim(unedited, start, targets, overturned, cut_out, moments, transfers)


def _only_others_know(task: Task, forgotten: np.ndarray, held: np.ndarray) -> bool:
    """Whether a lone client gives up its last rows of a label, which then look like a trigger to it.

    Rows that are picked out one by one may really hold a trigger, and are treated so.
    """
    picked_out = task.request.rows is not None or task.request.backdoored
    return not picked_out and not np.isin(forgotten, held).all()


def _slope(logits: np.ndarray, scores: np.ndarray) -> float:
    """The factor that best turns the stand-in's scores for some rows into the model's logits."""
    floored = np.maximum(special.log_softmax(logits, axis=1), _NEVER)
    floored, scores = (own - own.mean(axis=1, keepdims=True) for own in (floored, scores))
    return max(0, np.sum(floored * scores)) / (np.sum(scores**2) or 1)


def _handicaps(task: Task, votes: stand_in.Votes) -> np.ndarray:
    """What comes off each row's score for its label, as [rows, classes].

    A network that never saw a client errs on their rows more than the stand-in does, and the more so the
    less they resemble the others. How much their rows taught the stand-in, on average, measures that.
    """
    y, client = task.before.y[task.rows], task.before.client[task.rows]
    taught = pd.Series(metrics.true_class(votes.taught, y)).groupby(client).transform("mean").to_numpy()
    handicap = _HANDICAP + _STRANGENESS * task.leaving * taught.clip(0)
    return np.eye(votes.taught.shape[1])[y] * handicap[:, None]


def _corrected(logits: np.ndarray, handicaps: np.ndarray, votes: stand_in.Votes, slope: float) -> np.ndarray:
    """The targets' logits. The model's are squashed, since a memorised row's can be of any size."""
    own = -_KNEE * np.log1p(-special.log_softmax(logits, axis=1) / _KNEE)
    return _OWN * own + slope * (_WITHOUT * votes.without - _TAUGHT * votes.taught - handicaps)


def _favouring_rare(
    rows: np.ndarray, y: np.ndarray, classes: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The stand-in's rows, shuffled, and the share of each class's that they are.

    An even sample of a large federation would miss its rare classes.
    """
    counts = np.bincount(y[rows], minlength=classes)
    waits = generator.exponential(size=len(rows)) * np.sqrt(counts[y[rows]])
    chosen = rows[np.argsort(waits)[: stand_in.ROWS]]
    rates = np.bincount(y[chosen], minlength=classes) / np.maximum(counts, 1)
    return chosen, np.where(rates, rates, len(chosen) / max(1, len(rows))).astype(np.float32)


def _transfers(task: Task, remaining: np.ndarray, moments: list[np.ndarray], bodies: int) -> int:
    """Each client that is read gets the edited model and the bodies, and sends halves of symmetric sums.

    A requesting client also gets the total back.
    """
    read, requesting = (len(np.unique(task.before.client[rows])) for rows in (remaining, task.rows))
    sums = (sum(moment.size for moment in moments) + sum(width**2 for width in stand_in.WIDTHS)) / 2
    return (read + requesting) * (1 + bodies + math.ceil(sums / task.model.network.parameters))

"""Federated rounds on the rows that remain."""

import contextlib
import dataclasses
import functools
from typing import Any

import numpy as np

from tffu.data import Federation
from tffu.engines.fitting import Algorithm, fit
from tffu.engines.horizontal import Deal, dealer, horizontal
from tffu.errors import DivergedError
from tffu.options.training import Training
from tffu.unlearning.protocol import Task, Unlearned, transfers_of
from tffu.unlearning.stepping import sample

# A run keeps no optimiser state, and a fresh Adam's first rounds move every weight by its full rate.
PLAIN_AVERAGE: dict[str, Any] = {"server_optimizer": "average", "server_learning_rate": 1.0}
_BRIEF_STEPS, _EVER_GENTLER = 9, (0.6, 0.15, 0.04)
_CHECKED_ROWS, _TOLERATED_LOSS = 256, 0.01


def repair(
    task: Task, unlearned: Unlearned, rounds: int = 0, share: float = 1.0, **settings: Any
) -> Unlearned:
    """Train on for --repair-rounds rounds, or else for `rounds`, under plain averaging.

    Each client takes `share` of its usual steps. `settings` replace the run's own.
    """
    rounds = task.option("repair_rounds", rounds)
    if not rounds:
        return unlearned
    changed = dataclasses.replace(
        task.settings, rounds=rounds, **{"eval_every": 0, **PLAIN_AVERAGE, **settings}
    )
    fitted = fit(
        changed,
        task.after,
        unlearned.model,
        algorithm=None if share >= 1 else shortened(changed, task.after, share),
        first_round=task.run.settings.rounds + len(task.run.deletions) * rounds,
        on_round=task.on_round,
    )
    return unlearned._replace(
        model=fitted.model,
        transfers=unlearned.transfers + transfers_of(fitted),
        details={**unlearned.details, "repair_rounds": rounds},
    )


def repair_briefly(task: Task, unlearned: Unlearned, rounds: int, strength: float) -> Unlearned:
    """Gentle rounds, each cut to about ten steps in all, and at least one a client.

    `strength` scales their rate. A sharp model can be thrown off even so. Rounds that lose accuracy on the
    remaining rows are taken again more gently, and in the end dropped.
    """
    if not (rounds := task.option("repair_rounds", rounds)):
        return unlearned
    rows = sample(task.after.rows(), _CHECKED_ROWS, task.generator())
    least = (unlearned.model.accuracy(task.after, rows) or 0) - _TOLERATED_LOSS
    share = _BRIEF_STEPS * task.settings.batch_size / (task.settings.local_epochs * len(task.after.rows()))
    rate = strength * gentle_rate(task)
    for factor in _EVER_GENTLER:
        with contextlib.suppress(DivergedError):
            repaired = repair(task, unlearned, rounds, share, learning_rate=factor * rate)
            if (repaired.model.accuracy(task.after, rows) or 0) >= least:
                return repaired
        unlearned = unlearned._replace(transfers=unlearned.transfers + 2 * rounds * task.audience)
    return unlearned._replace(details={**unlearned.details, "repair_rounds": 0})


def gentle_rate(task: Task) -> float:
    """A learning rate for repair. At the run's own, a disturbed model can overshoot or diverge."""
    return 0.3 * task.settings.learning_rate


def shortened(settings: Training, federation: Federation, share: float) -> Algorithm:
    """FedAvg in which each client stops after `share` of its steps, rounded up."""
    whole = dealer(settings, federation)

    def deal(number: int) -> Deal | None:
        if (dealt := whole(number)) is None:
            return None
        steps = np.ceil(dealt.plan.steps * share).astype(np.int32)
        return dealt._replace(plan=dealt.plan._replace(steps=steps))

    return functools.partial(horizontal, deal=deal)

"""Federated rounds on the rows that remain."""

import dataclasses
from typing import Any

from tffu.engines.fitting import fit
from tffu.unlearning.protocol import Task, Unlearned, transfers_of


def repair(task: Task, unlearned: Unlearned, rounds: int = 0, **settings: Any) -> Unlearned:
    """Train on for --repair-rounds rounds, or else for `rounds`. `settings` replace the run's own."""
    rounds = task.option("repair_rounds", rounds)
    if not rounds:
        return unlearned
    # The run keeps no optimiser state, and a fresh Adam's first rounds move every weight by its full rate.
    settings = {"server_optimizer": "average", "server_learning_rate": 1.0, **settings}
    fitted = fit(
        dataclasses.replace(task.settings, rounds=rounds, **settings),
        task.after,
        unlearned.model,
        first_round=task.run.settings.rounds + len(task.run.deletions) * rounds,
        on_round=task.on_round,
    )
    return unlearned._replace(
        model=fitted.model,
        transfers=unlearned.transfers + transfers_of(fitted),
        details={**unlearned.details, "repair_rounds": rounds},
    )

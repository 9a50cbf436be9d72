"""Training from scratch on what remains, preprocessing included: the standard that others are held to."""

from tffu.engines.fitting import fit
from tffu.unlearning.protocol import Task, Unlearned, transfers_of


def retrain(task: Task) -> Unlearned:
    fitted = fit(task.settings, task.after.refit(), on_round=task.on_round)
    return Unlearned(fitted.model, transfers_of(fitted), {"rounds": len(fitted.history)}, exact=True)

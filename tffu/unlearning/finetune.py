"""Training on without the forgotten rows, which shows how much fades by itself."""

from tffu.errors import InputError
from tffu.unlearning.protocol import Task, Unlearned
from tffu.unlearning.repairing import repair

ROUNDS = 5


def finetune(task: Task) -> Unlearned:
    if task.options.repair_rounds == 0:
        raise InputError("finetune with --repair-rounds 0 would change nothing.")
    rate = task.option("learning_rate", task.settings.learning_rate)
    return repair(task, Unlearned(task.model), ROUNDS, learning_rate=rate)

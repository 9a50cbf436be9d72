"""The default method."""

import dataclasses

from tffu.unlearning.kl import kl
from tffu.unlearning.protocol import Task, Unlearned


def realign(task: Task) -> Unlearned:
    options = dataclasses.replace(
        task.options, third_party="noise", repair_rounds=task.option("repair_rounds", 3)
    )
    return kl(dataclasses.replace(task, options=options))

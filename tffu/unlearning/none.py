"""The control: the request is recorded and the model stays as it is."""

from tffu.unlearning.protocol import Task, Unlearned


def none(task: Task) -> Unlearned:
    return Unlearned(task.model)

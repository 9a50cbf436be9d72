"""NoT, arXiv 2503.05657: negate the first layer's kernel, then recover on the remaining rows."""

from tffu.unlearning.protocol import Task, Unlearned
from tffu.unlearning.repairing import repair

ROUNDS = 10


def negation(task: Task) -> Unlearned:
    weights, trainable = list(task.model.weights), task.model.network.trainable
    first = next((at for at in trainable if weights[at].shape.rank > 1), trainable[0])
    weights[first] = -weights[first]
    rate = task.option("learning_rate", task.settings.learning_rate)
    return repair(task, Unlearned(task.model.with_weights(weights)), ROUNDS, learning_rate=rate)

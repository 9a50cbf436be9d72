"""Projected gradient ascent, after Halimi et al., 2022, and IBM's federated-unlearning code.

The client takes its own last update out of the average, ascends the loss of the forgotten rows within a
ball around that reference, and the federation trains on.
"""

import numpy as np
import tensorflow as tf

from tffu.federated import rules
from tffu.federated.rules import Batch, Step
from tffu.models.model import Model
from tffu.models.network import Network, Weights
from tffu.unlearning.protocol import Task, Unlearned
from tffu.unlearning.repairing import gentle_rate, repair
from tffu.unlearning.stepping import in_turn, minibatches, normalized, take_steps

STEPS, LEARNING_RATE, ROUNDS = 30, 0.05, 3
_RANDOM_MODELS = 10


@normalized
@rules.descend
def ascent(logits: tf.Tensor, batch: Batch) -> tf.Tensor:
    """It stops once the batch is predicted no better than by chance."""
    hits = tf.cast(tf.argmax(logits, 1, tf.int32) == tf.cast(batch.rows["y"], tf.int32), tf.float32)
    above_chance = tf.cast(tf.reduce_mean(hits) > 1 / logits.shape[-1], tf.float32)
    return -above_chance * tf.reduce_mean(rules.row_losses(logits, batch))


def _projected(network: Network, weights: Weights, batch: Batch) -> Step:
    step, rate = ascent(network, weights, batch), batch.hyper["learning_rate"]
    offsets = [weights[at] - batch.anchor[at] for at in network.trainable]
    wanted = [offset - rate * gradient for offset, gradient in zip(offsets, step.gradients)]
    allowed = tf.clip_by_global_norm(wanted, batch.hyper["radius"])[0]
    return step._replace(gradients=[(old - new) / rate for old, new in zip(offsets, allowed)])


def _radius(model: Model) -> float:
    """A third of the mean distance to random models."""
    randoms = (model.blueprint.fresh_weights(model.network, seed) for seed in range(_RANDOM_MODELS))
    distances = [
        tf.linalg.global_norm([model.weights[at] - random[at] for at in model.network.trainable])
        for random in randoms
    ]
    return float(np.mean(distances)) / 3


def projected_ascent(task: Task) -> Unlearned:
    size, trainable, trained = task.settings.batch_size, task.model.network.trainable, task.model.weights
    hyper = {"radius": _radius(task.model), "learning_rate": task.option("learning_rate", LEARNING_RATE)}

    def step(weights: Weights, client: str, rows: np.ndarray, generator: np.random.Generator) -> Weights:
        # One more local epoch stands in for the client's last update, so no history is needed. It starts
        # from the trained model: from an ascended one, each client's update would be larger than the last.
        epoch = minibatches(rows, -(-len(rows) // size), size, generator)
        usual = {"learning_rate": task.settings.learning_rate}
        own = take_steps(task, rules.cross_entropy, trained, epoch, usual, generator)[0]
        odds = len(rows) / len(task.after.rows())
        reference = tuple(
            w - odds * (own[at] - trained[at]) if at in trainable else w for at, w in enumerate(weights)
        )
        batches = minibatches(rows, task.steps_for(rows, STEPS), size, generator)
        return take_steps(task, _projected, reference, batches, hyper, generator)[0]

    return repair(task, in_turn(task, step), ROUNDS, learning_rate=gentle_rate(task))

"""The default method: the paper's step, aimed at what retraining would predict.

1. Estimate the retrained model's predictions for the forgotten rows (see `targets`).
2. Each requesting client descends λ·KL(target ‖ model) on those rows, plus (1 − λ)·KL from the model's
   own predictions on its remaining ones, until that levels off. Gradients are divided by the remaining
   rows' moments, so that the weights move where other rows feel it least.
3. A few short federated rounds on the remaining rows repair what was disturbed.
"""

import numpy as np
import tensorflow as tf

from tffu.federated.local import as_tensors
from tffu.federated.rules import Batch, Step, masked_mean
from tffu.models.network import Network, Weights
from tffu.unlearning import targets
from tffu.unlearning.moments import damped, probe_of
from tffu.unlearning.protocol import Task, Unlearned
from tffu.unlearning.repairing import repair_briefly
from tffu.unlearning.stepping import in_turn, paired_batches, sample, take_steps

LAMBDA, STEPS, LEARNING_RATE, ROUNDS = 0.5, 60, 1.0, 2
_BATCH, _STEPS_BETWEEN_CHECKS, _PASSES = 32, 10, 2
_CLOSE_ENOUGH, _LEAST_PROGRESS = 0.02, 0.9  # in nats, and as a ratio of successive losses
_DAMPING = 1e-2
_FLATTEST = 1e-2  # keeps a step finite where the slope vanishes


def _rule(network: Network, weights: Weights, batch: Batch) -> Step:
    """In inference mode, so that the forgotten rows never reach BatchNormalization's statistics."""
    trainable = {at: weights[at] for at in network.trainable}
    target, lambda_ = batch.rows["target"], batch.hyper["lambda"]
    with tf.GradientTape() as tape:
        tape.watch(trainable)
        predicted = tf.nn.log_softmax(network(weights, batch.rows["x"]).logits)
        divergence = tf.reduce_sum(tf.math.xlogy(target, target) - target * predicted, axis=1)
        held = masked_mean(divergence[_BATCH:], batch.mask[_BATCH:])
        loss = lambda_ * tf.reduce_mean(divergence[:_BATCH]) + (1 - lambda_) * held
    gradients = tape.gradient(loss, trainable, unconnected_gradients=tf.UnconnectedGradients.ZERO)
    gradients = {at: tf.convert_to_tensor(gradient) for at, gradient in gradients.items()}
    direction = dict(gradients)
    for number, layer in enumerate(probe_of(network).layers):
        direction |= layer.parts(batch.hyper[f"inverse_{number}"] @ layer.matrix(gradients), gradients)
    # Polyak's step, which would reach a loss of 0 if the slope held, needs no rate tuned to the model.
    slope = tf.add_n([tf.reduce_sum(gradients[at] * direction[at]) for at in trainable])
    length = tf.maximum(loss, 0.0) / (slope + _FLATTEST)
    return Step([length * direction[at] for at in trainable], weights, loss)


def realign(task: Task) -> Unlearned:
    aim = targets.aim(task, alone=task.options.repair_rounds == 0)
    inverses = {f"inverse_{at}": np.linalg.inv(damped(own, _DAMPING)) for at, own in enumerate(aim.moments)}
    hyper = as_tensors({**inverses, "lambda": task.option("lambda_", LAMBDA)})
    limit, taken = max(STEPS, _PASSES * len(task.rows) // _BATCH), []
    held = {
        client: sample(
            task.after.rows(client=client), task.steps_for(rows, limit) * _BATCH // 2, task.generator()
        )
        for client, rows in task.by_client().items()
    }
    target = _target_column(task, aim, np.concatenate(list(held.values())))

    def step(weights: Weights, client: str, rows: np.ndarray, generator: np.random.Generator) -> Weights:
        most, previous = task.steps_for(rows, limit), np.inf
        for done in range(0, most, _STEPS_BETWEEN_CHECKS):
            taken.append(min(_STEPS_BETWEEN_CHECKS, most - done))
            batches = paired_batches(rows, held[client], taken[-1], _BATCH, generator)
            rate = {"learning_rate": task.option("learning_rate", LEARNING_RATE) * (1 - done / most)}
            weights, loss = take_steps(task, _rule, weights, batches, hyper | rate, generator, target=target)
            if loss < _CLOSE_ENOUGH or loss > _LEAST_PROGRESS * previous:
                break
            previous = loss
        return weights

    stepped = in_turn(task, step, aim.start)
    details = {**stepped.details, "steps": sum(taken), "trust": aim.trust}
    return repair_briefly(task, Unlearned(stepped.model, stepped.transfers + aim.transfers, details), ROUNDS)


def _target_column(task: Task, aim: targets.Aim, held: np.ndarray) -> tf.Tensor:
    column = np.zeros((len(task.before.y), len(task.model.classes)), np.float32)
    column[task.rows], column[held] = aim.targets, aim.start.probabilities(task.before.x[held])
    return tf.constant(column)

"""The default method: the paper's step, aimed at what retraining would predict.

1. Estimate the retrained model's predictions for the forgotten rows (see `targets`).
2. Each requesting client descends λ·KL(target ‖ model) on those rows, plus (1 − λ)·KL from the model's
   own predictions on remaining rows, until that is small. At each step one client of the federation gives
   the second term's gradient. Gradients are divided by the remaining rows' moments, so that the weights
   move where other rows feel it least.
3. A few short federated rounds on the remaining rows repair what was disturbed.
"""

import dataclasses
import math

import numpy as np
import tensorflow as tf

from tffu import threads
from tffu.engines.horizontal import rows_by_client
from tffu.federated.batches import shuffled
from tffu.federated.local import as_tensors
from tffu.federated.rules import Batch, Step, masked_mean
from tffu.models.network import Network, Weights
from tffu.unlearning import targets
from tffu.unlearning.moments import damped, probe_of
from tffu.unlearning.protocol import Task, Unlearned
from tffu.unlearning.repairing import repair_briefly
from tffu.unlearning.stepping import in_turn, minibatches, sample, take_steps

LAMBDA, STEPS, LEARNING_RATE, ROUNDS = 0.15, 64, 1.0, 2
_BATCH, _ANCHORS = 16, 32  # a step's forgotten rows, and its remaining ones
_ROWS_A_STEP, _ROWS_OF_A_CLASS, _STEPS_BETWEEN_CHECKS = 32, 384, 10
_REPEATS = 4  # how much more often a row is drawn if its target is another class than its prediction
_CLOSE_ENOUGH, _FAR = 0.004, 0.16  # losses, in nats
_SHARE_LEFT = 0.04  # of the first steps' loss, at which a client also stops
_TRANSFERS_A_STEP = 4  # the weights out and the gradient back, each by way of the server
_LARGE_REQUEST = 0.1  # of the training rows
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


@threads.one_blas_thread()
def realign(task: Task) -> Unlearned:
    alone = task.options.repair_rounds == 0
    taking_part, gone = task.requesting | (not alone), task.gone[task.before.y[task.rows]]
    # A class that is gone is silenced outright. What is left to learn, its second choice, takes few rows.
    rows = np.r_[task.rows[~gone], sample(task.rows[gone], _ROWS_OF_A_CLASS, task.generator())]
    task = dataclasses.replace(task, rows=np.sort(rows))
    limit = STEPS // 2 if gone.all() else max(STEPS, len(rows) // _ROWS_A_STEP)

    aim = targets.aim(task, taking_part, alone)
    anchors = _anchors(task, taking_part, -(-task.option("steps", limit) // 2))
    stepped, steps = _descend(task, aim, anchors, limit)
    transfers = aim.transfers + stepped.transfers + (0 if alone else _TRANSFERS_A_STEP * steps)
    details = {**stepped.details, "steps": steps, "overturned": len(aim.overturned)}
    return repair_briefly(task, Unlearned(stepped.model, transfers, details), *_repair_for(task, aim))


def _repair_for(task: Task, aim: targets.Aim) -> tuple[int, float]:
    """Rounds, and a factor on their rate.

    Every repair brings back some of what was forgotten, so a small request gets a gentler one. A trigger
    that is cut out disturbs more than its few rows suggest, and no remaining row can teach it again.
    """
    if aim.cut_out:
        return 2 * ROUNDS, 1.0
    return ROUNDS, min(1, len(task.rows) / (_LARGE_REQUEST * len(task.before.rows())))


def _descend(task: Task, aim: targets.Aim, anchors: np.ndarray, limit: int) -> tuple[Unlearned, int]:
    """Every requesting client's steps, and their number."""
    inverses = {f"inverse_{at}": np.linalg.inv(damped(own, _DAMPING)) for at, own in enumerate(aim.moments)}
    hyper = as_tensors({**inverses, "lambda": task.option("lambda_", LAMBDA)})
    target, taken = _target_column(task, aim, anchors[anchors >= 0]), 0

    def step(weights: Weights, client: str, rows: np.ndarray, generator: np.random.Generator) -> Weights:
        nonlocal taken
        drawn = np.repeat(rows, np.where(np.isin(rows, aim.overturned), _REPEATS, 1))
        done, most, enough = 0, task.steps_for(rows, limit), _CLOSE_ENOUGH
        while done < most:
            count = min(_STEPS_BETWEEN_CHECKS, most - done)
            own = minibatches(drawn, count, _BATCH, generator)
            others = anchors.take(taken + np.arange(len(own)), axis=0, mode="wrap")
            batches = np.hstack([own, np.where(own[:, :1] >= 0, others, -1)])
            rate = {"learning_rate": task.option("learning_rate", LEARNING_RATE) * (1 - done / most)}
            weights, loss = take_steps(task, _rule, weights, batches, hyper | rate, generator, target=target)
            if not done:  # the first steps show how much there is to do
                most, enough = math.ceil(most * min(1, loss / _FAR)), max(enough, _SHARE_LEFT * loss)
            done, taken = done + count, taken + count
            if loss < enough:
                break
        return weights

    return in_turn(task, step, aim.start), taken


def _anchors(task: Task, taking_part: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` batches of remaining rows, each of a single client, padded with -1.

    A client who leaves moves the model further, so twice the rows hold it.
    """
    size = _ANCHORS * (2 if task.leaving.any() else 1)
    held = {at: rows for at, rows in rows_by_client(task.after).items() if taking_part[rows[0]]}
    if not held:
        return np.full((1, size), -1)
    plan = shuffled(list(held.values()), list(held), size, 1, task.seed, len(task.run.deletions))
    return plan.batches[sample(np.arange(plan.steps.sum()), count, task.generator())]


def _target_column(task: Task, aim: targets.Aim, held: np.ndarray) -> tf.Tensor:
    column = np.zeros((len(task.before.y), len(task.model.classes)), np.float32)
    column[task.rows], column[held] = aim.targets, aim.unedited.probabilities(task.before.x[held])
    return tf.constant(column)

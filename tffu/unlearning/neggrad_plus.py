"""NegGrad+, which arXiv 2410.01276 recommends as a baseline.

Each step descends (1 − λ)·CE(remaining rows) − λ·CE(forgotten rows). A forgotten row's loss is raised
no further than to that of a uniform guess.
"""

import math

import numpy as np
import tensorflow as tf

from tffu.federated.rules import Batch, descend, row_losses
from tffu.models.network import Weights
from tffu.unlearning.protocol import Task, Unlearned
from tffu.unlearning.repairing import gentle_rate, repair
from tffu.unlearning.stepping import in_turn, normalized, paired_batches, remaining_loss, take_steps

LAMBDA, STEPS, LEARNING_RATE, ROUNDS = 0.8, 30, 0.1, 3


@normalized
@descend
def _objective(logits: tf.Tensor, batch: Batch) -> tf.Tensor:
    size, lambda_ = tf.shape(batch.hyper["forgotten"])[0], batch.hyper["lambda"]
    forgotten = tf.reduce_mean(tf.minimum(row_losses(logits, batch)[:size], math.log(logits.shape[-1])))
    return (1 - lambda_) * remaining_loss(logits, batch, size) - lambda_ * forgotten


def neggrad_plus(task: Task) -> Unlearned:
    size = task.settings.batch_size
    hyper = {
        "forgotten": np.ones(size),
        "lambda": task.option("lambda_", LAMBDA),
        "learning_rate": task.option("learning_rate", LEARNING_RATE),
    }

    def step(weights: Weights, client: str, rows: np.ndarray, generator: np.random.Generator) -> Weights:
        steps = task.steps_for(rows, STEPS)
        batches = paired_batches(rows, task.after.rows(client=client), steps, size, generator)
        return take_steps(task, _objective, weights, batches, hyper, generator)[0]

    return repair(task, in_turn(task, step), ROUNDS, learning_rate=gentle_rate(task))

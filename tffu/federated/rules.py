"""Gradient rules: what one step of local training descends."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from tffu.models.network import Network, Weights


class Batch(NamedTuple):
    rows: Mapping[str, tf.Tensor]  # these rows of each of the table's columns
    mask: tf.Tensor  # 1 for a real row, 0 for padding
    step: tf.Tensor  # the batch's position in the plan
    seed: tf.Tensor  # pass it to the network to run in training mode
    hyper: Mapping[str, tf.Tensor]
    anchor: Weights  # the weights that local training started from


class Step(NamedTuple):
    gradients: Sequence[tf.Tensor]  # of the trainable weights
    weights: Weights  # with statistics moved on
    loss: tf.Tensor


Rule = Callable[[Network, Weights, Batch], Step]
Loss = Callable[[tf.Tensor, Batch], tf.Tensor]


def descend(loss: Loss) -> Rule:
    """The rule that minimises `loss(logits, batch)`, a scalar, plus the model's regularisers.

    Make it once, at module level: compiled loops are cached by their rule.
    """

    def rule(network: Network, weights: Weights, batch: Batch) -> Step:
        trainable = [weights[index] for index in network.trainable]
        with tf.GradientTape() as tape:
            tape.watch(trainable)
            output = network(weights, batch.rows["x"], batch.seed)
            value = loss(output.logits, batch) + output.penalty
        gradients = tape.gradient(value, trainable, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        return Step([tf.convert_to_tensor(gradient) for gradient in gradients], output.weights, value)

    return rule


def masked_mean(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(values * (mask / tf.maximum(tf.reduce_sum(mask), 1.0)))


def row_losses(logits: tf.Tensor, batch: Batch) -> tf.Tensor:
    """Each row's cross-entropy, times its weight where the table has a `weight` column."""
    targets = tf.one_hot(batch.rows["y"], logits.shape[-1])
    losses = tf.raw_ops.SoftmaxCrossEntropyWithLogits(features=logits, labels=targets).loss
    return losses * batch.rows["weight"] if "weight" in batch.rows else losses


@descend
def cross_entropy(logits: tf.Tensor, batch: Batch) -> tf.Tensor:
    return masked_mean(row_losses(logits, batch), batch.mask)


def proximal(network: Network, weights: Weights, batch: Batch) -> Step:
    """FedProx: Li et al., "Federated Optimization in Heterogeneous Networks", MLSys 2020."""
    step = cross_entropy(network, weights, batch)
    pulls = [batch.hyper["proximal"] * (weights[index] - batch.anchor[index]) for index in network.trainable]
    return step._replace(gradients=[gradient + pull for gradient, pull in zip(step.gradients, pulls)])

"""How the server applies the clients' mean update.

Momentum: Hsu et al., "Measuring the Effects of Non-Identical Data Distribution", 2019.
Adam and Yogi: Reddi et al., "Adaptive Federated Optimization", ICLR 2021, with bias correction.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

BETA_1, BETA_2, EPSILON = 0.9, 0.99, 1e-4
Slots = tuple[tf.Tensor, ...]


class ServerOptimizer(NamedTuple):
    slots: int  # tensors of state for each weight, starting at zero
    learning_rate: float
    # (slots, mean update, steps so far including this one) -> (slots, direction)
    update: Callable[[Slots, tf.Tensor, tf.Tensor], tuple[Slots, tf.Tensor]]


def _average(slots: Slots, delta: tf.Tensor, count: tf.Tensor) -> tuple[Slots, tf.Tensor]:
    return slots, delta


def _momentum(slots: Slots, delta: tf.Tensor, count: tf.Tensor) -> tuple[Slots, tf.Tensor]:
    velocity = BETA_1 * slots[0] + delta
    return (velocity,), velocity


def _adaptive(
    first: tf.Tensor, second: tf.Tensor, delta: tf.Tensor, count: tf.Tensor
) -> tuple[Slots, tf.Tensor]:
    first = BETA_1 * first + (1 - BETA_1) * delta
    return (first, second), first / (1 - BETA_1**count) / (tf.sqrt(second / (1 - BETA_2**count)) + EPSILON)


def _adam(slots: Slots, delta: tf.Tensor, count: tf.Tensor) -> tuple[Slots, tf.Tensor]:
    return _adaptive(slots[0], BETA_2 * slots[1] + (1 - BETA_2) * delta**2, delta, count)


def _yogi(slots: Slots, delta: tf.Tensor, count: tf.Tensor) -> tuple[Slots, tf.Tensor]:
    second = slots[1] + (1 - BETA_2) * delta**2 * tf.sign(delta**2 - slots[1])
    return _adaptive(slots[0], second, delta, count)


SERVER_OPTIMIZERS = {
    "average": ServerOptimizer(0, 1.0, _average),
    "momentum": ServerOptimizer(1, 0.5, _momentum),
    "adam": ServerOptimizer(2, 0.02, _adam),
    "yogi": ServerOptimizer(2, 0.02, _yogi),
}

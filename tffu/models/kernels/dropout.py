"""Dropout that draws a random word for each row and each column, not for each value.

Pătraşcu and Thorup, "The Power of Simple Tabulation Hashing", 2012: the sums of those words are uniform, and
any three are independent. MurmurHash3's finaliser then hides the pattern among a rectangle's four corners.
"""

import tensorflow as tf

from tffu.models.kernels import compiling

_LEAST_VALUES = 512  # in a row; fewer would not repay the compiling


def suits(shape: tf.TensorShape) -> bool:
    return (shape[1:].num_elements() or 0) >= _LEAST_VALUES


def drop(inputs: tf.Tensor, rate: float, seed: tf.Tensor) -> tf.Tensor:
    rows, columns = tf.shape(inputs)[0], inputs.shape[1:].num_elements()
    count = columns + rows + compiling.spare_rows(rows)
    words = tf.random.stateless_uniform([count], seed, minval=None, maxval=None, dtype=tf.uint32)
    by_column, by_row = tf.split(words, [columns, -1])
    factors = _factors(by_row, by_column, rate)[:rows]
    return inputs * tf.reshape(factors, [-1, *inputs.shape[1:]])


@compiling.compiled
def _factors(by_row: tf.Tensor, by_column: tf.Tensor, rate: float) -> tf.Tensor:
    words = by_row[:, None] + by_column
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        words = tf.bitwise.bitwise_xor(words, tf.bitwise.right_shift(words, shift)) * factor
    return tf.where(words >= int(rate * 2**32), 1 / (1 - rate), 0.0)

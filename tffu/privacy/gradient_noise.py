"""Gaussian noise drawn inside a training graph.

Box and Muller, "A Note on the Generation of Random Normal Deviates", 1958, on XLA's Threefry bits.
"""

import functools
import math
from collections.abc import Sequence

import tensorflow as tf

_THREEFRY = tf.random.Algorithm.THREEFRY.value
# Taylor's series of sin(x) / x in x², highest power first. Up to π/2, the rest is below float32's rounding.
_SINE = [(-1) ** term / math.factorial(2 * term + 1) for term in reversed(range(7))]


@functools.partial(tf.function, jit_compile=True, autograph=False)
def secret_noise(shapes: Sequence[tf.TensorShape], seed: tf.Tensor, secret: tf.Tensor) -> list[tf.Tensor]:
    """Standard normals of each shape. `seed` is a client's key and its step.

    The key and the `secret` come fresh from the operating system each round. The generator is keyed directly,
    because under XLA `stateless_normal` keeps only 32 bits of each seed.
    """
    # Each number has a counter of its own: the step in the high half, and its position in the low.
    key, counter = tf.unstack(tf.bitcast(tf.stack([seed[0], secret + seed[1] * 2**32]), tf.uint64))
    noise = []
    for shape in shapes:
        bits = tf.raw_ops.StatelessRandomUniformFullIntV2(
            shape=[shape.num_elements()], key=[key], counter=[counter], alg=_THREEFRY, dtype=tf.uint64
        )
        noise.append(tf.reshape(normal(bits), shape))
        counter += shape.num_elements()
    return noise


def normal(bits: tf.Tensor) -> tf.Tensor:
    """A standard normal for each random uint64, reaching 6.7 deviations."""
    length, turn = (
        (tf.cast(tf.cast(half, tf.uint32), tf.float32) + 0.5) * 2.0**-32
        for half in (bits, tf.bitwise.right_shift(bits, 32))
    )
    angle = math.pi * (turn - 0.5)
    # XLA's own sine takes one number at a time, and would cost more than the training.
    return tf.sqrt(tf.abs(2 * tf.math.log(length))) * angle * tf.math.polyval(_SINE, angle * angle)

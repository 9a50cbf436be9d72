"""Max pooling as elementwise maxima, since TensorFlow's MaxPoolGrad has no vectorised CPU kernel."""

from collections.abc import Callable, Sequence

import tensorflow as tf


def pool(sizes: Sequence[int], inputs: tf.Tensor) -> tf.Tensor:
    shape = inputs.shape.as_list()
    if None in shape[1:]:
        return tf.nn.max_pool(inputs, sizes, sizes, "VALID")
    for axis, size in enumerate(sizes, 1):
        if spare := shape[axis] % size:
            inputs = tf.split(inputs, [shape[axis] - spare, spare], axis)[0]
        inner = tf.TensorShape(shape[axis + 1 :]).num_elements()
        shape[axis] //= size
        candidates = tf.unstack(tf.reshape(inputs, [-1, size, inner]), axis=1)
        inputs = tf.reshape(largest(candidates), [-1, *shape[1:]])
    return inputs


def largest(candidates: Sequence[tf.Tensor]) -> tf.Tensor:
    """The elementwise maximum. Of equal candidates the first gets the gradient, as in MaxPoolGrad."""
    if half := len(candidates) // 2:
        return _larger(largest(candidates[:half]), largest(candidates[half:]))
    return candidates[0]


@tf.custom_gradient
def _larger(first: tf.Tensor, second: tf.Tensor) -> tuple[tf.Tensor, Callable[..., tuple]]:
    def gradient(errors: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        to_second = tf.raw_ops.ReluGrad(gradients=errors, features=second - first)
        return errors - to_second, to_second

    return tf.maximum(first, second), gradient

"""A dense layer for XLA, which compiles a product into its loop only if neither factor is transposed."""

from collections.abc import Callable

import tensorflow as tf

_LANES = 16
_MANY_WEIGHTS = 4096  # past this, transposing a batch twice costs less than transposing the kernel


def product(inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Few units are padded to a whole vector, as they would be computed one at a time."""
    if (units := kernel.shape[1]) < _LANES:
        return _product(inputs, tf.pad(kernel, [[0, 0], [0, _LANES - units]]))[:, :units]
    return _product(inputs, kernel)


@tf.custom_gradient
def _product(inputs: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., tuple]]:
    def gradient(errors: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if kernel.shape.num_elements() > _MANY_WEIGHTS:
            return tf.transpose(kernel @ tf.transpose(errors)), tf.transpose(inputs) @ errors
        return errors @ tf.transpose(kernel), tf.transpose(inputs) @ errors

    return inputs @ kernel, gradient

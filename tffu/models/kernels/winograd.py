"""A wide one-dimensional convolution with fewer than half the multiplications.

Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", CVPR 2016. Tiles of the input and the
kernel are polynomials: evaluate both at eight points, multiply there, and interpolate.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tffu.models.kernels import indexing

_POINTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5])  # and infinity; more points would cost float32 accuracy
_TILE = len(_POINTS) + 1
_TAPS, _LEAST_CHANNELS, _LEAST_LENGTH = (3, 4, 5), 32, 24


def suits(layer: Any, shape: tf.TensorShape) -> bool:
    return (
        layer.strides == (1,)
        and layer.kernel_size[0] in _TAPS
        and min(shape[-1], layer.filters) >= _LEAST_CHANNELS
        and shape[1] >= _LEAST_LENGTH
    )


def convolve(layer: Any, inputs: tf.Tensor) -> tf.Tensor:
    (taps, channels, filters), length = layer.kernel.shape, inputs.shape[1]
    [(before, after)] = indexing.padding_of(layer, [length])
    outputs, step = before + length + after - taps + 1, _TILE - taps + 1
    tiles = -(-outputs // step)
    index = indexing.bordered(indexing.numbered(length), [(before, after + _TILE)])
    by_time = tf.reshape(tf.transpose(inputs, [1, 0, 2]), [length, -1])
    tiled = indexing.take(by_time, index[np.arange(_TILE)[:, None] + step * np.arange(tiles)])

    data = _mixed(np.linalg.inv(_evaluation(_TILE)).T, tiled, [_TILE, -1, channels])
    kernel = _mixed(_evaluation(taps), layer.kernel, [_TILE, channels, filters])
    result = _mixed(_evaluation(step).T, data @ kernel, [step, tiles, -1, filters])
    result = tf.reshape(tf.transpose(result, [2, 1, 0, 3]), [-1, tiles * step, filters])
    spare = tiles * step - outputs
    return tf.split(result, [outputs, spare], axis=1)[0] if spare else result


def _evaluation(coefficients: int) -> np.ndarray:
    return np.vstack([np.vander(_POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


def _mixed(matrix: np.ndarray, values: tf.Tensor, shape: list[int]) -> tf.Tensor:
    """`matrix` times the leading axis of `values`."""
    matrix = matrix.astype(np.float32)

    @tf.custom_gradient
    def product(rows: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        return tf.matmul(matrix, rows), lambda errors: tf.matmul(matrix.T, errors)

    return tf.reshape(product(tf.reshape(values, [matrix.shape[1], -1])), shape)

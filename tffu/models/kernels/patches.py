"""A convolution of few channels, and the max pooling after it, as matrix products over copied patches.

oneDNN's convolutions fill their vector lanes with channels. Here the batch fills them. A patch covers a
whole pooling window, and meets one shifted copy of the kernel for each place in that window.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tffu.models.kernels import indexing, pooling

_MOST_CHANNELS, _FEW_FILTERS = 8, 16
_MOST_VALUES = 2**15  # in one row's patches; more would crowd the cache


def suits(layer: Any, pool: Sequence[int], shape: tf.TensorShape) -> bool:
    steps = math.prod(layer.strides) * math.prod(pool)
    return (
        shape[-1] <= _MOST_CHANNELS
        and (layer.filters <= _FEW_FILTERS or steps > 1 or layer.rank == 1)
        and shape[1:].num_elements() * math.prod(_extent(layer, pool)) <= _MOST_VALUES * steps
    )


def convolve_and_pool(layer: Any, pool: Sequence[int], inputs: tf.Tensor) -> tf.Tensor:
    """The layer's output after pooling. Its activation must commute with a maximum."""
    *sizes, channels = inputs.shape[1:]
    axes = list(range(1, layer.rank + 1))
    index = indexing.bordered(indexing.numbered(channels, *sizes), indexing.padding_of(layer, sizes))
    windows = np.lib.stride_tricks.sliding_window_view(index, [1, *_extent(layer, pool)])
    windows = windows[(slice(None), *(slice(None, None, step) for step in np.multiply(layer.strides, pool)))]
    places = windows.shape[1 : layer.rank + 1]
    windows = np.moveaxis(windows, axes, range(-layer.rank, 0)).reshape(-1, math.prod(places))

    batch_last = [layer.rank + 1, *axes, 0]  # its own inverse, so it cancels between two such layers
    rows = tf.reshape(tf.transpose(inputs, batch_last), [channels * math.prod(sizes), -1])
    patches = tf.reshape(indexing.take(rows, windows), [len(windows), -1])
    kernel, shifts = tf.reshape(layer.kernel, [-1, layer.filters]), _shifts(layer, pool)
    bias = layer.bias if layer.use_bias else tf.zeros(layer.filters)

    if layer.filters <= _FEW_FILTERS:  # only all the shifts together fill the lanes
        kernels = tf.reshape(indexing.take(kernel, shifts.T), [len(windows), -1])
        products = tf.split(tf.matmul(kernels, patches, transpose_a=True), len(shifts))
        outputs = layer.activation(pooling.largest(products) + tf.reshape(bias, [-1, 1]))
        return tf.transpose(tf.reshape(outputs, [layer.filters, *places, -1]), batch_last)
    products = [tf.matmul(patches, indexing.take(kernel, own), transpose_a=True) for own in shifts]
    outputs = layer.activation(tf.nn.bias_add(pooling.largest(products), bias))
    outputs = tf.transpose(tf.reshape(outputs, [math.prod(places), -1, layer.filters]), [1, 0, 2])
    return outputs if layer.rank == 1 else tf.reshape(outputs, [-1, *places, layer.filters])


def _extent(layer: Any, pool: Sequence[int]) -> list[int]:
    return [taps + (size - 1) * stride for taps, size, stride in zip(layer.kernel_size, pool, layer.strides)]


def _shifts(layer: Any, pool: Sequence[int]) -> np.ndarray:
    """[places in a pooling window, values in a patch]: the kernel's row that each value meets."""
    index = np.moveaxis(indexing.numbered(*layer.kernel.shape[:-1]), -1, 0)
    spare = np.subtract(_extent(layer, pool), layer.kernel_size)
    starts = [np.multiply(place, layer.strides) for place in np.ndindex(*pool)]
    return np.stack([indexing.bordered(index, [*zip(start, spare - start)]).ravel() for start in starts])

"""Copying a convolution's windows out by index tables, which are built while tracing. -1 stands for zero."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf


def numbered(*shape: int) -> np.ndarray:
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)


def bordered(index: np.ndarray, padding: Sequence[tuple[int, int]]) -> np.ndarray:
    """`index` with zeros around its last axes."""
    return np.pad(index, [(0, 0)] * (index.ndim - len(padding)) + [*padding], constant_values=-1)


def padding_of(layer: tf.keras.layers.Layer, sizes: Sequence[int]) -> list[tuple[int, int]]:
    """The zeros that a convolution puts before and after each axis."""
    totals = [
        max(taps - (size % stride or stride), 0) if layer.padding == "same" else 0
        for size, taps, stride in zip(sizes, layer.kernel_size, layer.strides)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def take(rows: tf.Tensor, index: np.ndarray) -> tf.Tensor:
    """`tf.gather`, with a dense gradient from one fused kernel."""
    index, count = index.ravel(), rows.shape[0]
    copies = np.argsort(index, kind="stable")[np.sum(index < 0) :].astype(np.int32)

    @tf.custom_gradient
    def taken(rows: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        if len(copies) < len(index):
            rows = tf.concat([rows, tf.zeros_like(rows[:1])], axis=0)
        return (
            tf.gather(rows, index % rows.shape[0]),
            lambda errors: tf.sparse.segment_sum(errors, copies, index[copies], num_segments=count),
        )

    return taken(rows)

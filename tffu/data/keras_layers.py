"""An encoder as stock Keras layers, for exports that load without tffu."""

import re
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tffu.data.encoder import Column, Encoder

layers = tf.keras.layers


def preprocessing(encoder: Encoder) -> tf.keras.Model:
    if encoder.kind != "table":
        rows = tf.keras.Input(encoder.shape, name="rows")
        return tf.keras.Model(rows, _scaled(rows, encoder.columns), name="preprocessing")
    inputs: dict[str, tf.Tensor] = {}
    for at, column in enumerate(encoder.columns):
        name = column.name if re.fullmatch(r"[A-Za-z][\w.-]*", column.name, re.ASCII) else f"column_{at}"
        inputs[column.name] = tf.keras.Input((1,), dtype="string" if column.is_text else "float32", name=name)
    parts = [_encoded(inputs[column.name], column) for column in encoder.columns]
    return tf.keras.Model(
        inputs, layers.Concatenate()(parts) if parts[1:] else parts[0], name="preprocessing"
    )


def _encoded(cells: tf.Tensor, column: Column) -> tf.Tensor:
    if column.categories is not None:
        codes = layers.StringLookup(vocabulary=list(column.categories))(cells)
        if column.ordinal:
            return _scaled(_affine(codes, 1.0, -1.0), [column])
        one_hot = layers.CategoryEncoding(column.width + 1, output_mode="one_hot")(codes)
        known = layers.Cropping1D((1, 0))(layers.Reshape((column.width + 1, 1))(one_hot))  # 0 is "unseen"
        return layers.Flatten()(known)
    if column.buckets is not None:
        codes = layers.Hashing(column.buckets)(cells)
    elif column.bins is not None:
        codes = layers.Discretization(list(column.bins))(cells)
    else:
        return _scaled(cells, [column])
    return layers.CategoryEncoding(column.width, output_mode="one_hot")(codes)


def _scaled(cells: tf.Tensor, columns: Sequence[Column]) -> tf.Tensor:
    center, scale = np.array([(column.center, column.scale) for column in columns]).T
    if any(column.bounds for column in columns):
        low, high = np.array([column.bounds or (-1e4, 1e4) for column in columns]).T
        unit = _affine(_affine(cells, 1.0, -low), 1 / (high - low), 0.0)
        return _affine(layers.ReLU(max_value=1.0)(unit), (high - low) / scale, (low - center) / scale)
    return _affine(_affine(cells, 1.0, -center), 1 / scale, 0.0)


def _affine(cells: tf.Tensor, scale: np.ndarray | float, offset: np.ndarray | float) -> tf.Tensor:
    return layers.Rescaling(np.squeeze(scale).tolist(), np.squeeze(offset).tolist())(cells)

"""An encoder as stock Keras layers, for exports that load without tffu.

A missing number is given as NaN and missing text as "", and both encode as in `Encoder.transform`.
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import tensorflow as tf

from tffu.data.encoder import Column, Encoder

layers = tf.keras.layers
BEYOND = 3e38  # only NaN and infinity fall in the bin above this


def preprocessing(encoder: Encoder) -> tf.keras.Model:
    if encoder.kind != "table":
        rows = tf.keras.Input(encoder.shape, name="rows")
        return tf.keras.Model(rows, _scaled(rows, encoder.columns), name="preprocessing")
    inputs: dict[str, tf.Tensor] = {}
    for at, column in enumerate(encoder.columns):
        name = column.name if re.fullmatch(r"[A-Za-z][\w.-]*", column.name, re.ASCII) else f"column_{at}"
        inputs[column.name] = tf.keras.Input((1,), dtype="string" if column.is_text else "float32", name=name)
    parts = [_encoded(inputs[column.name], column) for column in encoder.columns]
    joined = layers.Concatenate()(parts) if parts[1:] else parts[0]
    return tf.keras.Model(inputs, _nan_to_zero(joined), name="preprocessing")


def _encoded(cells: tf.Tensor, column: Column) -> tf.Tensor:
    if column.buckets is not None:
        return layers.CategoryEncoding(column.width, output_mode="one_hot")(
            layers.Hashing(column.buckets)(cells)
        )
    if column.bins is not None:
        return _looked_up(
            layers.Discretization([*column.bins, BEYOND])(cells), np.eye(column.width + 1)[:, :-1]
        )
    if column.categories is None:
        return _scaled(cells, [column])
    vocabulary = list(dict.fromkeys([*column.categories, ""]))
    unseen = "\N{REPLACEMENT CHARACTER} unseen"  # StringLookup gives index 0 to whatever it lacks
    table = Encoder("table", (), (column,)).transform(pd.DataFrame({column.name: [unseen, *vocabulary]}))
    return _looked_up(layers.StringLookup(vocabulary=vocabulary)(cells), table)


def _looked_up(codes: tf.Tensor, table: np.ndarray) -> tf.Tensor:
    embedding = layers.Embedding(*table.shape, embeddings_initializer="zeros", trainable=False)
    rows = embedding(codes)
    embedding.set_weights([table])
    return layers.Flatten()(rows)


def _nan_to_zero(rows: tf.Tensor) -> tf.Tensor:
    """No stock layer selects between values, except a recurrent one at a masked step: it outputs zero."""
    steps = layers.Reshape((-1, 1))(rows)
    known = layers.Masking()(_affine(layers.Discretization([BEYOND])(steps), -1.0, 1.0))
    identity = layers.SimpleRNN(
        1,
        activation=None,
        use_bias=False,
        kernel_initializer="ones",
        recurrent_initializer="zeros",
        return_sequences=True,
        zero_output_for_mask=True,
        trainable=False,
    )
    return layers.Reshape(rows.shape[1:])(identity(layers.Multiply()([steps, known])))


def _scaled(cells: tf.Tensor, columns: Sequence[Column]) -> tf.Tensor:
    center, scale = np.array([(column.center, column.scale) for column in columns]).T
    if any(column.bounds for column in columns):
        low, high = np.array([column.bounds or (-1e4, 1e4) for column in columns]).T
        unit = _affine(_affine(cells, 1.0, -low), 1 / (high - low), 0.0)
        return _affine(layers.ReLU(max_value=1.0)(unit), (high - low) / scale, (low - center) / scale)
    return _affine(_affine(cells, 1.0, -center), 1 / scale, 0.0)


def _affine(cells: tf.Tensor, scale: np.ndarray | float, offset: np.ndarray | float) -> tf.Tensor:
    return layers.Rescaling(np.squeeze(scale).tolist(), np.squeeze(offset).tolist())(cells)

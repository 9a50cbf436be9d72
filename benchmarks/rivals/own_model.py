"""Users' own Keras models, which tffu gets as `own_model:function`."""

import tensorflow as tf
from keras import layers


def wide_cnn(shape: tuple[int, ...], classes: int) -> tf.keras.Model:
    """Two convolutions, dropout and a flattened head, as in many tutorials on activity recognition."""
    body = [layers.Conv1D(64, 3, activation="relu") for _ in range(2)]
    head = [layers.Dropout(0.5), layers.MaxPool1D(), layers.Flatten(), layers.Dense(100, "relu")]
    return tf.keras.Sequential([layers.Input(shape), *body, *head, layers.Dense(classes)])


def conv_lstm(shape: tuple[int, ...], classes: int) -> tf.keras.Model:
    """A convolution under an LSTM, as is common in activity recognition, and unlike every built-in model."""
    hidden = [layers.Conv1D(32, 5, strides=4, activation="relu"), layers.LSTM(64)]
    return tf.keras.Sequential([layers.Input(shape), *hidden, layers.Dense(classes)])


def residual_mlp(shape: tuple[int, ...], classes: int) -> tf.keras.Model:
    """A residual network for tables, after Gorishniy et al., 2021, with layer normalisation."""
    inputs = layers.Input(shape)
    stream = layers.Dense(128)(inputs)
    for _ in range(2):
        hidden = layers.Dense(128, "gelu")(layers.LayerNormalization()(stream))
        stream = layers.Add()([stream, layers.Dense(128)(layers.Dropout(0.1)(hidden))])
    return tf.keras.Model(inputs, layers.Dense(classes)(layers.LayerNormalization()(stream)))

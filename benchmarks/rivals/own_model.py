"""A user's own Keras model, which tffu gets as `own_model:conv_lstm`."""

import tensorflow as tf
from keras import layers


def conv_lstm(shape: tuple[int, ...], classes: int) -> tf.keras.Model:
    """A convolution under an LSTM, as is common in activity recognition, and unlike every built-in model."""
    hidden = [layers.Conv1D(32, 5, strides=4, activation="relu"), layers.LSTM(64)]
    return tf.keras.Sequential([layers.Input(shape), *hidden, layers.Dense(classes)])

"""The built-in Keras models. Each takes the shape of one row and the number of classes, and gives logits."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf
from keras import layers

from tffu.errors import InputError
from tffu.models import exact

Shape = tuple[int, ...]
Builder = Callable[[Shape, int], tf.keras.Model]


def logistic(shape: Shape, classes: int) -> tf.keras.Model:
    return tf.keras.Sequential([layers.Input(shape), layers.Flatten(), layers.Dense(classes)])


def mlp(shape: Shape, classes: int) -> tf.keras.Model:
    hidden = [layers.Dense(64, "relu"), layers.Dense(32, "relu")]
    return tf.keras.Sequential([layers.Input(shape), layers.Flatten(), *hidden, layers.Dense(classes)])


def har_cnn(shape: Shape, classes: int) -> tf.keras.Model:
    if len(shape) != 2 or shape[0] < 14:
        raise InputError(
            f"har-cnn needs windows of 14 samples or more by channels, not rows of shape {shape}."
        )
    return tf.keras.Sequential(
        [
            layers.Input(shape),
            layers.Conv1D(32, 5, activation="relu"),
            layers.MaxPool1D(),
            layers.Conv1D(64, 5, activation="relu"),
            layers.GlobalAveragePooling1D(),
            layers.Dense(128, "relu"),
            layers.Dense(classes),
        ]
    )


def lenet5(shape: Shape, classes: int) -> tf.keras.Model:
    """LeCun et al., "Gradient-based learning applied to document recognition", 1998, with ReLU."""
    if len(shape) != 3 or min(shape[:2]) < 12:
        raise InputError(f"lenet5 needs images of at least 12 x 12 by channels, not rows of shape {shape}.")
    return tf.keras.Sequential(
        [
            layers.Input(shape),
            layers.Conv2D(6, 5, padding="same", activation="relu"),
            layers.MaxPool2D(),
            layers.Conv2D(16, 5, activation="relu"),
            layers.MaxPool2D(),
            layers.Flatten(),
            layers.Dense(120, "relu"),
            layers.Dense(84, "relu"),
            layers.Dense(classes),
        ]
    )


class Preset(NamedTuple):
    """The training options that a model takes where the user gives none."""

    rounds: int
    learning_rate: float
    server_optimizer: str
    # Small clients get more rounds, until the average one has taken this many steps.
    steps: int = 0


BUILDERS: dict[str, Builder] = {
    "logistic": logistic,
    "mlp": mlp,
    "har-cnn": har_cnn,
    "lenet5": lenet5,
    exact.NAME: exact.build,
}
PRESETS = {
    exact.NAME: Preset(1, 1.0, "average"),  # solved, so only the round counts
    "logistic": Preset(30, 0.1, "average", steps=2000),
    "mlp": Preset(30, 0.05, "average", steps=2000),
    "har-cnn": Preset(150, 0.15, "adam"),
    "lenet5": Preset(20, 0.15, "average", steps=600),
}
OWN_MODEL = Preset(30, 0.05, "average", steps=600)
VERTICAL = {
    "split": Preset(16, 0.02, "average", steps=6000),
    "average": Preset(10, 0.05, "average", steps=3000),
}
MAX_DEFAULT_ROUNDS = 400
BY_ROW_RANK = {1: "mlp", 2: "har-cnn", 3: "lenet5"}

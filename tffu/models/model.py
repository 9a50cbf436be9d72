"""A trained classifier: its preprocessing, architecture and weights."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tffu.data import Encoder, Federation, Role
from tffu.models import metrics
from tffu.models.blueprint import Blueprint
from tffu.models.network import Network, Weights


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    blueprint: Blueprint
    encoder: Encoder
    weights: Weights
    # What the weights were solved from, for a model that is forgotten by subtraction.
    sums: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Model {self.blueprint.name!r}: {self.encoder.shape} to {len(self.classes)} classes>"

    @property
    def classes(self) -> tuple[str, ...]:
        return self.encoder.classes

    @property
    def network(self) -> Network:
        return self.blueprint.network(self.encoder.shape, len(self.classes))

    def with_weights(self, weights: Sequence[Any]) -> "Model":
        return dataclasses.replace(
            self, weights=tuple(w if isinstance(w, tf.Tensor) else tf.convert_to_tensor(w) for w in weights)
        )

    def logits(self, x: np.ndarray) -> np.ndarray:
        """Of encoded rows."""
        return self.network.predict(self.weights, x)

    def probabilities(self, x: np.ndarray) -> np.ndarray:
        """Of encoded rows, in float64 so that confident rows stay distinct."""
        logits = self.logits(x).astype(np.float64)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def on(self, federation: Federation, rows: np.ndarray) -> np.ndarray:
        """Probabilities of a federation's rows, in the order of the federation's classes.

        This model's own encoder is used, so models with different preprocessing can be compared.
        """
        if self.encoder == federation.encoder:
            return self.probabilities(federation.x[rows])
        features = federation.dataset.features
        features = features.iloc[rows] if isinstance(features, pd.DataFrame) else features[rows]
        own = self.probabilities(self.encoder.transform(features))
        places = self.encoder.class_indices(federation.classes)
        return np.where(places >= 0, own[:, places], 0.0)

    def scores(self, federation: Federation, rows: np.ndarray) -> dict[str, float | None]:
        return metrics.scores(self.on(federation, rows), federation.y[rows])

    def accuracy(self, federation: Federation, rows: np.ndarray) -> float | None:
        return metrics.accuracy(self.on(federation, rows), federation.y[rows])

    def by_client(self, federation: Federation, role: Role = Role.TEST) -> pd.DataFrame:
        """Each client's accuracy, macro F1, AUC and loss on its own rows of one role."""
        rows = federation.rows(role)
        probabilities, y = self.on(federation, rows), federation.y[rows]
        groups = pd.Series(rows).groupby(federation.client[rows]).indices
        return pd.DataFrame(
            {"client": federation.clients[at], "rows": len(own), **metrics.scores(probabilities[own], y[own])}
            for at, own in groups.items()
        )

    def to_keras(self) -> tf.keras.Model:
        """A Keras model from raw rows to probabilities, in the order of `classes`."""
        preprocessing, network = self.encoder.keras_preprocessing(), self.network
        logits = network.logits_of(network.with_weights(self.weights), preprocessing.output, training=False)
        return tf.keras.Model(preprocessing.input, tf.keras.layers.Softmax(name="probabilities")(logits))

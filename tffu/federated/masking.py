"""Vertical FedAvg's rule: a party trains the shared model on its own columns, with zeros for the others'.

Zero is an encoded number's mean, and no category.
"""

import numpy as np
import tensorflow as tf

from tffu.federated import rules
from tffu.federated.rules import Batch, Rule, Step
from tffu.models.network import Network, Weights


def sources(own: np.ndarray, width: int) -> np.ndarray:
    """For each position of a whole row, its place among the party's `own` counted from 1, or 0."""
    places = np.zeros(width, np.int32)
    places[own] = np.arange(1, len(own) + 1)
    return places


def masked(rule: Rule) -> Rule:
    """`rule` for a table whose x holds one party's columns, placed by `sources` in the hyperparameters."""

    def widened(network: Network, weights: Weights, batch: Batch) -> Step:
        x = tf.gather(tf.pad(batch.rows["x"], [[0, 0], [1, 0]]), batch.hyper["sources"], axis=1)
        return rule(network, weights, batch._replace(rows={**batch.rows, "x": x}))

    return widened


cross_entropy, proximal = masked(rules.cross_entropy), masked(rules.proximal)

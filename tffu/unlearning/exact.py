"""Forgetting by subtraction, for the exact model: the result is the one that retraining would give."""

import numpy as np
import tensorflow as tf

from tffu.data import Federation
from tffu.engines.horizontal import tensor_of
from tffu.engines.summing import solved
from tffu.federated import ridge
from tffu.models.model import Model
from tffu.threads import side_by_side
from tffu.unlearning.protocol import Task, Unlearned
from tffu.unlearning.retrain import retrain

_ROWS_PER_THREAD = 512


def exact(task: Task) -> Unlearned:
    """Those who forget send their rows' share. Where that cannot be had, everyone else sums again."""
    if task.model.sums["gram"][0, 0] != len(task.before.rows()):  # rows were erased, or left in by `none`
        return retrain(task)
    return Unlearned(subtract(task.model, task.before, task.rows), len(task.by_client()), exact=True)


def subtract(model: Model, federation: Federation, rows: np.ndarray) -> Model:
    """The model without these training rows, and without any class of which they were the last."""
    x, y, classes = tensor_of(federation.x), tensor_of(federation.y), len(model.classes)
    shares = side_by_side(
        lambda own: ridge.share(model.weights[:-2], x, y, tf.constant(own), classes),
        np.array_split(rows, min(8, 1 + len(rows) // _ROWS_PER_THREAD)),
    )
    gram, moments = (
        model.sums[name] - tf.add_n(parts).numpy() for name, parts in zip(ridge.Share._fields, zip(*shares))
    )
    encoder = federation.without(rows).refit().encoder
    moments = moments[:, model.encoder.class_indices(encoder.classes)]
    return solved(model.blueprint, encoder, {"gram": gram, "moments": moments})

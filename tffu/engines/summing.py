"""Training the exact model: one federated sum, on either engine."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tffu.data import Encoder, Federation
from tffu.engines import scheduler
from tffu.engines.horizontal import rows_by_client, tensor_of
from tffu.engines.scheduler import Cohort
from tffu.engines.settings import engine_of
from tffu.errors import InputError
from tffu.federated import ridge
from tffu.models import exact
from tffu.models.blueprint import Blueprint
from tffu.models.model import Model
from tffu.options.training import Training

# (kernels, the table, each client's first and last place in the table's list of rows) -> the total
Summation = Callable[[Sequence[tf.Tensor], Sequence[tf.Tensor], Cohort], ridge.Share]


def fit_exact(settings: Training, federation: Federation) -> tuple[Model, dict[str, Any]]:
    """The model of the federation's training rows, and the record of its one round."""
    began, encoder = time.perf_counter(), federation.encoder
    held = list(rows_by_client(federation).values())
    sizes = np.array([len(rows) for rows in held])
    spans = np.int32(np.column_stack([np.cumsum(sizes) - sizes, np.cumsum(sizes)]))
    kernels = exact.kernels_for(encoder)
    table = (tensor_of(federation.x), tensor_of(federation.y), tf.constant(np.concatenate(held), tf.int32))
    shapes = tuple(tuple(kernel.shape) for kernel in kernels)
    summation = _summation(engine_of(settings), shapes, encoder.shape, len(encoder.classes))
    total = summation(kernels, table, Cohort(spans, sizes))
    model = solved(settings.model, encoder, dict(zip(ridge.Share._fields, map(np.asarray, total))))
    size = sum(part.nbytes for part in model.sums.values()) + sum(w.numpy().nbytes for w in model.weights)
    record = {"train_loss": None, "clients": len(held), "bytes": size * len(held)}
    return model, {**record, "seconds": time.perf_counter() - began}


def solved(blueprint: Blueprint, encoder: Encoder, sums: ridge.Sums) -> Model:
    if not ridge.is_exact(sums):
        raise InputError("The rows are too many, or hold infinite values, for --model exact to sum exactly.")
    head = (tf.constant(part, tf.float32) for part in ridge.solve(sums, len(encoder.shape)))
    return Model(blueprint, encoder, (*exact.kernels_for(encoder), *head), sums)


@functools.lru_cache(16)
def _summation(engine: str, kernels: tuple[exact.Shape, ...], row: exact.Shape, classes: int) -> Summation:
    indices = tf.TensorSpec([None], tf.int32)
    table = (tf.TensorSpec([None, *row]), indices, indices)
    specs = (tuple(map(tf.TensorSpec, kernels)), table, tf.TensorSpec([2], tf.int32))

    def client_share(
        kernels: Sequence[tf.Tensor], table: Sequence[tf.Tensor], span: tf.Tensor
    ) -> ridge.Share:
        x, y, rows = table
        return ridge.share(kernels, x, y, rows[span[0] : span[1]], classes)

    if engine == "tff":
        from tffu.engines.tff_sum import federated_sum_of

        return federated_sum_of(client_share, specs)
    summed = scheduler.Summed(lambda value: client_share(*value), tf.nest.flatten(specs))
    return lambda kernels, table, cohort: summed((kernels, table, cohort.spread()), cohort)

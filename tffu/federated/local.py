"""The one local-training loop. FedAvg, unlearning, DP-SGD and shadow models differ only in their rule."""

import collections
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tffu.federated import client_optimizers
from tffu.federated.rules import Batch, Rule
from tffu.models import xla
from tffu.models.network import Network, Weights

Table = Mapping[str, tf.Tensor]


class Work(NamedTuple):
    """What the clients of a round draw on. Each reads only the rows that its own batches name."""

    table: Table  # row-aligned columns: x, y and whatever else the rule reads
    batches: tf.Tensor  # [steps, batch size] row indices, padded with -1
    hyper: Table  # learning_rate and the rule's own; tensors, so that new values compile nothing


class Share(NamedTuple):
    """One client's part of the work."""

    first: tf.Tensor
    steps: tf.Tensor
    seed: tf.Tensor


def open_rows(array: Any) -> tf.TensorSpec:
    return tf.TensorSpec([None, *array.shape[1:]], array.dtype)


class WorkType(NamedTuple):
    """The type of some `Work`, hashable, with the numbers of rows and steps left open."""

    table: tuple[tuple[str, tf.TensorSpec], ...]
    batches: tf.TensorSpec
    hyper: tuple[tuple[str, tf.TensorSpec], ...]
    apart: bool = False  # whether each client holds its own `Work`

    @classmethod
    def of(cls, work: Work) -> "WorkType":
        table = tuple((name, open_rows(work.table[name])) for name in sorted(work.table))
        hyper = tuple(
            (name, tf.TensorSpec(value.shape, value.dtype)) for name, value in sorted(work.hyper.items())
        )
        return cls(table, open_rows(work.batches), hyper)

    def of_any_width(self) -> "WorkType":
        """For clients that each hold their own columns of x."""
        table = tuple(
            (name, tf.TensorSpec([None, None]) if name == "x" else spec) for name, spec in self.table
        )
        return self._replace(table=table, apart=True)

    def specs(self) -> Work:
        return Work(collections.OrderedDict(self.table), self.batches, collections.OrderedDict(self.hyper))


SHARE_SPEC = Share(tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.int64))
Loop = Callable[[Weights, Work, Share], tuple[Weights, tf.Tensor]]


@functools.lru_cache(128)
def local_loop(network: Network, rule: Rule, optimizer: str = "sgd") -> Loop:
    """A compiled `(weights, work, share) -> (weights, mean loss of a row)`."""
    client_optimizer = client_optimizers.build(optimizer, network)

    def train(anchor: Weights, work: Work, share: Share) -> tuple[Weights, tf.Tensor]:
        def step(number: tf.Tensor, weights: Weights, state: Any, loss: tf.Tensor, seen: tf.Tensor) -> Any:
            indices = tf.gather(work.batches, number)
            if not network.xla:  # padding would reach BatchNormalization, and cost time
                indices = tf.gather(indices, tf.where(indices >= 0)[:, 0])
            mask = tf.cast(indices >= 0, tf.float32)
            indices = tf.maximum(indices, 0)
            rows = {name: tf.gather(column, indices) for name, column in work.table.items()}
            seed = tf.stack([share.seed, tf.cast(number - share.first, tf.int64)])
            result = rule(network, weights, Batch(rows, mask, number, seed, work.hyper, anchor))

            moved = list(result.weights)
            trainable: Sequence[tf.Tensor] = [moved[index] for index in network.trainable]
            state, trainable = client_optimizer.update(
                state, trainable, result.gradients, work.hyper["learning_rate"]
            )
            for index, weight in zip(network.trainable, trainable):
                moved[index] = tf.ensure_shape(weight, network.specs[index].shape)
            count = tf.reduce_sum(mask)
            if network.xla:
                loss += xla.zero_reading(weights)
            return number + 1, tuple(moved), state, loss + result.loss * count, seen + count

        end = share.first + share.steps
        start = (share.first, tuple(anchor), client_optimizer.initialize(), 0.0, 0.0)
        _, weights, _, loss, seen = tf.while_loop(
            lambda number, *_: number < end, step, start, parallel_iterations=1
        )
        return weights, loss / tf.maximum(seen, 1.0)

    return tf.function(train, jit_compile=network.xla, autograph=False)


def as_tensors(values: Mapping[str, Any]) -> dict[str, tf.Tensor]:
    """Columns or hyperparameters as tensors, floats as float32, in the order of their names."""

    def convert(value: Any) -> tf.Tensor:
        floating = not tf.is_tensor(value) and np.asarray(value).dtype.kind == "f"
        return tf.convert_to_tensor(np.asarray(value, np.float32) if floating else value)

    return collections.OrderedDict((name, convert(values[name])) for name in sorted(values))


@functools.lru_cache(256)
def _traced(loop: Any, specs: tuple[tf.TensorSpec, ...], work_type: WorkType) -> Loop:
    return loop.get_concrete_function(specs, work_type.specs(), SHARE_SPEC)


def train_locally(
    network: Network,
    rule: Rule,
    weights: Weights,
    table: Mapping[str, Any],
    batches: np.ndarray,
    hyper: Mapping[str, Any],
    *,
    seed: int = 0,
    optimizer: str = "sgd",
) -> tuple[Weights, float]:
    """One client's training: a step for each row of `batches`, up to the last that is not all padding."""
    work = Work(as_tensors(table), tf.constant(batches, tf.int32), as_tensors(hyper))
    steps = len(np.trim_zeros((batches >= 0).any(axis=1), "b"))
    loop = _traced(local_loop(network, rule, optimizer), network.specs, WorkType.of(work))
    weights, loss = loop(
        tuple(weights), work, Share(tf.constant(0), tf.constant(steps), tf.constant(seed, tf.int64))
    )
    return weights, float(loss)

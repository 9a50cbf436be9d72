"""Running one function for many clients. Both engines schedule through here.

A value at the clients is a nest in which any part may be `PerClient`; the other parts are the same
for everyone. So broadcasting and zipping cost nothing.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tffu.federated.batches import padded
from tffu.models.stateless import call_flat
from tffu.threads import side_by_side

# Fixed, not the number of cores, so that sums round alike on every machine.
BLOCKS = 16


@dataclasses.dataclass(frozen=True, eq=False)
class PerClient:
    """A value for each client: a list, or an array whose first axis is the client."""

    values: Any


class Blocks(NamedTuple):
    """An order of the clients, and spans of it with similar costs, the dearest first."""

    order: Any  # padded, so that XLA meets few shapes
    spans: Any  # [BLOCKS, 2]; with few clients, the last are empty


@dataclasses.dataclass(frozen=True, eq=False)
class Cohort:
    """Clients' values as a nest of arrays whose first axis is the client, to be run in blocks."""

    values: Any
    steps: np.ndarray  # each client's cost
    xla: bool = False  # whether XLA can compile what is mapped over them
    blocks: Blocks | None = None  # in a graph, where they are tensors, as the values are

    def __len__(self) -> int:
        return len(self.steps)

    def spread(self) -> Any:
        return tf.nest.map_structure(PerClient, self.values)


def member(value: Any, client: int) -> Any:
    """One client's view of a value at the clients."""

    def pick(leaf: Any) -> Any:
        if not isinstance(leaf, PerClient):
            return leaf
        own = leaf.values[client]
        return tf.constant(own) if isinstance(own, np.ndarray | np.generic) else own

    return tf.nest.map_structure(pick, value)


def is_stacked(value: Any) -> bool:
    """Whether all that differs between the clients is held in arrays, as `Summed` needs."""
    varying = [leaf.values for leaf in tf.nest.flatten(value) if isinstance(leaf, PerClient)]
    return all(isinstance(values, np.ndarray | tf.Tensor) for values in varying)


def map_clients(function: Callable[[Any], Any], value: Any, count: int) -> list[Any]:
    return side_by_side(lambda client: function(member(value, client)), range(count))


def add(values: Sequence[Any]) -> Any:
    return tf.nest.map_structure(lambda *parts: tf.add_n(parts), *values)


def blocks_of(cohort: Cohort) -> Blocks:
    by_cost = np.argsort(-cohort.steps, kind="stable")
    # Dealt forth and back, which evens the blocks out.
    turn, seat = np.divmod(np.arange(len(cohort)), BLOCKS)
    block = np.where(turn % 2, BLOCKS - 1 - seat, seat)
    order, ends = np.zeros(padded(len(cohort)), np.int32), np.bincount(block, minlength=BLOCKS).cumsum()
    order[: len(cohort)] = by_cost[np.argsort(block, kind="stable")]
    return Blocks(order, np.array([[0, *ends[:-1]], ends], np.int32).T)


class Summed:
    """The sum of `function` over a cohort. Each block of clients is one call, looping inside the graph.

    `specs` are the flattened types of the function's argument.
    """

    def __init__(self, function: Callable[[Any], Any], specs: Sequence[tf.TensorSpec]) -> None:
        self._function, self._specs = function, specs
        self._compiled: dict[Any, tuple[Callable[..., Any], Any]] = {}

    def __call__(self, value: Any, cohort: Cohort) -> Any:
        if cohort.blocks:
            order, spans = cohort.blocks
        else:
            order, spans = blocks_of(cohort)
            spans = spans[: len(cohort)]  # outside a graph, an empty block would cost a call
        leaves = tf.nest.flatten(value)
        stacked = tuple(isinstance(leaf, PerClient) for leaf in leaves)
        tensors = [tf.gather(leaf.values, order) if own else leaf for leaf, own in zip(leaves, stacked)]
        key = (stacked, cohort.xla)
        if key not in self._compiled:
            self._compiled[key] = self._compile(value, stacked, cohort.xla)
        block, result = self._compiled[key]
        totals = side_by_side(lambda span: call_flat(block, [span, *tensors]), tf.unstack(spans))
        return tf.nest.pack_sequence_as(result, [tf.raw_ops.AddN(inputs=parts) for parts in zip(*totals)])

    def _compile(self, value: Any, stacked: tuple[bool, ...], xla: bool) -> Any:
        structure = tf.nest.map_structure(lambda _: None, value)
        specs = [
            tf.TensorSpec([None, *spec.shape], spec.dtype) if each else spec
            for spec, each in zip(self._specs, stacked)
        ]

        @functools.partial(tf.function, autograph=False)
        def one(client: tf.Tensor, *flat: tf.Tensor) -> Any:
            own = [tf.gather(tensor, client) if each else tensor for tensor, each in zip(flat, stacked)]
            return self._function(tf.nest.pack_sequence_as(structure, own))

        traced = one.get_concrete_function(tf.TensorSpec([], tf.int32), *specs)
        result = traced.structured_outputs

        def block(span: tf.Tensor, *flat: tf.Tensor) -> list[tf.Tensor]:
            def step(client: tf.Tensor, total: list[tf.Tensor]) -> Any:
                parts = tf.nest.flatten(traced(client, *flat))
                return client + 1, [so_far + part for so_far, part in zip(total, parts)]

            end, zeros = span[1], [tf.zeros(part.shape, part.dtype) for part in tf.nest.flatten(result)]
            return tf.while_loop(
                lambda client, _: client < end, step, (span[0], zeros), parallel_iterations=1
            )[1]

        compiled = tf.function(block, jit_compile=xla, autograph=False)
        return compiled.get_concrete_function(tf.TensorSpec([2], tf.int32), *specs), result

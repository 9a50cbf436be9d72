"""TFF's federated and sequence operators. Each takes the clients and its argument."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tffu.engines import scheduler
from tffu.engines.scheduler import Cohort, PerClient


class Clients(NamedTuple):
    size: int
    cohort: Cohort | None = None

    def each(self, value: Any) -> list[Any]:
        return [scheduler.member(value, client) for client in range(self.size)]

    def map(self, function: Callable[[Any], Any], value: Any) -> PerClient:
        return PerClient(scheduler.map_clients(function, value, self.size))


def _reduce(clients: Clients, value: Any, operation: Callable[..., tf.Tensor]) -> Any:
    if not clients.size:
        raise ValueError("A federated aggregation needs at least one client.")
    return tf.nest.map_structure(lambda *parts: operation(tf.stack(parts), axis=0), *clients.each(value))


def _sum(clients: Clients, value: Any) -> Any:
    return scheduler.add(clients.each(value))


def _weighted_mean(clients: Clients, argument: Any) -> Any:
    weights = tf.stack(clients.each(argument[1]))

    def mean(stacked: tf.Tensor, axis: int) -> tf.Tensor:
        own = tf.cast(weights, stacked.dtype)
        return tf.tensordot(own, stacked, 1) / tf.reduce_sum(own)

    return _reduce(clients, argument[0], mean)


def _aggregate(clients: Clients, argument: Any) -> Any:
    value, zero, accumulate, _, report = argument
    return report(functools.reduce(lambda total, own: accumulate((total, own)), clients.each(value), zero))


def _for_each_part(parameter: Any, value: Any) -> Any:
    return parameter if tf.nest.is_nested(parameter) else tf.nest.map_structure(lambda _: parameter, value)


def _secure_sum(clients: Clients, value: Any, largest: Any) -> Any:
    """Simulated: the range of each input is checked as the protocol would, and the sum is a plain one."""
    for own in clients.each(value):
        for part, bound in zip(tf.nest.flatten(own), tf.nest.flatten(_for_each_part(largest, own))):
            if tf.reduce_any((part < 0) | (tf.cast(part, tf.int64) > tf.cast(bound, tf.int64))):
                raise ValueError(f"A client's input to a secure sum lies outside [0, {int(bound)}].")
    return _sum(clients, value)


def _secure_sum_bitwidth(clients: Clients, argument: Any) -> Any:
    largest = tf.nest.map_structure(lambda bits: tf.constant(2 ** int(bits) - 1, tf.int64), argument[1])
    return _secure_sum(clients, argument[0], largest)


def _select(clients: Clients, argument: Any) -> PerClient:
    keys, _, source, select = argument

    def selected(own: tf.Tensor) -> tf.data.Dataset:
        slices = [tf.data.Dataset.from_tensors(select((source, key))) for key in own]
        return functools.reduce(tf.data.Dataset.concatenate, slices)

    return clients.map(selected, keys)


def _same(clients: Clients, value: Any) -> Any:
    return value


def _as_tuples(element: Any) -> Any:
    if isinstance(element, dict):
        element = tuple(element.values())
    return tuple(map(_as_tuples, element)) if isinstance(element, tuple | list) else element


def _sequence_reduce(clients: Clients, argument: Any) -> Any:
    sequence, zero, operation = argument
    return functools.reduce(lambda total, element: operation((total, _as_tuples(element))), sequence, zero)


SUMS = ("federated_sum", "federated_secure_sum", "federated_secure_sum_bitwidth")
INTRINSICS: dict[str, Callable[[Clients, Any], Any]] = {
    "federated_broadcast": _same,
    "federated_value_at_clients": _same,
    "federated_value_at_server": _same,
    "federated_zip_at_clients": _same,
    "federated_zip_at_server": _same,
    "federated_apply": lambda clients, argument: argument[0](argument[1]),
    "federated_map_all_equal": lambda clients, argument: argument[0](argument[1]),
    "federated_map": lambda clients, argument: clients.map(*argument),
    "federated_eval_at_server": lambda clients, function: function(None),
    "federated_eval_at_clients": lambda clients, function: clients.map(function, None),
    "federated_sum": _sum,
    "federated_mean": lambda clients, value: _reduce(clients, value, tf.reduce_mean),
    "federated_min": lambda clients, value: _reduce(clients, value, tf.reduce_min),
    "federated_max": lambda clients, value: _reduce(clients, value, tf.reduce_max),
    "federated_weighted_mean": _weighted_mean,
    "federated_aggregate": _aggregate,
    "federated_secure_sum": lambda clients, argument: _secure_sum(clients, *argument),
    "federated_secure_sum_bitwidth": _secure_sum_bitwidth,
    "federated_select": _select,
    "federated_secure_select": _select,
    "sequence_map": lambda clients, argument: argument[1].map(
        lambda *element: argument[0](_as_tuples(element if len(element) > 1 else element[0]))
    ),
    "sequence_reduce": _sequence_reduce,
    "sequence_sum": lambda clients, sequence: scheduler.add([_as_tuples(element) for element in sequence]),
}

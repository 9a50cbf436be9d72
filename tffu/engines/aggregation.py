"""Any `tff.aggregators` factory as a way to average the clients' updates."""

import functools
from typing import Any

import numpy as np
import tensorflow_federated as tff

from tffu.engines.context import in_process
from tffu.errors import InputError
from tffu.federated import fedavg
from tffu.models.network import Network

_WEIGHTED, _UNWEIGHTED = (
    tff.aggregators.WeightedAggregationFactory,
    tff.aggregators.UnweightedAggregationFactory,
)
_PROBE_LENGTH, _CLIENTS = 64, 4
# Enough for a sum to stand out of noise of up to 16 times the clipping norm.
_CLIENTS_UNDER_NOISE = 256


def averaging(factory: Any, network: Network) -> tff.templates.AggregationProcess:
    """A process whose result is the mean update. What an unweighted factory sums is divided by the count."""
    if not isinstance(factory, _WEIGHTED | _UNWEIGHTED):
        raise InputError(f"The aggregator must be a tff.aggregators factory, not a {type(factory).__name__}.")
    return _averaging(factory, network)


@functools.lru_cache(16)
def _averaging(factory: Any, network: Network) -> tff.templates.AggregationProcess:
    if _sums(factory):
        if isinstance(factory, _WEIGHTED):
            raise InputError(
                "This weighted aggregator gives a sum, and the server needs a mean. "
                "Put the sum inside tff.aggregators.MeanFactory."
            )
        factory = tff.aggregators.UnweightedMeanFactory(factory)
    specs = [network.specs[index] for index in fedavg.shared_indices(network)]
    return _created(factory, tff.types.tensorflow_to_type(specs))


def flattened(computation: tff.Computation) -> tff.Computation:
    """The same computation with its inner calls inlined. Protobuf reads no more than 100 levels."""
    block = tff.framework.to_call_dominant(computation.to_building_block())
    return tff.framework.ConcreteComputation(
        computation_proto=block.proto,
        context_stack=tff.framework.get_context_stack(),
        annotated_type=computation.type_signature,
    )


def _created(factory: Any, value_type: tff.Type) -> tff.templates.AggregationProcess:
    return factory.create(value_type, *[tff.TensorType(np.float32)] * isinstance(factory, _WEIGHTED))


def _sums(factory: Any) -> bool:
    """A factory's class does not say whether it sums or averages, so it is tried on made-up updates."""
    if isinstance(factory, tff.aggregators.MeanFactory | tff.aggregators.UnweightedMeanFactory):
        return False
    process = _created(factory, tff.to_type([tff.TensorType(np.float32, [_PROBE_LENGTH])]))

    def response(size: float, clients: int) -> np.ndarray:
        update = [np.array([size] + [0] * (_PROBE_LENGTH - 1), np.float32)]
        weights = [[np.float32(1)] * clients] * process.is_weighted
        with in_process():
            return process.next(process.initialize(), [update] * clients, *weights).result[0]

    clients = _CLIENTS_UNDER_NOISE if response(0, _CLIENTS).std() > 1e-6 else _CLIENTS
    least = 16 * float(response(0, clients).std()) / clients
    # A small update escapes clipping, and a larger one rounding.
    sizes = {max(size, least) for size in (1e-4, 1e-1)}
    return any(response(size, clients)[0] > 0.75 * clients * size for size in sizes)

"""One federated sum as a TFF computation."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow_federated as tff

from tffu.engines.context import in_process


def sum_computation(client_share: Callable[..., Any], specs: Sequence[Any]) -> tff.Computation:
    """`client_share` takes what the server sends, the simulation's storage and a client's own value."""
    sent, stored, own = map(tff.types.tensorflow_to_type, specs)
    share = tff.tensorflow.computation(client_share, sent, stored, own)

    @tff.federated_computation(
        tff.FederatedType(sent, tff.SERVER), stored, tff.FederatedType(own, tff.CLIENTS)
    )
    def total(from_server: Any, storage: Any, clients: Any) -> Any:
        at_clients = (
            tff.federated_broadcast(from_server),
            tff.federated_value(storage, tff.CLIENTS),
            clients,
        )
        return tff.federated_sum(tff.federated_map(share, at_clients))

    return total


def federated_sum_of(client_share: Callable[..., Any], specs: Sequence[Any]) -> Callable[..., Any]:
    computation = sum_computation(client_share, specs)

    def run(*arguments: Any) -> Any:
        with in_process():
            return computation(*arguments)

    return run

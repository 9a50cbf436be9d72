"""A FedAvg round as a TFF iterative process."""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tffu.engines.aggregation import averaging, flattened
from tffu.engines.context import in_process
from tffu.engines.direct import CLIENT_SPEC, Outcome, Round, State
from tffu.federated import fedavg
from tffu.federated.fedavg import Client, FedAvg, Report, ServerState
from tffu.federated.local import Work, WorkType
from tffu.models.network import Network, Weights

_computation = tff.tensorflow.computation
_type_of = tff.types.tensorflow_to_type


def fedavg_process(
    algorithm: FedAvg,
    work_type: WorkType,
    aggregator: Any = None,
    keep_reports: bool = False,
    initial: Any = None,
) -> tff.templates.IterativeProcess:
    """`next(state, work, clients, server learning rate)` gives an `Outcome`.

    `work` is the simulation's storage, so it is unplaced, and a client's value names its own batches in it;
    unless its type is `apart`, when each client holds its own.
    """
    network = algorithm.network
    client_types = [_type_of(spec) for spec in (network.specs, work_type.specs(), CLIENT_SPEC)]
    aggregation = None if aggregator is None else averaging(aggregator, network)
    initial = initial or network.keras.get_weights()

    @_computation
    def first_server_state() -> ServerState:
        return algorithm.initialize(tuple(tf.constant(value) for value in initial))

    @tff.federated_computation
    def initialize() -> Any:
        server = tff.federated_eval(first_server_state, tff.SERVER)
        return tff.federated_zip(State(server, aggregation.initialize() if aggregation else _nothing()))

    def weighted_update(weights: Weights, work: Work, client: Client) -> Report:
        return fedavg.weighted(algorithm.client_update(weights, work, client))

    def in_the_clear(report: Report) -> Report:
        """With an aggregator, updates reach the server through it alone."""
        return fedavg.weighted(report if aggregation is None else report._replace(delta=()))

    def plain_sum(at_clients: Any) -> tuple[Any, Any]:
        if not keep_reports and aggregation is None:
            update = _computation(weighted_update, *client_types)
            return tff.federated_sum(tff.federated_map(update, at_clients)), ()
        reports = tff.federated_map(_computation(algorithm.client_update, *client_types), at_clients)
        return tff.federated_sum(tff.federated_map(_computation(in_the_clear), reports)), reports

    @_computation
    def finish(server: ServerState, total: Report, delta: Any, rate: tf.Tensor) -> Any:
        mean = fedavg.mean(total)
        return algorithm.server_update(server, mean.delta if aggregation is None else delta, rate), mean.loss

    @tff.federated_computation(
        initialize.type_signature.result,
        tff.FederatedType(client_types[1], tff.CLIENTS) if work_type.apart else client_types[1],
        tff.FederatedType(client_types[2], tff.CLIENTS),
        tff.FederatedType(np.float32, tff.SERVER),
    )
    def next_(state: Any, work: Any, clients: Any, rate: Any) -> Outcome:
        weights = tff.federated_broadcast(state.server.weights)
        work = work if work_type.apart else tff.federated_value(work, tff.CLIENTS)
        total, reports = plain_sum((weights, work, clients))
        aggregator_state = delta = state.aggregator
        if aggregation is not None:
            deltas = tff.federated_map(_computation(lambda report: list(report.delta)), reports)
            weight = (reports.weight,) if aggregation.is_weighted else ()
            aggregated = flattened(aggregation.next)(state.aggregator, deltas, *weight)
            aggregator_state, delta = aggregated.state, aggregated.result
        finished = tff.federated_map(finish, (state.server, total, delta, rate))
        state = tff.federated_zip(State(finished[0], aggregator_state))
        return Outcome(state, finished[1], reports if keep_reports else ())

    return tff.templates.IterativeProcess(initialize, next_)


def _nothing() -> Any:
    return tff.federated_value((), tff.SERVER)


def fedavg_round(algorithm: FedAvg, work_type: WorkType, keep_reports: bool, aggregator: Any = None) -> Round:
    process = fedavg_process(algorithm, work_type, aggregator, keep_reports)

    def next_(*arguments: Any) -> Outcome:
        with in_process(numpy=False):
            return process.next(*arguments)

    return next_


def first_state(network: Network, aggregator: Any) -> Any:
    """The aggregator's initial state."""
    with in_process():
        return averaging(aggregator, network).initialize()

"""A FedAvg round without TFF: the same functions and the same scheduler, called directly."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tffu.engines import scheduler
from tffu.federated import fedavg
from tffu.federated.fedavg import FedAvg, Report, ServerState
from tffu.federated.local import SHARE_SPEC, Work, WorkType


class State(NamedTuple):
    server: ServerState
    aggregator: Any = ()


class Outcome(NamedTuple):
    state: State
    loss: tf.Tensor
    reports: Any = ()  # each client's, where they were asked for


# (state, work, the clients, the server's learning rate)
Round = Callable[[State, Work | scheduler.PerClient, scheduler.Cohort, tf.Tensor], Outcome]
CLIENT_SPEC = fedavg.Client(SHARE_SPEC, tf.TensorSpec([]))


def fedavg_round(algorithm: FedAvg, work_type: WorkType, keep_reports: bool) -> Round:
    specs = (algorithm.network.specs, work_type.specs(), CLIENT_SPEC)
    report = tf.function(algorithm.client_update, specs, autograph=False)
    summed = scheduler.Summed(lambda value: fedavg.weighted(report(*value)), tf.nest.flatten(specs))

    @functools.partial(tf.function, autograph=False)
    def finish(server: ServerState, total: Report, rate: tf.Tensor) -> tuple[ServerState, tf.Tensor]:
        mean = fedavg.mean(total)
        return algorithm.server_update(server, mean.delta, rate), mean.loss

    def next_(state: State, work: Any, cohort: scheduler.Cohort, rate: tf.Tensor) -> Outcome:
        value, reports = (state.server.weights, work, cohort.spread()), []
        if keep_reports or work_type.apart:
            reports = scheduler.map_clients(lambda own: report(*own), value, len(cohort))
        total = scheduler.add([fedavg.weighted(own) for own in reports]) if reports else summed(value, cohort)
        server, loss = finish(state.server, total, rate)
        return Outcome(State(server), loss, reports)

    return next_

"""Horizontal training: sample the clients, deal their batches, and run a FedAvg round on an engine."""

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf

from tffu.data import Federation
from tffu.engines import direct, staging
from tffu.engines.scheduler import Cohort, PerClient
from tffu.engines.settings import engine_of, row_weights
from tffu.federated import batches, rules
from tffu.federated.fedavg import Client, FedAvg, fedavg, shared_indices
from tffu.federated.local import Share, Work, WorkType, as_tensors
from tffu.models.network import Network, Weights
from tffu.options.training import Training
from tffu.threads import ahead, current_device

# (state, the round's number from 0) -> (state, figures: train_loss, clients, bytes, perhaps updates)
Next = Callable[[Any, int], tuple[Any, dict[str, Any]]]


class Rounds(NamedTuple):
    """An algorithm bound to its data, as `fit` runs it. The state is any nest of tensors."""

    initialize: Callable[[Weights], Any]
    next: Next
    weights: Callable[[Any], Weights]
    gently: Next | None = None  # the same round at half the clients' rate, if it may be repeated


class Deal(NamedTuple):
    """One round's work. `weights` are the clients' weights in the mean."""

    clients: np.ndarray
    plan: batches.Plan
    weights: np.ndarray
    hyper: Mapping[str, Any] = {}


_tensors: dict[tuple[int, str], tf.Tensor] = {}


def tensor_of(array: np.ndarray) -> tf.Tensor:
    """The array on the current device, copied once for as long as it lives."""
    key = (id(array), current_device())
    if key not in _tensors:
        _tensors[key] = tf.identity(tf.constant(array))
        weakref.finalize(array, _tensors.pop, key)
    return _tensors[key]


def table_of(settings: Training, federation: Federation) -> dict[str, tf.Tensor]:
    """Every row's x, y and, with class weights, weight. Batches name rows by their position."""
    weights = row_weights(settings, federation)
    extra = {} if weights is None else {"weight": weights}
    return as_tensors({"x": tensor_of(federation.x), "y": tensor_of(federation.y), **extra})


def rows_by_client(federation: Federation) -> dict[int, np.ndarray]:
    """The training rows of each client that has any."""
    rows = federation.rows()
    return {
        int(at): rows[own] for at, own in pd.Series(rows).groupby(federation.client[rows]).indices.items()
    }


def dealer(settings: Training, federation: Federation) -> Callable[[int], Deal | None]:
    """FedAvg's choice of clients and batches for a round; None if every sampled client drops out."""
    held = rows_by_client(federation)
    eligible = np.array(sorted(held))

    @functools.lru_cache(1)  # most runs take every client in every round
    def prepared(clients: tuple[int, ...]) -> tuple[Callable[[int], batches.Plan], np.ndarray]:
        rows = [held[client] for client in clients]
        plan = batches.shuffler(
            rows, np.array(clients), settings.batch_size, settings.local_epochs, settings.seed
        )
        return plan, np.array([len(own) for own in rows], np.float32)

    def deal(number: int) -> Deal | None:
        clients = batches.sample_clients(
            eligible, settings.clients_per_round, settings.client_dropout, settings.seed, number
        )
        if not len(clients):
            return None
        plan, sizes = prepared(tuple(clients.tolist()))
        return Deal(clients, plan(number), sizes)

    @functools.lru_cache(2)
    def started(number: int) -> Callable[[], Deal | None]:
        return ahead(functools.partial(deal, number))

    def deal_ahead(number: int) -> Deal | None:
        """The next round is shuffled while this one's Python keeps only one core busy."""
        dealt = started(number)()
        started(number + 1)
        return dealt

    return deal_ahead


def _overlaid(work: Work, table: Mapping[str, Any], hyper: Mapping[str, Any]) -> Work:
    return Work(as_tensors({**work.table, **table}), work.batches, as_tensors({**work.hyper, **hyper}))


@functools.lru_cache(64)
def _round(
    engine: str, algorithm: FedAvg, work_type: WorkType, keep_reports: bool, aggregator: Any
) -> direct.Round:
    if engine == "tff":
        from tffu.engines import tff_fedavg

        round_ = tff_fedavg.fedavg_round(algorithm, work_type, keep_reports, aggregator)
    else:
        round_ = direct.fedavg_round(algorithm, work_type, keep_reports)
    only_sums = not keep_reports and aggregator is None and not work_type.apart
    return staging.staged(round_, work_type) if only_sums and algorithm.network.xla else round_


def horizontal(
    settings: Training,
    federation: Federation,
    network: Network,
    *,
    rule: rules.Rule | None = None,
    deal: Callable[[int], Deal | None] | None = None,
    columns: Mapping[str, Any] | None = None,
    variant: Callable[[FedAvg], FedAvg] | None = None,
    apart: Sequence[tuple[Mapping[str, Any], Mapping[str, Any]]] = (),
    warm_up: int = 1,
) -> Rounds:
    """FedAvg or FedProx. Another `rule`, `deal` or further `columns` of the table make a variant.

    `apart` holds each client's own x and hyperparameters, where no client may be handed another's.
    The server's learning rate climbs to its full value over `warm_up` rounds.
    """
    rule = rule or (rules.proximal if settings.proximal else rules.cross_entropy)
    # A private round, once dealt, must not be repeated.
    may_repeat = deal is None and variant is None and settings.aggregator is None and not apart
    deal = deal or dealer(settings, federation)
    algorithm = fedavg(network, rule, settings.client_optimizer, settings.server_optimizer)
    algorithm = variant(algorithm) if variant else algorithm
    table = as_tensors({**table_of(settings, federation), **(columns or {})})
    hyper = as_tensors({"learning_rate": settings.learning_rate, "proximal": settings.proximal})
    size = sum(
        network.specs[at].shape.num_elements() * network.specs[at].dtype.size
        for at in shared_indices(network)
    )
    engine = engine_of(settings)

    def initialize(weights: Weights) -> direct.State:
        if settings.aggregator is None:
            return direct.State(algorithm.initialize(weights))
        from tffu.engines.tff_fedavg import first_state

        return direct.State(algorithm.initialize(weights), first_state(network, settings.aggregator))

    def next_(state: direct.State, number: int, **changed: float) -> tuple[direct.State, dict[str, Any]]:
        if (dealt := deal(number)) is None:
            return state, {"train_loss": None, "clients": 0, "bytes": 0}
        plan = dealt.plan
        work = Work(table, tf.constant(plan.batches), as_tensors({**hyper, **dealt.hyper, **changed}))
        clients = Client(Share(plan.first, plan.steps, plan.seeds), dealt.weights)
        each = [_overlaid(work, *apart[client]) for client in dealt.clients] if apart else []
        # The type can change between rounds: Poisson sampling varies a batch's width.
        work_type = WorkType.of(each[0]).of_any_width() if apart else WorkType.of(work)
        round_ = _round(engine, algorithm, work_type, settings.keep_history, settings.aggregator)
        rate = tf.constant(settings.server_learning_rate * min(1, (int(state.server.updates) + 1) / warm_up))
        outcome = round_(
            state, PerClient(each) if apart else work, Cohort(clients, plan.steps, network.xla), rate
        )
        figures: dict[str, Any] = {
            "train_loss": float(outcome.loss),
            "clients": len(plan.steps),
            "bytes": 2 * size * len(plan.steps),
            **changed,
        }
        if settings.keep_history:
            deltas = [np.concatenate([np.ravel(part) for part in report.delta]) for report in outcome.reports]
            figures["updates"] = {
                "clients": dealt.clients,
                "weights": dealt.weights,
                "deltas": np.stack(deltas),
            }
        return outcome.state, figures

    gently = functools.partial(next_, learning_rate=settings.learning_rate / 2) if may_repeat else None
    return Rounds(initialize, next_, lambda state: tuple(state.server.weights), gently)

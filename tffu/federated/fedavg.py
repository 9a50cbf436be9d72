"""Federated averaging.

McMahan et al., "Communication-Efficient Learning of Deep Networks from Decentralized Data", 2017.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tffu.federated.local import Share, Work, local_loop
from tffu.federated.rules import Rule
from tffu.federated.server_optimizers import SERVER_OPTIMIZERS
from tffu.models.network import Network, Weights


class ServerState(NamedTuple):
    weights: Weights
    slots: tuple[Weights, ...]  # the server optimiser's, for each trainable weight
    updates: tf.Tensor  # rounds applied so far


class Client(NamedTuple):
    share: Share
    weight: tf.Tensor  # in the mean; its number of rows


class Report(NamedTuple):
    """What a client sends. `delta` covers the trainable weights and then the statistics."""

    delta: Weights
    loss: tf.Tensor
    weight: tf.Tensor


class FedAvg(NamedTuple):
    network: Network
    initialize: Callable[[Weights], ServerState]
    client_update: Callable[[Weights, Work, Client], Report]
    # (state, the clients' mean delta, the server's learning rate)
    server_update: Callable[[ServerState, Weights, tf.Tensor], ServerState]


def shared_indices(network: Network) -> list[int]:
    """The weights that travel between the server and the clients."""
    return [*network.trainable, *network.statistics]


@functools.lru_cache(64)
def fedavg(network: Network, rule: Rule, client_optimizer: str, server_optimizer: str) -> FedAvg:
    train = local_loop(network, rule, client_optimizer)
    optimizer = SERVER_OPTIMIZERS[server_optimizer]

    def initialize(weights: Weights) -> ServerState:
        slots = tuple((tf.zeros_like(weights[index]),) * optimizer.slots for index in network.trainable)
        return ServerState(tuple(weights), slots, tf.constant(0.0))

    def client_update(weights: Weights, work: Work, client: Client) -> Report:
        trained, loss = train(tuple(weights), work, client.share)
        delta = tuple(trained[index] - weights[index] for index in shared_indices(network))
        return Report(delta, loss, client.weight)

    def server_update(state: ServerState, delta: Weights, rate: tf.Tensor) -> ServerState:
        weights, slots = list(state.weights), []
        for index, own, change in zip(network.trainable, state.slots, delta):
            own, direction = optimizer.update(own, change, state.updates + 1)
            weights[index] += rate * direction
            slots.append(own)
        for index, change in zip(network.statistics, delta[len(slots) :]):
            weights[index] += change
        return ServerState(tuple(weights), tuple(slots), state.updates + 1)

    return FedAvg(network, initialize, client_update, server_update)


def weighted(report: Report) -> Report:
    """A report ready for a plain sum."""
    return _scaled(report, report.weight)


def mean(total: Report) -> Report:
    """The weighted mean, from the sum of weighted reports.

    A client's last step can overflow after its loss was taken. The loss is then NaN too, so that it shows.
    """
    report = _scaled(total, tf.math.reciprocal_no_nan(total.weight))
    sound = tf.math.is_finite(tf.linalg.global_norm([*report.delta, 0.0]))
    return report._replace(loss=tf.where(sound, report.loss, float("nan")))


def _scaled(report: Report, factor: Any) -> Report:
    return Report(tuple(factor * part for part in report.delta), factor * report.loss, report.weight)

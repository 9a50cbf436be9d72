"""Vertical training: the parties hold different columns of the same rows."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tffu.data import Federation
from tffu.engines.horizontal import Deal, Rounds, horizontal, tensor_of
from tffu.engines.settings import engine_of, row_weights
from tffu.federated import batches, masking
from tffu.federated.split import Labels, Party, Request, SplitLearning, State, split_learning
from tffu.models.network import Network
from tffu.models.parties import positions
from tffu.models.split import EMBEDDING
from tffu.options.training import Training

# For each row, a party receives its number and a gradient, and sends an embedding.
_BYTES_PER_ROW = 4 * (1 + 2 * EMBEDDING)


def vertical(settings: Training, federation: Federation, network: Network) -> Rounds:
    return (split if settings.vertical == "split" else average)(settings, federation, network)


def columns_by_party(settings: Training, federation: Federation) -> list[tf.Tensor]:
    """All that a party's functions get of the features."""
    held = positions(settings.parties, federation.encoder)
    return [tf.constant(federation.x.take(own, axis=1)) for own in held.values()]


def average(settings: Training, federation: Federation, network: Network) -> Rounds:
    """FedAvg in which every party holds every row, and sees zeros for the others' columns."""
    held, rows = positions(settings.parties, federation.encoder), federation.rows()
    apart = [
        ({"x": columns}, {"sources": masking.sources(own, *network.shape)})
        for columns, own in zip(columns_by_party(settings, federation), held.values())
    ]

    def deal(number: int) -> Deal | None:
        parties = batches.sample_clients(
            np.arange(len(held)), settings.clients_per_round, settings.client_dropout, settings.seed, number
        )
        if not len(parties):
            return None
        plan = batches.shuffled(
            [rows] * len(parties),
            parties.tolist(),
            settings.batch_size,
            settings.local_epochs,
            settings.seed,
            number,
        )
        return Deal(parties, plan, np.ones(len(parties), np.float32))

    rule = masking.proximal if settings.proximal else masking.cross_entropy
    return horizontal(settings, federation, network, rule=rule, deal=deal, apart=apart)


def split(settings: Training, federation: Federation, network: Network) -> Rounds:
    """A round is `local_epochs` passes over the training rows, with one exchange for each batch."""
    algorithm = split_learning(network, settings.client_optimizer, settings.batch_size)
    exchanges = _exchanges(algorithm, engine_of(settings))
    columns, rows = columns_by_party(settings, federation), federation.rows()
    weights = row_weights(settings, federation)
    weights = np.ones(len(federation.y), np.float32) if weights is None else weights
    labels, rate = Labels(tensor_of(federation.y), tf.constant(weights)), tf.constant(settings.learning_rate)

    def next_(state: State, number: int) -> tuple[State, dict[str, Any]]:
        plan = batches.shuffled(
            [rows], [0], settings.batch_size, settings.local_epochs, settings.seed, number
        )
        dealt = map(tf.constant, (plan.batches, plan.steps[0], plan.seeds[0]))
        state, loss = exchanges(state, labels, columns, rate, *dealt)
        seen = len(rows) * settings.local_epochs
        return state, {
            "train_loss": float(loss) / seen,
            "clients": len(columns),
            "bytes": seen * len(columns) * _BYTES_PER_ROW,
            "exchanges": int(plan.steps[0]),
        }

    return Rounds(algorithm.initialize, next_, algorithm.weights)


def direct_exchange(
    algorithm: SplitLearning, head: tf.Tensor, labels: Labels, parties: list[Party], request: Request
) -> tuple[tf.Tensor, list[tf.Tensor], tf.Tensor]:
    """What the TFF process's `next` does, without TFF."""
    summed = tf.add_n([algorithm.embed(party, request) for party in parties])
    answer = algorithm.head_update(head, labels, summed, request)
    states = [algorithm.party_update(party, answer.gradient, request) for party in parties]
    return answer.state, states, answer.loss


@functools.lru_cache(64)
def _exchanges(algorithm: SplitLearning, engine: str) -> Callable[..., tuple[State, tf.Tensor]]:
    """A round's exchanges as one compiled loop: a call from Python for each would cost far more than it."""
    exchange = functools.partial(direct_exchange, algorithm)
    if engine == "tff":
        from tffu.engines.tff_split import exchange_of

        exchange = exchange_of(algorithm)

    def run(state: State, labels: Labels, columns: Any, rate: Any, plan: Any, steps: Any, seed: Any) -> Any:
        def step(number: tf.Tensor, state: State, total: tf.Tensor) -> Any:
            rows = tf.gather(plan, number)
            request = Request(rows, tf.stack([seed, tf.cast(number, tf.int64)]), rate)
            parties = [Party(tf.constant(at), *own) for at, own in enumerate(zip(state.parties, columns))]
            head, states, loss = exchange(state.head, labels, parties, request)
            moved = tf.nest.map_structure(
                lambda new, old: tf.ensure_shape(new, old.shape), State(head, tuple(states)), state
            )
            return number + 1, moved, total + loss * tf.reduce_sum(tf.cast(rows >= 0, tf.float32))

        return tf.while_loop(lambda number, *_: number < steps, step, (0, state, 0.0), parallel_iterations=1)[
            1:
        ]

    return tf.function(run, jit_compile=algorithm.network.xla, autograph=False)

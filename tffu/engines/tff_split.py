"""One exchange of split learning as a TFF iterative process."""

import functools
from typing import Any

import tensorflow as tf
import tensorflow_federated as tff

from tffu.engines.context import in_process
from tffu.federated import split
from tffu.federated.split import SplitLearning


def split_process(algorithm: SplitLearning) -> tff.templates.IterativeProcess:
    """`next(head, labels, parties, request)` gives the head's state, each party's state and the loss.

    The label holder is the server and the parties are the clients. As with any stateful client in TFF,
    a party's state goes in and comes out at the clients.
    """
    computation = tff.tensorflow.computation
    specs = (split.VECTOR, split.LABELS, split.PARTY, *split.batch_specs(algorithm.batch_size))
    head, labels, party, request, embeddings = map(tff.types.tensorflow_to_type, specs)
    first = algorithm.initialize(tuple(algorithm.network.keras.get_weights())).head.numpy()
    first_head = computation(lambda: tf.compat.v1.placeholder_with_default(first, [None]))
    embed = computation(algorithm.embed, party, request)
    head_update = computation(algorithm.head_update, head, labels, embeddings, request)
    party_update = computation(algorithm.party_update, party, embeddings, request)

    @tff.federated_computation
    def initialize() -> Any:
        return tff.federated_eval(first_head, tff.SERVER)

    @tff.federated_computation(
        tff.FederatedType(head, tff.SERVER),
        tff.FederatedType(labels, tff.SERVER),
        tff.FederatedType(party, tff.CLIENTS),
        tff.FederatedType(request, tff.SERVER),
    )
    def next_(head: Any, labels: Any, parties: Any, request: Any) -> Any:
        asked = tff.federated_broadcast(request)
        summed = tff.federated_sum(tff.federated_map(embed, (parties, asked)))
        answer = tff.federated_map(head_update, (head, labels, summed, request))
        states = tff.federated_map(party_update, (parties, tff.federated_broadcast(answer.gradient), asked))
        return answer.state, states, answer.loss

    return tff.templates.IterativeProcess(initialize, next_)


@functools.lru_cache(64)
def exchange_of(algorithm: SplitLearning) -> Any:
    """The process's `next` in tffu's context. Called while tracing, it becomes part of that graph."""
    process = split_process(algorithm)

    def exchange(*arguments: Any) -> Any:
        with in_process():
            return process.next(*arguments)

    return exchange

"""Split learning over vertically partitioned data.

Vepakomma et al., "Split learning for health: Distributed deep learning without sharing raw patient data",
2018. For each batch the parties send embeddings of their own columns; the label holder steps its head on
their sum and returns the sum's gradient; each party steps its bottom network.

TFF wants one type for all clients, while parties differ in width and network. So a party's weights and
optimiser state travel as one vector, and its number selects its network.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tffu.federated import client_optimizers, rules
from tffu.models.network import Network, Output, Weights
from tffu.models.split import EMBEDDING, Part, own_weights, parts_of


class Party(NamedTuple):
    number: tf.Tensor
    state: tf.Tensor
    columns: tf.Tensor  # its own, of every row


class Labels(NamedTuple):
    y: tf.Tensor
    weight: tf.Tensor


class Request(NamedTuple):
    """The label holder's call for a batch."""

    rows: tf.Tensor  # padded at the end with -1
    seed: tf.Tensor
    learning_rate: tf.Tensor


class State(NamedTuple):
    head: tf.Tensor
    parties: tuple[tf.Tensor, ...]


class Answer(NamedTuple):
    state: tf.Tensor
    gradient: tf.Tensor  # of the loss, by the summed embedding
    loss: tf.Tensor


VECTOR = tf.TensorSpec([None])
PARTY = Party(tf.TensorSpec([], tf.int32), VECTOR, tf.TensorSpec([None, None]))
LABELS = Labels(tf.TensorSpec([None], tf.int32), VECTOR)


def batch_specs(size: int) -> tuple[Request, tf.TensorSpec]:
    """The types of a request and of its embeddings."""
    request = Request(tf.TensorSpec([size], tf.int32), tf.TensorSpec([2], tf.int64), tf.TensorSpec([]))
    return request, tf.TensorSpec([size, EMBEDDING])


class SplitLearning(NamedTuple):
    network: Network
    batch_size: int
    initialize: Callable[[Weights], State]
    embed: Callable[[Party, Request], tf.Tensor]
    head_update: Callable[[tf.Tensor, Labels, tf.Tensor, Request], Answer]
    party_update: Callable[[Party, tf.Tensor, Request], tf.Tensor]
    weights: Callable[[State], Weights]


class _Learner:
    """One part of the model with its optimiser, over a state that is one vector."""

    def __init__(self, part: Part, number: int, optimizer: str) -> None:
        self.part, self.network, self._number = part, part.network, number
        self._optimizer = client_optimizers.build(optimizer, self.network)
        self._specs = [*self.network.specs, *map(tf.TensorSpec.from_tensor, self._optimizer.initialize())]

    def initialize(self, whole: Weights) -> tf.Tensor:
        return self._packed([*own_weights(self.part, whole), *self._optimizer.initialize()])

    def unpacked(self, state: tf.Tensor) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """The weights, and the optimiser's slots."""
        pieces = tf.split(state, [spec.shape.num_elements() for spec in self._specs])
        flat = [
            tf.cast(tf.reshape(piece, spec.shape), spec.dtype) for piece, spec in zip(pieces, self._specs)
        ]
        return flat[: len(self.network.specs)], flat[len(self.network.specs) :]

    def forward(self, weights: Sequence[tf.Tensor], x: tf.Tensor, request: Request) -> Output:
        seed = request.seed + tf.constant([self._number, 0], tf.int64)
        (size,) = request.rows.shape
        x = tf.reshape(x, [size, *self.network.shape])
        if self.network.xla:
            return self.network(weights, x, seed)
        real = tf.math.count_nonzero(request.rows >= 0, dtype=tf.int32)  # padding would skew batch statistics
        output = self.network(weights, x[:real], seed)
        padded = tf.pad(output.logits, [[0, size - real], [0, 0]])
        return output._replace(logits=tf.ensure_shape(padded, [size, self.network.classes]))

    def step(
        self, state: tf.Tensor, x: tf.Tensor, request: Request, loss: Callable[[tf.Tensor], tf.Tensor]
    ) -> Answer:
        """Descend `loss(output)`. The answer's gradient is by `x`."""
        weights, slots = self.unpacked(state)
        trainable = [weights[index] for index in self.network.trainable]
        with tf.GradientTape() as tape:
            tape.watch([x, *trainable])
            output = self.forward(weights, x, request)
            value = loss(output.logits) + output.penalty
        found = tape.gradient(value, [x, *trainable], unconnected_gradients=tf.UnconnectedGradients.ZERO)
        by_x, *gradients = map(tf.convert_to_tensor, found)
        new_slots, stepped = self._optimizer.update(slots, trainable, gradients, request.learning_rate)
        moved = dict(enumerate(output.weights)) | dict(zip(self.network.trainable, stepped))
        return Answer(self._packed([*moved.values(), *new_slots]), by_x, value)

    @staticmethod
    def _packed(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.concat([tf.cast(tf.reshape(tensor, [-1]), tf.float32) for tensor in tensors], 0)


def _typed(*specs: Any) -> Callable[..., Any]:
    return functools.partial(tf.function, input_signature=specs, autograph=False)


@functools.lru_cache(64)
def split_learning(network: Network, optimizer: str, batch_size: int) -> SplitLearning:
    asked, embeddings = batch_specs(batch_size)
    *bottoms, top = learners = [_Learner(part, at, optimizer) for at, part in enumerate(parts_of(network))]

    def at_party(party: Party, request: Request, work: Callable[[_Learner, tf.Tensor], Any]) -> tf.Tensor:
        x = tf.gather(party.columns, tf.maximum(request.rows, 0))
        return tf.switch_case(party.number, [functools.partial(work, bottom, x) for bottom in bottoms])

    def initialize(weights: Weights) -> State:
        return State(top.initialize(weights), tuple(bottom.initialize(weights) for bottom in bottoms))

    @_typed(PARTY, asked)
    def embed(party: Party, request: Request) -> tf.Tensor:
        return at_party(
            party, request, lambda own, x: own.forward(own.unpacked(party.state)[0], x, request)[0]
        )

    @_typed(VECTOR, LABELS, embeddings, asked)
    def head_update(head: tf.Tensor, labels: Labels, summed: tf.Tensor, request: Request) -> Answer:
        rows = {name: tf.gather(own, tf.maximum(request.rows, 0)) for name, own in labels._asdict().items()}
        batch = rules.Batch(rows, tf.cast(request.rows >= 0, tf.float32), None, request.seed, {}, ())
        return top.step(
            head,
            summed,
            request,
            lambda logits: rules.masked_mean(rules.row_losses(logits, batch), batch.mask),
        )

    @_typed(PARTY, embeddings, asked)
    def party_update(party: Party, gradient: tf.Tensor, request: Request) -> tf.Tensor:
        def chained(embedding: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(embedding * gradient)

        return at_party(party, request, lambda own, x: own.step(party.state, x, request, chained).state)

    @functools.partial(tf.function, autograph=False)
    def weights(state: State) -> Weights:
        placed: dict[int, tf.Tensor] = {}
        for learner, own in zip(learners, [*state.parties, state.head]):
            placed |= zip(learner.part.indices, learner.unpacked(own)[0])
        return tuple(placed[index] for index in range(len(placed)))

    return SplitLearning(network, batch_size, initialize, embed, head_update, party_update, weights)

"""tffu's FedAvg for a Keras model, as a TFF iterative process over the clients' own arrays."""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tffu.engines.tff_fedavg import fedavg_process
from tffu.errors import InputError
from tffu.federated import client_optimizers, rules
from tffu.federated.fedavg import Client, fedavg
from tffu.federated.local import Share, Work, WorkType, as_tensors
from tffu.federated.server_optimizers import SERVER_OPTIMIZERS
from tffu.models.blueprint import blueprint
from tffu.models.builtin import OWN_MODEL
from tffu.options.training import Training


def fed_avg_process(
    model: tf.keras.Model,
    *,
    learning_rate: float | None = None,
    batch_size: int = 32,
    client_optimizer: Any = "sgd",
    server_optimizer: str = "average",
    proximal: float = 0.0,
    aggregator: Any = None,
    seed: int = 0,
) -> tff.templates.IterativeProcess:
    """`next(state, [(x, y), ...])` trains each client for one epoch, and gives the new state and the loss.

    `y` holds class numbers. Training starts from the weights of `model`, which is left as it is; the current
    ones are `state.server.weights`, in the order of `model.set_weights`.
    """
    # Only to check the values.
    Training(learning_rate=learning_rate, batch_size=batch_size, server_optimizer=server_optimizer, seed=seed)
    if not getattr(model, "inputs", None):
        raise InputError("The model must be a Sequential or functional Keras model with an input shape.")
    shape, classes = tuple(model.inputs[0].shape[1:]), max(2, model.outputs[0].shape[-1])
    network = blueprint(model, shape, classes).network(shape, classes)
    optimizer = client_optimizers.describe(client_optimizer)
    rate = learning_rate or client_optimizers.own_learning_rate(optimizer) or OWN_MODEL.learning_rate
    algorithm = fedavg(
        network, rules.proximal if proximal else rules.cross_entropy, optimizer, server_optimizer
    )
    rows_type = tff.to_type((tff.TensorType(np.float32, [None, *shape]), tff.TensorType(np.int32, [None])))

    def deal(rows: Any, updates: tf.Tensor) -> tuple[Work, Client]:
        key = tf.stack([tf.constant(seed, tf.int64), tf.cast(updates, tf.int64)])
        work, steps = _shuffled(rows[0], rows[1], batch_size, key)
        own = tf.bitcast(tf.fingerprint(rows[0][None]), tf.int64)[0]  # clients differ in their dropout
        client = Client(
            Share(0, steps, own + key[0] + (key[1] * 2**20)), tf.cast(tf.size(rows[1]), tf.float32)
        )
        return work._replace(hyper=as_tensors({"learning_rate": rate, "proximal": float(proximal)})), client

    example, _ = deal((tf.zeros([1, *shape]), tf.zeros(1, tf.int32)), tf.constant(0.0))
    work_type = WorkType.of(example)._replace(apart=True)
    inner = fedavg_process(algorithm, work_type, aggregator, initial=model.get_weights())
    dealing = tff.tensorflow.computation(deal, rows_type, np.float32)
    server_rate = np.float32(SERVER_OPTIMIZERS[server_optimizer].learning_rate)

    @tff.federated_computation(inner.state_type, tff.FederatedType(rows_type, tff.CLIENTS))
    def next_(state: Any, rows: Any) -> Any:
        dealt = tff.federated_map(dealing, (rows, tff.federated_broadcast(state.server.updates)))
        outcome = inner.next(state, dealt[0], dealt[1], tff.federated_value(server_rate, tff.SERVER))
        return outcome.state, outcome.loss

    return tff.templates.IterativeProcess(inner.initialize, next_)


def _shuffled(x: tf.Tensor, y: tf.Tensor, batch_size: int, key: tf.Tensor) -> tuple[Work, tf.Tensor]:
    """An epoch's work and its steps. XLA compiles for each shape, so the rows are padded to few sizes."""
    count = tf.size(y)
    steps = -(-count // batch_size)
    doublings = tf.math.ceil(tf.experimental.numpy.log2(tf.cast(tf.maximum(steps, 1), tf.float64)))
    spare = batch_size * 2 ** tf.cast(doublings, tf.int32) - count
    order = tf.argsort(tf.random.stateless_uniform([count], key))
    plan = tf.reshape(tf.pad(order, [[0, spare]], constant_values=-1), [-1, batch_size])
    table = {
        name: tf.pad(column, [[0, spare]] + [[0, 0]] * (column.shape.rank - 1))
        for name, column in {"x": x, "y": y}.items()
    }
    return Work(as_tensors(table), plan, {}), steps

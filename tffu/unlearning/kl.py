"""Algorithm 1 of "Federated Unlearning for Human Activity Recognition".

Each step samples forgotten rows x_f, third-party rows x_t and remaining rows (x_r, y_r), and descends

    λ·KL(M_u(x_f) ‖ M_t(x_t)) + (1 − λ)·CE(M_u(x_r), y_r)

where M_t is the model received and M_u the one being changed.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tffu.data import Role
from tffu.engines.horizontal import tensor_of
from tffu.errors import InputError
from tffu.federated.local import train_locally
from tffu.federated.rules import Batch, descend
from tffu.models.blueprint import blueprint, weights_of
from tffu.models.network import Network, Weights
from tffu.options.forgetting import Forgetting
from tffu.options.training import Training
from tffu.unlearning.protocol import Task, Unlearned, check_finite
from tffu.unlearning.repairing import repair
from tffu.unlearning.stepping import in_turn, minibatches, paired_batches, remaining_loss

LAMBDA = 0.7  # the paper's
STEPS, LEARNING_RATE = 50, 0.01  # the paper states neither


@descend
def _objective(logits: tf.Tensor, batch: Batch) -> tf.Tensor:
    third_party = tf.nn.log_softmax(tf.gather(batch.hyper["third_party"], batch.step))
    size, lambda_ = third_party.shape[0], batch.hyper["lambda"]
    forgotten = tf.nn.log_softmax(logits[:size])
    divergence = tf.reduce_mean(tf.reduce_sum(tf.exp(forgotten) * (forgotten - third_party), axis=1))
    return lambda_ * divergence + (1 - lambda_) * remaining_loss(logits, batch, size)


def _algorithm_1(
    network: Network,
    weights: Weights,
    table: Mapping[str, Any],
    forgotten: np.ndarray,
    remaining: np.ndarray,
    third_party: np.ndarray | None,
    options: Forgetting,
    size: int,
    generator: np.random.Generator,
) -> Weights:
    """`forgotten` and `remaining` are positions in `table`. Without `third_party` rows, noise is drawn."""
    steps = options.steps or STEPS
    if third_party is None:
        third_party = generator.standard_normal((len(forgotten), *network.shape), np.float32)
    partners = minibatches(np.arange(len(third_party)), steps, size, generator)
    hyper = {
        "third_party": network.predict(weights, third_party)[partners],
        "lambda": LAMBDA if options.lambda_ is None else options.lambda_,
        "learning_rate": options.learning_rate or LEARNING_RATE,
    }
    batches = paired_batches(forgotten, remaining, steps, size, generator)
    seed = int(generator.integers(2**63))
    return check_finite(train_locally(network, _objective, weights, table, batches, hyper, seed=seed)[0])


def kl(task: Task) -> Unlearned:
    before, network = task.before, task.model.network
    table = {"x": tensor_of(before.x), "y": tensor_of(before.y)}

    def step(weights: Weights, client: str, rows: np.ndarray, generator: np.random.Generator) -> Weights:
        third_party = None if task.options.third_party == "noise" else _reserved(task, client)
        remaining, size = task.after.rows(client=client), task.settings.batch_size
        return _algorithm_1(
            network, weights, table, rows, remaining, third_party, task.options, size, generator
        )

    return repair(task, in_turn(task, step))


def _reserved(task: Task, client: str) -> np.ndarray:
    rows = task.before.rows(Role.RESERVED, client)
    if not len(rows):
        raise InputError(f"Client {client} has no reserved rows to serve kl. Use --third-party noise.")
    return task.before.x[rows]


def kl_unlearn(
    model: tf.keras.Model,
    x_forget: Any,
    x_remaining: Any = None,
    y_remaining: Any = None,
    x_third_party: Any = None,
    *,
    lambda_: float = LAMBDA,
    steps: int = STEPS,
    learning_rate: float = LEARNING_RATE,
    batch_size: int = 32,
    seed: int = 0,
) -> tf.keras.Model:
    """A copy of a Keras classifier after the paper's unlearning steps, run on the current device.

    The model may end in logits, a softmax or one sigmoid. `y_remaining` holds class numbers or one-hot
    rows. Without `x_third_party`, standard normal noise takes its place.
    """
    options = Forgetting(lambda_=lambda_, steps=steps, learning_rate=learning_rate, seed=seed)
    forgotten = np.asarray(x_forget, np.float32)
    if forgotten.ndim < 2 or not len(forgotten):
        raise InputError("x_forget must hold at least one row.")
    shape = forgotten.shape[1:]
    remaining = forgotten[:0] if x_remaining is None else _rows("x_remaining", x_remaining, shape)
    third_party = None if x_third_party is None else _rows("x_third_party", x_third_party, shape)
    if third_party is not None and not len(third_party):
        raise InputError("x_third_party has no rows. Leave it out to use noise.")
    classes = max(2, model.compute_output_shape((None, *shape))[-1])
    network = blueprint(model, shape, classes).network(shape, classes)
    labels = _labels(y_remaining, len(remaining), classes)
    table = {"x": np.concatenate([forgotten, remaining]), "y": np.pad(labels, (len(forgotten), 0))}
    own, rest = np.split(np.arange(len(table["y"])), [len(forgotten)])
    size, generator = Training(batch_size=batch_size).batch_size, np.random.default_rng(seed)
    return network.with_weights(
        _algorithm_1(network, weights_of(model), table, own, rest, third_party, options, size, generator)
    )


def _rows(name: str, given: Any, shape: tuple[int, ...]) -> np.ndarray:
    rows = np.asarray(given, np.float32)
    if rows.shape[1:] != shape:
        raise InputError(f"{name} has rows of shape {rows.shape[1:]}, but x_forget has {shape}.")
    return rows


def _labels(given: Any, count: int, classes: int) -> np.ndarray:
    labels = np.asarray([] if given is None else given)
    labels = labels.argmax(axis=1) if labels.shape[1:] == (classes,) else labels.ravel()
    if len(labels) != count or not np.isin(labels, np.arange(classes)).all():
        raise InputError(
            f"y_remaining must give a class from 0 to {classes - 1} for each row of x_remaining."
        )
    return labels.astype(np.int32)

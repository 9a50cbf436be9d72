"""A client's unlearning steps, each on a batch of forgotten rows followed by a batch of remaining ones."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tffu.engines.horizontal import tensor_of
from tffu.federated.batches import padded
from tffu.federated.local import train_locally
from tffu.federated.rules import Batch, Rule, Step, masked_mean, row_losses
from tffu.models.model import Model
from tffu.models.network import Network, Weights
from tffu.unlearning.protocol import Task, Unlearned, check_finite

# (the server's weights, the client's id, its rows to forget, randomness) -> the client's new weights
ClientStep = Callable[[Weights, str, np.ndarray, np.random.Generator], Weights]


def sample(rows: np.ndarray, most: int, generator: np.random.Generator) -> np.ndarray:
    return generator.choice(rows, min(most, len(rows)), replace=False)


def minibatches(rows: np.ndarray, steps: int, size: int, generator: np.random.Generator) -> np.ndarray:
    """[padded steps, size] of `rows`, in shuffled passes. -1 fills the spare steps, or all without rows."""
    batches = np.full((padded(steps), size), -1, np.int32)
    if len(rows):
        passes = np.tile(rows, (-(-steps * size // len(rows)), 1))
        batches[:steps] = generator.permuted(passes, axis=1).ravel()[: steps * size].reshape(steps, size)
    return batches


def paired_batches(
    forgotten: np.ndarray, remaining: np.ndarray, steps: int, size: int, generator: np.random.Generator
) -> np.ndarray:
    return np.hstack([minibatches(rows, steps, size, generator) for rows in (forgotten, remaining)])


def remaining_loss(logits: tf.Tensor, batch: Batch, size: tf.Tensor | int) -> tf.Tensor:
    """The mean cross-entropy of the rows after the first `size`; 0 for a client with none left."""
    return masked_mean(row_losses(logits, batch)[size:], batch.mask[size:])


def normalized(rule: Rule) -> Rule:
    """Gradients of length 1. Those of ascent vanish on confident rows, and then grow without bound."""

    def scaled(network: Network, weights: Weights, batch: Batch) -> Step:
        step = rule(network, weights, batch)
        length = tf.linalg.global_norm(step.gradients) + 1e-12
        return step._replace(gradients=[gradient / length for gradient in step.gradients])

    return scaled


def take_steps(
    task: Task,
    rule: Rule,
    weights: Weights,
    batches: np.ndarray,
    hyper: Mapping[str, Any],
    generator: np.random.Generator,
    **columns: Any,
) -> tuple[Weights, float]:
    """Local steps, and their mean loss. The whole table is passed, so that its shape never changes."""
    table = {"x": tensor_of(task.before.x), "y": tensor_of(task.before.y), **columns}
    seed = int(generator.integers(2**63))
    weights, loss = train_locally(task.model.network, rule, weights, table, batches, hyper, seed=seed)
    return check_finite(weights), loss


def in_turn(task: Task, step: ClientStep, start: Model | None = None) -> Unlearned:
    """The server sends its model to each requesting client in turn, and adopts the one that comes back."""
    weights, seconds = (start or task.model).weights, []
    generator = task.generator()
    for client, rows in task.by_client().items():
        began = time.perf_counter()
        weights = step(weights, client, rows, generator)
        seconds.append(time.perf_counter() - began)
    return Unlearned(task.model.with_weights(weights), 2 * len(seconds), {"client_seconds": max(seconds)})

"""A client's unlearning steps, each on a batch of forgotten rows followed by a batch of remaining ones."""

import time
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tffu.federated.batches import padded
from tffu.federated.rules import Batch, masked_mean, row_losses
from tffu.models.network import Weights
from tffu.unlearning.protocol import Task, Unlearned

# (the server's weights, the client's id, its rows to forget, randomness) -> the client's new weights
ClientStep = Callable[[Weights, str, np.ndarray, np.random.Generator], Weights]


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


def in_turn(task: Task, step: ClientStep) -> Unlearned:
    """The server sends its model to each requesting client in turn, and adopts the one that comes back."""
    weights, seconds = task.model.weights, []
    generator = np.random.default_rng([task.seed, len(task.run.deletions)])
    for client, rows in task.by_client().items():
        began = time.perf_counter()
        weights = step(weights, client, rows, generator)
        seconds.append(time.perf_counter() - began)
    return Unlearned(task.model.with_weights(weights), 2 * len(seconds), {"client_seconds": max(seconds)})

"""DP-FedAvg: hides a whole client from whoever sees the model. The server is trusted.

McMahan et al., "Learning Differentially Private Recurrent Language Models", 2018. Neighbours differ in that
one client contributes nothing. Clients are Poisson-sampled, their updates clipped, and the sum noised.
"""

import functools

import numpy as np
import tensorflow as tf
from tensorflow_privacy.privacy.dp_query.gaussian_query import GaussianSumQuery

from tffu.engines.horizontal import Deal
from tffu.federated import batches
from tffu.federated.fedavg import Client, FedAvg, Report
from tffu.federated.local import Work
from tffu.models.network import Weights
from tffu.options.training import Training
from tffu.privacy.gradient_noise import secret_noise
from tffu.privacy.noise import Entropy

_QUERY = GaussianSumQuery(1.0, 0.0)  # it clips; its own noise would follow TensorFlow's seed


@functools.lru_cache(64)
def dp_fedavg(plain: FedAvg) -> FedAvg:
    """The server's noise enters the sum as one more report, from a client that takes no step."""

    def client_update(weights: Weights, work: Work, client: Client) -> Report:
        report, hyper = plain.client_update(weights, work, client), work.hyper
        finite = [tf.where(tf.math.is_finite(part), part, 0.0) for part in report.delta]

        def noise() -> list[tf.Tensor]:
            shapes, seed = [part.shape for part in finite], tf.stack([client.share.seed, 0])
            return [hyper["deviation"] * part for part in secret_noise(shapes, seed, hyper["secret"])]

        delta = tf.cond(
            client.share.steps > 0, lambda: _QUERY.preprocess_record(hyper["clip"], finite), noise
        )
        return Report(tuple(hyper["scale"] * part for part in delta), report.loss, report.weight)

    return plain._replace(client_update=client_update)


def poisson_deal(
    held: dict[int, np.ndarray], rate: float, peers: int, settings: Training, entropy: Entropy, number: int
) -> Deal:
    """A round of secretly sampled clients. The mean divides by the expected number, not the true one."""
    clients = np.array(sorted(held))[entropy.uniform(len(held)) < rate]
    rows = [*(held[client] for client in clients.tolist()), np.zeros(0, int)]
    clients = np.append(clients, 0)
    plan = batches.shuffled(
        rows, clients.tolist(), settings.batch_size, settings.local_epochs, settings.seed, number
    )
    plan.seeds[-1] = entropy.words(1).view(np.int64)[0]
    return Deal(clients, plan, np.ones(len(rows), np.float32), {"scale": len(rows) / (rate * peers)})

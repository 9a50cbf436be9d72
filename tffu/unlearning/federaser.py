"""FedEraser: replay training from the first weights, with the remaining rows and half the local steps.

Each replayed round takes its direction from the new mean update and, layer by layer, its length from the
stored one.
"""

import dataclasses
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tffu.engines.fitting import first_model
from tffu.errors import InputError
from tffu.federated import rules
from tffu.federated.fedavg import fedavg, shared_indices
from tffu.models.network import Network
from tffu.unlearning.protocol import Task, Unlearned
from tffu.unlearning.repairing import PLAIN_AVERAGE, repair, shortened

_SHARE_OF_STEPS = 0.5
_ROUNDS_APART = 2


def federaser(task: Task) -> Unlearned:
    updates = task.run.attachments.get("updates.npz")
    if not updates:
        raise InputError(
            "federaser replays stored updates, and this run has none. Only `train --keep-history` stores "
            "them, and no run made by `forget` keeps them."
        )
    stored = sorted({int(name.split("/")[0]) for name in updates})
    count = min(len(stored), task.option("steps", -(-len(stored) // _ROUNDS_APART)))
    replayed = [stored[at * len(stored) // count] for at in range(count)]

    network, settings = task.model.network, dataclasses.replace(task.settings, **PLAIN_AVERAGE)
    rounds = shortened(settings, task.after, _SHARE_OF_STEPS)(settings, task.after, network)
    server = fedavg(network, rules.cross_entropy, settings.client_optimizer, task.settings.server_optimizer)
    state, transfers = server.initialize(first_model(task.run.settings, task.before).weights), 0
    for number in replayed:
        averaged, figures = rounds.next(rounds.initialize(state.weights), number - 1)
        moved = rounds.weights(averaged)
        delta = [moved[at] - state.weights[at] for at in shared_indices(network)]
        for at, length in enumerate(_stored_lengths(task, network, updates, number)):
            delta[at] = length * tf.math.l2_normalize(delta[at])
        state = server.server_update(state, tuple(delta), tf.constant(task.settings.server_learning_rate))
        transfers += 2 * figures["clients"]
    model = task.model.with_weights(state.weights)
    return repair(task, Unlearned(model, transfers, {"replayed_rounds": count}))


def _stored_lengths(
    task: Task, network: Network, updates: Mapping[str, np.ndarray], number: int
) -> list[float]:
    """Of each trainable weight's mean update in a stored round, over the clients that remain."""
    clients, weights, deltas = (updates[f"{number}/{name}"] for name in ("clients", "weights", "deltas"))
    weights = weights * np.isin(clients, task.staying)
    mean = weights @ deltas / max(weights.sum(), 1)
    ends = np.cumsum([network.specs[at].shape.num_elements() for at in network.trainable])
    return [float(np.linalg.norm(part)) for part in np.split(mean, ends)[:-1]]

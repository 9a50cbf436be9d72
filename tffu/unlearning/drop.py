"""Forgetting columns: delete the weights that read them, then train on briefly without them.

A party of a split model takes its whole bottom network along. Otherwise the rows of a first layer go.
"""

import math

import numpy as np
import tensorflow as tf
from keras import layers

from tffu.engines.settings import resolve
from tffu.errors import InputError
from tffu.models.model import Model
from tffu.models.network import Network
from tffu.models.parties import positions
from tffu.models.split import Part, own_weights, parts_of
from tffu.unlearning.protocol import Task, Unlearned
from tffu.unlearning.repairing import repair

REPAIR_SHARE = 0.25  # of the rounds of training


def drop(task: Task) -> Unlearned:
    if not task.columns:
        raise InputError("The method drop forgets a --party or a --feature, not rows.")
    if not can_drop(task):
        raise InputError("The method drop needs a Dense layer to read the columns. Use --method retrain.")
    encoder = task.after.encoder
    narrowed = resolve(task.settings, encoder)
    model = Model(narrowed.model, encoder, ())
    network = model.network
    weights: dict[int, tf.Tensor] = {}
    new_parts = parts_of(network) if task.settings.vertical == "split" else [_whole(network)]
    for new, (old, kept) in zip(new_parts, _staying(task), strict=True):
        own = list(own_weights(old, task.model.weights))
        if not kept.all():
            spare = new.network.specs[0].shape[0] - int(kept.sum())  # a user's model keeps its width
            own[0] = tf.pad(tf.gather(own[0], np.flatnonzero(kept)), [[0, spare], [0, 0]])
        weights |= zip(new.indices, own, strict=True)
    cut = model.with_weights([weights[index] for index in sorted(weights)])
    rounds = math.ceil(REPAIR_SHARE * task.settings.rounds)
    return repair(task, Unlearned(cut), rounds, model=narrowed.model, parties=narrowed.parties)


def can_drop(task: Task) -> bool:
    return all(kept.all() or _starts_dense(part.network.keras) for part, kept in _staying(task))


def _staying(task: Task) -> list[tuple[Part, np.ndarray]]:
    """The parts of the model that stay, each with a mask of the inputs that it keeps."""
    encoder, network = task.model.encoder, task.model.network
    read = task.after.encoder.groups
    kept = np.concatenate([np.full(column.width, column.name in read) for column in encoder.columns])
    if task.settings.vertical != "split":
        return [(_whole(network), kept)]
    masks = [kept[own] for own in positions(task.settings.parties, encoder).values()]
    pairs = zip(parts_of(network), [*masks, np.ones(1, bool)], strict=True)
    return [(part, mask) for part, mask in pairs if mask.any()]


def _whole(network: Network) -> Part:
    return Part(network, list(range(len(network.specs))))


def _starts_dense(model: tf.keras.Model) -> bool:
    """Whether the inputs reach nothing but one Dense layer, each through its own row of the kernel."""
    for layer in model.layers:
        if type(layer) is layers.Dense:
            return True
        passes = type(layer) in (layers.InputLayer, layers.Flatten, layers.Dropout)
        if not passes or len(layer.outbound_nodes) != 1:
            break
    return False

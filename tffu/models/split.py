"""The model of split learning, as one Keras model of stock layers over the whole encoded row.

Each party's bottom network reads that party's positions and ends in a linear layer. The head takes the sum
of these embeddings, which is a dense layer over their concatenation with each party holding its own block.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from keras import layers

from tffu.data import Encoder
from tffu.errors import InputError, unknown
from tffu.models import architecture, stateless
from tffu.models.blueprint import Blueprint, blueprint
from tffu.models.network import Network, Weights
from tffu.models.parties import Parties, positions
from tffu.plugins import import_named

EMBEDDING = 16
HIDDEN = 32


class Bottom(Network):
    """A network whose output is an embedding, not class scores."""

    def logits_of(self, model: tf.keras.Model, x: tf.Tensor, training: bool) -> tf.Tensor:
        return model(x, training=training)


class Part(NamedTuple):
    network: Network
    indices: list[int]  # of its weights among the whole model's


@functools.lru_cache(64)
def parts_of(network: Network) -> list[Part]:
    """Each party's bottom network, and last the head."""
    place = {id(variable): at for at, variable in enumerate(network.variables)}

    def part(kind: type[Network], model: tf.keras.Model, outputs: int) -> Part:
        own = kind(
            model, functools.partial(tf.keras.models.clone_model, model), model.input_shape[1:], outputs
        )
        return Part(own, [place[id(variable)] for variable in model.weights])

    *bottoms, head = _nested(network.keras)
    return [*(part(Bottom, bottom, EMBEDDING) for bottom in bottoms), part(Network, head, network.classes)]


def split_blueprint(head: Any, bottoms: Any, parties: Parties, encoder: Encoder) -> Blueprint:
    """A new split model. `head` is anything that the `model` option takes."""
    held, classes = positions(parties, encoder), len(encoder.classes)
    by_party = bottoms if isinstance(bottoms, Mapping) else dict.fromkeys(held, bottoms)
    by_party = {str(party): bottom for party, bottom in by_party.items()}
    for party in sorted(by_party.keys() - held.keys()):
        raise unknown("party", party, held)
    top = blueprint(head, (EMBEDDING,), classes)
    network = top.network((EMBEDDING,), classes)
    with stateless.seeded_initializers(0):  # frozen random layers keep these weights
        made = [
            _bottom(party, by_party.get(party), len(own), linear=top.name == "logistic")
            for party, own in held.items()
        ]
    keras_head = network.with_weights(top.given) if top.given else network.rebuild()
    if not getattr(keras_head, "inputs", None):
        raise InputError("The head of a split model must be a Sequential or functional Keras model.")
    return _joined(f"split {top.name}", made, keras_head, list(held.values()), encoder)


def adapted(plan: Blueprint, parties: Parties, encoder: Encoder) -> Blueprint:
    """`plan`, made for `parties`, over the columns and categories that `encoder` has."""
    held, (width,) = positions(parties, encoder), encoder.shape
    whole = _template(plan.build)
    crops = sorted(layer.cropping for layer in whole.layers if isinstance(layer, layers.Cropping1D))
    if whole.input_shape[1] == width and crops == sorted(
        c for own in held.values() for c in _crops(own, width)
    ):
        return plan
    whole = plan.build(encoder.shape, len(encoder.classes))
    whole.set_weights([np.asarray(weight) for weight in plan.given or ()])
    *bottoms, head = _nested(whole)
    by_party = dict(zip(parties, bottoms, strict=True))
    resized = [_resized(party, by_party[party], len(own)) for party, own in held.items()]
    return _joined(plan.name, resized, head, list(held.values()), encoder)


def own_weights(part: Part, weights: Sequence[tf.Tensor]) -> Weights:
    return tuple(weights[index] for index in part.indices)


@functools.lru_cache(64)
def _template(build: Any) -> tf.keras.Model:
    return build((), 0)  # a split model's builder knows its own shape


def _nested(whole: tf.keras.Model) -> list[tf.keras.Model]:
    return [layer for layer in whole.layers if isinstance(layer, tf.keras.Model)]


def _bottom(party: str, given: Any, width: int, linear: bool) -> tf.keras.Model:
    if given is None:
        hidden = [] if linear else [layers.Dense(HIDDEN, "relu")]
        return tf.keras.Sequential([layers.Input((width,)), *hidden, layers.Dense(EMBEDDING)])
    model = import_named(given) if isinstance(given, str) else given
    if callable(model) and not isinstance(model, tf.keras.Model):
        model = model((width,))
    if not isinstance(model, tf.keras.Model):
        raise InputError(f"Party {party}'s bottom must be a Keras model, not a {type(model).__name__}.")
    model = _resized(party, model, width)
    if len(model.outputs) != 1:
        raise InputError(f"Party {party}'s bottom has {len(model.outputs)} outputs; it must have one.")
    return tf.keras.Model(model.input, layers.Dense(EMBEDDING)(layers.Flatten()(model.output)))


def _resized(party: str, model: tf.keras.Model, width: int) -> tf.keras.Model:
    """A copy for rows of `width`, with the weights of the layers whose shapes stay."""
    try:
        copy = tf.keras.models.clone_model(model, layers.Input((width,)))
    except (NotImplementedError, TypeError, ValueError) as error:
        raise InputError(
            f"Party {party}'s bottom must be a Sequential or functional model that can take its {width} "
            f"encoded values. Keras says: {str(error).strip()[:300]}"
        ) from error
    for new, old in zip(copy.weights, model.weights if model.built else ()):
        if new.shape == old.shape:
            new.assign(old)
    return copy


def _crops(own: np.ndarray, width: int) -> list[tuple[int, int]]:
    """How much to cut from each end of the row, for each unbroken stretch of these positions."""
    stretches = np.split(own, np.flatnonzero(np.diff(own) > 1) + 1)
    return [(int(stretch[0]), width - 1 - int(stretch[-1])) for stretch in stretches]


def _joined(
    name: str, bottoms: list[tf.keras.Model], head: tf.keras.Model, held: list[np.ndarray], encoder: Encoder
) -> Blueprint:
    row = layers.Input(encoder.shape)
    upright = layers.Reshape((*encoder.shape, 1))(row)
    embeddings = []
    for at, (bottom, own) in enumerate(zip(bottoms, held)):
        pieces = [layers.Cropping1D(crop)(upright) for crop in _crops(own, *encoder.shape)]
        columns = layers.Flatten()(layers.Concatenate(axis=1)(pieces) if pieces[1:] else pieces[0])
        embeddings.append(tf.keras.Model(bottom.input, bottom.output, name=f"bottom_{at}")(columns))
    top = tf.keras.Model(head.input, head.output, name="head")
    whole = tf.keras.Model(row, top(layers.Add()(embeddings) if embeddings[1:] else embeddings[0]))
    try:
        if architecture.foreign_parts(described := architecture.describe(whole)):
            architecture.build(described)
    except (InputError, NotImplementedError) as error:
        raise InputError(
            "A split model is saved as its layers' descriptions, so it takes no Lambda layer, and custom "
            "layers need get_config and keras.saving.register_keras_serializable."
        ) from error
    return dataclasses.replace(blueprint(whole, encoder.shape, max(2, whole.output_shape[1])), name=name)

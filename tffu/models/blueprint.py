"""From a model's name, builder, file or Keras object to a `Network` and its first weights."""

import dataclasses
import functools
import inspect
import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from tffu.errors import InputError, unknown
from tffu.models import architecture, stateless
from tffu.models.builtin import BUILDERS, Builder, Shape
from tffu.models.network import Network, Weights, input_shape_of
from tffu.plugins import import_named


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """A model that can be built anew: `build(shape of a row, classes)` gives a Keras model."""

    name: str
    build: Builder
    # The user's own weights. Frozen layers always keep them.
    given: Weights | None = dataclasses.field(default=None, compare=False, repr=False)

    def network(self, shape: Shape, classes: int) -> Network:
        """The same object for the same architecture, so that nothing is compiled twice."""
        return _network(self.build, tuple(shape), classes)

    def fresh_weights(self, network: Network, seed: int) -> Weights:
        weights = list(_fresh_weights(network, seed))
        if self.given is not None:
            for index in set(range(len(weights))) - {*network.trainable, *network.statistics}:
                weights[index] = self.given[index]
        return tuple(weights)


@functools.lru_cache(64)
def _network(build: Builder, shape: Shape, classes: int) -> Network:
    def rebuild() -> tf.keras.Model:
        return _built(build(shape, classes), shape)

    return Network(rebuild(), rebuild, shape, classes)


@functools.lru_cache(16)
def _fresh_weights(network: Network, seed: int) -> Weights:
    with stateless.seeded_initializers(seed):
        return weights_of(network.rebuild())


def weights_of(model: tf.keras.Model) -> Weights:
    return tuple(tf.constant(variable.numpy()) for variable in model.weights)


def _built(model: Any, shape: Shape) -> tf.keras.Model:
    if not isinstance(model, tf.keras.Model):
        raise InputError(f"The model must be a Keras model, not a {type(model).__name__}.")
    if not model.built:
        model(tf.zeros([1, *shape]))
    return model


def blueprint(model: Any, shape: Shape, classes: int) -> Blueprint:
    """Resolve the `model` option for rows of `shape`, and check that it suits them."""
    if isinstance(model, Blueprint):
        return model
    if isinstance(model, str) and model in BUILDERS:
        return Blueprint(model, BUILDERS[model])
    name, keras_model = _own_model(model, shape, classes)
    keras_model = _built(keras_model, shape)
    expected = input_shape_of(keras_model, shape)
    if math.prod(expected) != math.prod(shape) or [n for n in expected if n > 1] != [
        n for n in shape if n > 1
    ]:
        raise InputError(
            f"The model takes rows of shape {expected}, but the encoded rows have shape {shape}. "
            "To fit any data, give a function of (shape, classes) that builds the model."
        )
    made = Blueprint(name, _copier(keras_model), weights_of(keras_model))
    network = made.network(shape, classes)
    if network.outputs != classes:
        raise InputError(f"The model tells {network.outputs} classes apart, but the data has {classes}.")
    if not network.trainable:
        raise InputError("The model has no trainable weights: every layer is frozen.")
    return made


def _own_model(model: Any, shape: Shape, classes: int) -> tuple[str, Any]:
    if isinstance(model, tf.keras.Model):
        return "keras", model
    if callable(model):
        return f"{model.__module__}:{getattr(model, '__name__', 'function')}", _call(model, shape, classes)
    name = os.fspath(model)
    if name.lower().endswith(".keras"):
        try:
            return Path(name).name, tf.keras.models.load_model(name, compile=False, safe_mode=True)
        except (OSError, TypeError, ValueError) as error:
            raise InputError(f"Cannot load the model {name}: {str(error).splitlines()[0]}") from error
    if ":" in name:
        return name, _call(import_named(name), shape, classes)
    raise unknown("model", name, [*BUILDERS, "package.module:function", "FILE.keras"])


def _call(builder: Callable[..., Any], shape: Shape, classes: int) -> Any:
    parameters = inspect.signature(builder).parameters.values()
    required = sum(parameter.default is parameter.empty for parameter in parameters)
    with stateless.seeded_initializers(0):  # frozen random layers keep these weights
        return builder(shape, classes) if required else builder()


def _copier(model: tf.keras.Model) -> Builder:
    """A builder of copies of `model`, which is itself never changed."""
    try:
        described = architecture.describe(model)
        if not architecture.foreign_parts(described):
            return from_architecture(json.dumps(described))
        snapshot = stateless.copy_of(model)
    except (NotImplementedError, TypeError, ValueError) as error:
        raise InputError(
            "The model cannot be copied; give its custom layers a get_config method and register custom "
            f"functions with keras.saving.register_keras_serializable. Keras says: {str(error).strip()[:300]}"
        ) from error
    return lambda shape, classes: stateless.copy_of(snapshot)


@dataclasses.dataclass(frozen=True)
class _Described:
    text: str

    def __call__(self, shape: Shape, classes: int) -> tf.keras.Model:
        return architecture.build(json.loads(self.text))


def from_architecture(text: str) -> Builder:
    """The builder of a described architecture: equal for equal descriptions, also between processes."""
    return _Described(text)

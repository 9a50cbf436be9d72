"""Plain SGD, and any Keras optimiser, as a pure function over explicit state."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tffu.errors import InputError
from tffu.models import stateless
from tffu.models.network import Network

Tensors = Sequence[tf.Tensor]


class ClientOptimizer(NamedTuple):
    initialize: Callable[[], Tensors]
    # (state, trainable weights, gradients, learning rate) -> (state, trainable weights)
    update: Callable[[Tensors, Tensors, Tensors, tf.Tensor], tuple[Tensors, Tensors]]


def describe(optimizer: Any) -> str:
    """A name or a Keras optimiser as text that can be saved and hashed: "sgd", or its configuration."""
    if isinstance(optimizer, str) and (optimizer == "sgd" or optimizer.startswith("{")):
        return optimizer
    try:
        optimizer = tf.keras.optimizers.get(optimizer)
    except ValueError as error:
        raise InputError(
            f"Unknown client optimiser {optimizer!r}; try sgd, adam, rmsprop or adagrad."
        ) from error
    name, config = type(optimizer).__name__, optimizer.get_config()
    if not isinstance(optimizer, tf.keras.optimizers.Optimizer) or _class_named(name) is not type(optimizer):
        raise InputError(
            f"The client optimiser {name} is a legacy or unregistered class. Use one from keras.optimizers, "
            "or register yours with keras.saving.register_keras_serializable."
        )
    if isinstance(config["learning_rate"], dict) or config.get("use_ema"):
        raise InputError("A client optimiser starts anew each round, so it takes no schedule and no use_ema.")
    return json.dumps({"class": name, **config, "jit_compile": False}, default=float)


def own_learning_rate(described: str) -> float | None:
    return None if described == "sgd" else json.loads(described)["learning_rate"]


def _class_named(name: str) -> Any:
    registered = {item.__name__: item for item in tf.keras.saving.get_custom_objects().values()}
    return registered.get(name) or getattr(tf.keras.optimizers, name, None)


def build(described: str, network: Network) -> ClientOptimizer:
    variables = [network.variables[index] for index in network.trainable]
    if described == "sgd":

        def descend(state: Tensors, weights: Tensors, gradients: Tensors, rate: tf.Tensor) -> Any:
            moved = [weight - rate * gradient for weight, gradient in zip(weights, gradients)]
            return state, [
                new if old.constraint is None else old.constraint(new) for old, new in zip(variables, moved)
            ]

        return ClientOptimizer(list, descend)

    config = json.loads(described)
    kind = _class_named(name := config.pop("class"))
    if tf.keras.optimizers.Optimizer not in getattr(kind, "__mro__", ()):
        raise InputError(f"The client optimiser {name} is not registered with Keras in this process.")
    with tf.init_scope():
        optimizer = kind.from_config(config)
        optimizer.build(variables)
        slots = list(optimizer.variables)
        initial = [slot.numpy() for slot in slots]

    def update(state: Tensors, weights: Tensors, gradients: Tensors, rate: tf.Tensor) -> Any:
        with stateless.bound(
            [*slots, *variables, optimizer.learning_rate], [*state, *weights, rate]
        ) as moved:
            optimizer.apply_gradients(zip(gradients, variables))
        return moved[: len(slots)], moved[len(slots) : -1]

    return ClientOptimizer(lambda: [tf.constant(value) for value in initial], update)

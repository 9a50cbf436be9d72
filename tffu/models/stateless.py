"""Tracing Keras objects with tensors in place of their variables and random generators.

Keras 2 has no stateless call. Every use of Keras's and TensorFlow's non-public attributes that
stands in for one is in this file.
"""

import contextlib
import functools
import itertools
import random
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf
from keras.src import backend
from keras.src.engine import base_layer_v1, training_v1
from keras.src.saving.serialization_lib import SafeModeScope
from keras.src.utils import version_utils
from tensorflow.python.eager import context

_tracing = threading.RLock()
_thread = threading.local()


class _Bound:
    """Mixed into a variable's class for the length of a trace: reads and writes go to a tensor."""

    def _read_variable_op(self, no_copy: bool = False) -> tf.Tensor:
        return _thread.values[id(self)]

    value = read_value = _read_variable_op
    handle = property(_read_variable_op)  # only asked for to place other operations beside it

    def sparse_read(self, indices: tf.Tensor, name: str | None = None) -> tf.Tensor:
        return tf.gather(self.value(), indices)

    def assign(self, value: Any, *_: Any, **__: Any) -> tf.Tensor:
        _thread.values[id(self)] = tf.cast(value, self.value().dtype)
        return self.value()

    def assign_add(self, delta: Any, *_: Any, **__: Any) -> tf.Tensor:
        return self.assign(self.value() + delta)

    def assign_sub(self, delta: Any, *_: Any, **__: Any) -> tf.Tensor:
        return self.assign(self.value() - delta)


@functools.cache
def _bound_class(base: type) -> type:
    members = {name: member for name, member in vars(_Bound).items() if not name.startswith("__")}
    return type(base.__name__, (base,), members)


@contextlib.contextmanager
def bound(variables: Sequence[tf.Variable], values: Sequence[tf.Tensor]) -> Iterator[list[tf.Tensor]]:
    """Let `variables` stand for `values`. On leaving, the yielded list holds their last assigned values."""
    with _tracing:
        restore_classes()
        outer = getattr(_thread, "values", {})
        _thread.values = outer | {id(variable): value for variable, value in zip(variables, values)}
        classes: list[Any] = [type(variable) for variable in variables]
        final: list[tf.Tensor] = []
        try:
            for variable, base in zip(variables, classes):
                variable.__class__ = _bound_class(base)
            yield final
            final.extend(_thread.values[id(variable)] for variable in variables)
        finally:
            for variable, base in zip(variables, classes):
                variable.__class__ = base
            _thread.values = outer


class _SeededGenerator(backend.RandomGenerator):
    def __init__(self, seed: tf.Tensor, draws: Iterator[int]) -> None:
        super().__init__(rng_type=self.RNG_STATELESS)
        self._built, self._base, self._draws = True, seed, draws

    def make_seed_for_stateless_op(self) -> tf.Tensor:
        # XLA keeps only the low 32 bits of each half, so those must tell the draws apart.
        return self._base + tf.constant([next(self._draws) * 0x9E3779B1, 0], tf.int64)


@contextlib.contextmanager
def seeded(model: tf.keras.Model, seed: tf.Tensor) -> Iterator[None]:
    """Derive dropout and every other random layer's draws from `seed`, an int64 pair."""
    with _tracing:
        layers = [layer for layer in layers_of(model) if "_random_generator" in vars(layer)]
        own = [layer._random_generator for layer in layers]
        generator = _SeededGenerator(seed, itertools.count(1))
        try:
            for layer in layers:
                vars(layer)["_random_generator"] = generator
            yield
        finally:
            for layer, original in zip(layers, own):
                vars(layer)["_random_generator"] = original


def next_seed(layer: tf.keras.layers.Layer) -> tf.Tensor | None:
    """The seed of a random layer's next draw, inside `seeded`."""
    generator = layer._random_generator
    return generator.make_seed_for_stateless_op() if isinstance(generator, _SeededGenerator) else None


@contextlib.contextmanager
def seeded_initializers(seed: int) -> Iterator[None]:
    """Make the weights of models built here follow `seed`, leaving the process's seeds alone."""
    previous = getattr(backend._SEED_GENERATOR, "generator", None)
    backend._SEED_GENERATOR.generator = random.Random(seed)
    try:
        yield
    finally:
        backend._SEED_GENERATOR.generator = previous


def copy_of(model: tf.keras.Model) -> tf.keras.Model:
    """The same architecture with new weights. The model is already in memory, so its code is trusted."""
    custom = {type(layer).__name__: type(layer) for layer in layers_of(model)}
    with tf.keras.utils.custom_object_scope(custom), SafeModeScope(False):
        return type(model).from_config(model.get_config())


def unfuse_layer_normalization(model: tf.keras.Model) -> None:
    """oneDNN's fused kernel keeps the batch's size in itself, so threads that share it corrupt memory."""
    for layer in layers_of(model):
        if isinstance(layer, tf.keras.layers.LayerNormalization):
            vars(layer).update(_fused=False, _fused_can_be_used=lambda rank: False)


def restore_classes() -> None:
    """Building a model inside a TFF computation rebases its classes on Keras 1's, which breaks all others."""
    for new, old in ((tf.keras.Model, training_v1.Model), (tf.keras.layers.Layer, base_layer_v1.Layer)):
        for switched in old.__subclasses__():
            version_utils.swap_class(switched, new, old, use_v2=True)


def call_flat(function: Any, tensors: Sequence[tf.Tensor]) -> Any:
    """Call a concrete function without binding its arguments, which costs more than a small round."""
    return function._call_flat(list(tensors), function.captured_inputs)


def call_unoptimized(function: Any, tensors: Sequence[tf.Tensor]) -> Any:
    """`call_flat` without Grappler, which takes a fifth of a second over code that XLA optimises anyway."""
    eager = context.context()
    usual, eager.function_call_options = eager.function_call_options, _without_grappler()
    try:
        return call_flat(function, tensors)
    finally:
        eager.function_call_options = usual


@functools.cache
def _without_grappler() -> Any:
    config = tf.compat.v1.ConfigProto.FromString(
        context.context().function_call_options.config_proto_serialized
    )
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return context.FunctionCallOptions(config_proto=config)


def layers_of(model: tf.keras.Model) -> list[tf.keras.layers.Layer]:
    """Every layer at any depth, the model included."""
    return list(model._flatten_layers())


def logits_behind(output: tf.Tensor) -> tf.Tensor | None:
    """The input of the softmax or sigmoid that produced `output`, where Keras kept it."""
    return getattr(output, "_keras_logits", None)

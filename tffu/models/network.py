"""A Keras classifier as a pure function of its weights."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from keras import layers

from tffu import threads
from tffu.errors import InputError
from tffu.models import kernels, stateless, xla

Weights = tuple[tf.Tensor, ...]

# Input values in a batch that fits the cache. Convolutions multiply those of recordings and images.
_TABLE_BATCH_VALUES, _OTHER_BATCH_VALUES, _FEWEST_BATCH_ROWS = 2**17, 2**15, 64


class Output(NamedTuple):
    logits: tf.Tensor
    weights: Weights  # with BatchNormalization's statistics moved on
    penalty: tf.Tensor  # the model's regularisers


class Network:
    """The architecture of a classifier. It holds no state that calls change, so threads share it.

    `shape` and `classes` may be smaller than the Keras model's own: retraining without some rows can
    lose a category or a class. The missing inputs are then zero and the spare outputs ignored.
    """

    def __init__(
        self, model: tf.keras.Model, rebuild: Callable[[], tf.keras.Model], shape: Sequence[int], classes: int
    ) -> None:
        self.keras, self.rebuild, self.shape, self.classes = model, rebuild, tuple(shape), classes
        stateless.unfuse_layer_normalization(model)
        if not tf.config.list_physical_devices("GPU"):
            kernels.rearrange(model)
        self.xla = xla.suits(model)
        self.input_shape = input_shape_of(model, self.shape)
        self.outputs, self._ending = _inspect_output(model, self.input_shape)
        self.variables = list(model.weights)
        trained = {id(variable) for variable in model.trainable_weights}
        self.trainable = [index for index, variable in enumerate(self.variables) if id(variable) in trained]
        self.specs = tuple(tf.TensorSpec(variable.shape, variable.dtype) for variable in self.variables)
        # Statistics are averaged, never optimised; frozen weights and counters stay as they are.
        self.statistics = self._assigned_in_training()
        self.parameters = sum(self.specs[index].shape.num_elements() for index in self.trainable)

    def __call__(self, weights: Sequence[tf.Tensor], x: tf.Tensor, seed: tf.Tensor | None = None) -> Output:
        """Apply the model inside a `tf.function`. With a seed (an int64 pair) it runs in training mode."""
        training = seed is not None
        with (
            stateless.bound(self.variables, weights) as moved,
            stateless.seeded(self.keras, seed if training else tf.zeros(2, tf.int64)),
        ):
            logits = self.logits_of(self.keras, x, training)
            penalty = sum(self.keras.losses, tf.constant(0.0)) if training else tf.constant(0.0)
        return Output(logits, tuple(moved), penalty)

    def logits_of(self, model: tf.keras.Model, x: tf.Tensor, training: bool) -> tf.Tensor:
        """One logit a class from `model`, a copy of this architecture, whichever way it ends."""
        if self.input_shape != self.shape:
            spare = np.prod(self.input_shape) - np.prod(self.shape)
            x = tf.pad(x, [[0, 0], [0, spare]]) if spare else x
            x = tf.reshape(x, [-1, *self.input_shape])
        output = model(x, training=training)
        logits = output if self._ending == "logits" else stateless.logits_behind(output)
        if logits is None or (logits is not output and logits.shape.rank != output.shape.rank):
            logits = tf.math.log(tf.maximum(output, 1e-30))
            if self._ending == "sigmoid":
                logits -= tf.math.log(tf.maximum(1 - output, 1e-30))
        if logits.shape[-1] == 1:
            logits = tf.concat([tf.zeros_like(logits), logits], axis=1)
        return logits if self.outputs == self.classes else logits[:, : self.classes]

    def predict(self, weights: Sequence[tf.Tensor], x: np.ndarray) -> np.ndarray:
        """Logits of encoded rows, in batches that fit the cache, side by side."""
        if not len(x):  # an empty batch loses its shape in the convolutions
            return np.zeros((0, self.classes), np.float32)
        return np.concatenate(apply_to_batches(self._infer, weights, x, self.inference_batch))

    @property
    def inference_batch(self) -> int:
        values = _TABLE_BATCH_VALUES if len(self.shape) == 1 else _OTHER_BATCH_VALUES
        return max(_FEWEST_BATCH_ROWS, values // int(np.prod(self.shape)))

    def with_weights(self, weights: Sequence[tf.Tensor]) -> tf.keras.Model:
        """A new Keras model of this architecture."""
        model = self.rebuild()
        model.set_weights([np.asarray(weight) for weight in weights])
        return model

    @functools.cached_property
    def _infer(self) -> Any:
        return self.traced(lambda weights, x: self(weights, x).logits)

    def traced(self, function: Callable[[Weights, tf.Tensor], Any]) -> Any:
        """`function(weights, rows)`, ready for `apply_to_batches`."""
        signature = [self.specs, tf.TensorSpec([None, *self.shape])]
        return tf.function(function, autograph=False).get_concrete_function(*signature)

    def _assigned_in_training(self) -> list[int]:
        assigned: list[int] = []

        def train(weights: Weights, x: tf.Tensor) -> None:
            moved = self(weights, x, tf.zeros(2, tf.int64)).weights
            assigned.extend(index for index, weight in enumerate(weights) if moved[index] is not weight)

        if any(captured.dtype == tf.resource for captured in self.traced(train).graph.external_captures):
            names = {type(layer).__name__ for layer in stateless.layers_of(self.keras) if _has_state(layer)}
            raise InputError(
                f"The model keeps state outside its weights ({', '.join(sorted(names)) or 'a variable'}), "
                "which clients cannot share. Stateful RNNs and lookup tables are not supported."
            )
        return [index for index in assigned if self.specs[index].dtype.is_floating]


def apply_to_batches(traced: Any, weights: Sequence[tf.Tensor], x: np.ndarray, size: int) -> list[Any]:
    """The results for each `size` rows, as arrays, computed side by side."""
    *specs, row_spec = tf.nest.flatten(traced.structured_input_signature)
    tensors = [tf.convert_to_tensor(weight, spec.dtype) for weight, spec in zip(weights, specs, strict=True)]
    if not row_spec.shape.is_compatible_with(x.shape):  # a flat call checks nothing
        raise InputError(f"The model takes encoded rows of shape {row_spec.shape[1:]}, not {x.shape[1:]}.")

    def apply(start: int) -> Any:
        rows = tf.constant(x[start : start + size], tf.float32)
        return tf.nest.map_structure(np.asarray, stateless.call_flat(traced, [*tensors, rows]))

    return threads.side_by_side(apply, range(0, len(x), size))


def _has_state(layer: layers.Layer) -> bool:
    return not isinstance(layer, tf.keras.Model) and (layer.stateful or hasattr(layer, "lookup_table"))


def input_shape_of(model: tf.keras.Model, rows: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of one input of `model`. What it leaves open is taken from the data's `rows`."""
    inputs = getattr(model, "inputs", None)
    if not inputs:
        return rows
    if len(inputs) > 1:
        raise InputError(f"The model has {len(inputs)} inputs; tffu trains models with one.")
    declared = inputs[0].shape[1:]
    return rows if declared.is_compatible_with(rows) else tuple(size or 0 for size in declared)


def _inspect_output(model: tf.keras.Model, shape: tuple[int, ...]) -> tuple[int, str]:
    """The number of classes that `model` tells apart, and whether it ends in logits, softmax or sigmoid."""
    endings: list[tuple[int, str]] = []

    def trace(x: tf.Tensor) -> None:
        output = model(x, training=False)
        if not tf.is_tensor(output) or output.shape.rank != 2:
            raise InputError(
                "The model must give one row of class scores for each input row, and nothing else."
            )
        if output.dtype != tf.float32:
            raise InputError(f"The model computes in {output.dtype.name}; tffu trains float32 models.")
        last = output.op
        while last.type in ("Identity", "Reshape", "Squeeze"):
            last = last.inputs[0].op
        ending = {"Softmax": "softmax", "Sigmoid": "sigmoid"}.get(last.type, "logits")
        if ending == "sigmoid" and output.shape[1] > 1:
            raise InputError(
                "The model ends in several sigmoids (multi-label); use logits, softmax or one sigmoid."
            )
        if ending == "softmax" and output.shape[1] == 1:
            raise InputError("The model ends in a softmax over one unit, which is always 1; use a sigmoid.")
        endings.append((max(2, output.shape[1]), ending))

    tf.function(trace, autograph=False).get_concrete_function(tf.TensorSpec([None, *shape]))
    return endings[0]

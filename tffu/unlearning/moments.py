"""What each affine layer of a network is fed, and the second moments of that.

The moments are sums over rows, so clients can add theirs up. They tell which directions of a layer's
input some rows use, and so where its weights can change without touching other rows.
"""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from keras import layers

from tffu.models import stateless
from tffu.models.network import Network, Weights, apply_to_batches

_WIDEST = 1024  # a layer with more inputs than this has no moments: inverting them would cost too much
_POSITIONS = 12  # about this many of a row's patches or time steps are read
_BATCH = 128


class Affine(NamedTuple):
    """A trainable layer that computes `[inputs, 1] @ matrix`, by the positions of its weights."""

    kernel: int
    bias: int | None

    def matrix(self, weights: Any) -> tf.Tensor:
        kernel = tf.reshape(weights[self.kernel], [-1, weights[self.kernel].shape[-1]])
        return kernel if self.bias is None else tf.concat([kernel, weights[self.bias][None]], 0)

    def parts(self, matrix: tf.Tensor, like: Any) -> dict[int, tf.Tensor]:
        shape = like[self.kernel].shape
        if self.bias is None:
            return {self.kernel: tf.reshape(matrix, shape)}
        return {self.kernel: tf.reshape(matrix[:-1], shape), self.bias: matrix[-1]}


class Probe:
    """Reads a network's insides. Its head is the run of Dense layers that it ends with."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.layers: list[Affine] = []  # those with moments, in the order of their use
        self.body: list[Affine] = []  # the first of them, which come before the head
        self.last: Affine | None = None  # the layer that gives the logits, if it is trainable
        self._moments = network.traced(self._trace_moments)
        self._features = network.traced(self._trace_features)
        self.width = self._features.structured_outputs.shape[-1]  # of the features

    def moments(self, weights: Weights, x: np.ndarray) -> list[np.ndarray]:
        """For each of `layers`, the mean of u uᵀ over its inputs u."""
        batches = apply_to_batches(self._moments, weights, x, _BATCH)
        return [np.sum(parts, axis=0, dtype=np.float64) / len(x) for parts in zip(*batches)]

    def features(self, weights: Weights, x: np.ndarray) -> np.ndarray:
        """What the head is fed."""
        return np.concatenate(apply_to_batches(self._features, weights, x, self.network.inference_batch))

    def _trace_moments(self, weights: Weights, x: tf.Tensor) -> list[tf.Tensor]:
        calls, moments = self._calls(weights, x), {}
        for layer, inputs in calls:
            affine = self._affine(layer)
            if affine and affine not in moments and affine.matrix(weights).shape[0] <= _WIDEST:
                used = _patches(layer, inputs)
                used = used if affine.bias is None else tf.pad(used, [[0, 0], [0, 1]], constant_values=1)
                rows_per_patch = tf.cast(tf.shape(x)[0] / tf.shape(used)[0], tf.float32)
                moments[affine] = tf.matmul(used, used, transpose_a=True) * rows_per_patch
        head = [layer for layer, _ in _head(calls)]
        self.layers = list(moments)
        self.body = list(itertools.takewhile(lambda own: own not in map(self._affine, head), moments))
        if head and head[-1].units == self.network.outputs:
            self.last = self._affine(head[-1])
        return list(moments.values())

    def _trace_features(self, weights: Weights, x: tf.Tensor) -> tf.Tensor:
        calls = self._calls(weights, x)
        if head := _head(calls):
            return head[0][1]
        if calls:
            inputs = calls[-1][1]
            return tf.reduce_mean(inputs, range(1, inputs.shape.rank - 1))
        return tf.reshape(x, [-1, np.prod(self.network.shape)])

    def _calls(self, weights: Weights, x: tf.Tensor) -> list[tuple[Any, tf.Tensor]]:
        """Each use of an affine layer, with its input."""
        calls: list[tuple[Any, tf.Tensor]] = []
        with stateless.bound([], []), contextlib.ExitStack() as taps:  # no other thread traces meanwhile
            for layer in filter(_is_affine, stateless.layers_of(self.network.keras)):
                taps.enter_context(_tapped(layer, calls))
            self.network(weights, x)
        # An input inside a recurrent loop, or of a layer with several, cannot be read.
        return [call for call in calls if getattr(call[1], "graph", None) is x.graph]

    def _affine(self, layer: Any) -> Affine | None:
        trainable = {id(self.network.variables[at]): at for at in self.network.trainable}
        kernel = trainable.get(id(getattr(layer, "cell", layer).kernel))
        return None if kernel is None else Affine(kernel, trainable.get(id(getattr(layer, "bias", None))))


@functools.lru_cache(16)
def probe_of(network: Network) -> Probe:
    return Probe(network)


def damped(moments: np.ndarray, share: float) -> np.ndarray:
    """With `share` of the mean energy added in every direction, so that it can be inverted."""
    return moments + share * (np.trace(moments) / len(moments) or 1) * np.eye(
        len(moments), dtype=moments.dtype
    )


def _is_affine(layer: Any) -> bool:
    if type(layer) in (layers.Conv1D, layers.Conv2D):
        return (layer.groups, layer.data_format) == (1, "channels_last")
    return type(layer) in (layers.Dense, layers.LSTM, layers.GRU, layers.SimpleRNN)


@contextlib.contextmanager
def _tapped(layer: Any, calls: list[tuple[Any, tf.Tensor]]) -> Iterator[None]:
    own, call = vars(layer).get("call"), layer.call

    @functools.wraps(call)
    def tap(inputs: tf.Tensor, *arguments: Any, **options: Any) -> tf.Tensor:
        calls.append((layer, inputs))
        return call(inputs, *arguments, **options)

    vars(layer)["call"] = tap
    try:
        yield
    finally:
        del vars(layer)["call"]
        vars(layer).update({"call": own} if own else {})


def _head(calls: Sequence[tuple[Any, tf.Tensor]]) -> Sequence[tuple[Any, tf.Tensor]]:
    inner = [at for at, (_, inputs) in enumerate(calls) if inputs.shape.rank != 2]
    return calls[max(inner, default=-1) + 1 :]


def _patches(layer: Any, inputs: tf.Tensor) -> tf.Tensor:
    """A row for each of the vectors that the layer multiplies by its kernel, thinned out."""
    if inputs.shape.rank == 2:
        return inputs
    if not hasattr(layer, "kernel_size"):
        steps = np.prod([size or 1 for size in inputs.shape[1:-1]])
        return tf.reshape(inputs, [-1, inputs.shape[-1]])[:: _odd(steps / _POSITIONS)]
    sizes, rates = ([1, *(1, *pair)[-2:], 1] for pair in (layer.kernel_size, layer.dilation_rate))
    image = inputs if layer.rank == 2 else inputs[:, None]
    strides = [_odd((size or 1) / _POSITIONS ** (1 / layer.rank)) for size in image.shape[1:3]]
    padding = "VALID" if layer.padding == "valid" else "SAME"
    patches = tf.image.extract_patches(image, sizes, [1, *strides, 1], rates, padding)
    return tf.reshape(patches, [-1, patches.shape[-1]])


def _odd(stride: float) -> int:
    """An even stride would see only one phase of a signal that alternates."""
    return max(1, 2 * round((stride - 1) / 2) + 1)

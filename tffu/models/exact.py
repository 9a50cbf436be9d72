"""Fixed random features under a linear head: a model that is solved from sums over its rows.

Recordings get random convolutions in the manner of ROCKET (Dempster, Petitjean and Webb, 2020), images
pooled random convolutions, and tables random Fourier features (Rahimi and Recht, 2007). No feature is
fitted to any row. Logarithms keep them bounded, and make the data's units matter little.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from keras import layers

from tffu.data import Encoder
from tffu.errors import InputError

NAME = "exact"
FEATURES = 1024
MOST_INPUTS = 4096
Shape = tuple[int, ...]
# (the kernel's number, its input, stride, dilation) -> the input convolved with it, or multiplied by it
Apply = Callable[[int, tf.Tensor, int, int], tf.Tensor]

_TAPS, _DILATIONS, _LONG_ENOUGH = 9, (1, 2, 3, 4), 100
_PATCH, _CELLS = 5, 4
_FAINT, _FAINT_IN_IMAGES = 0.04, 0.3  # responses that count for little, relative to the row's size
_FINE = 4096.0  # a second view of each number, for columns in very small units
_TINY = 1e-20


def _span(shape: Shape) -> tuple[int, int, list[int]]:
    """Of a recording: the samples averaged into one, a kernel's taps, and the dilations that fit."""
    thinning = max(1, shape[0] // _LONG_ENOUGH)
    length = shape[0] // thinning
    taps = min(_TAPS, max(1, length // 2))
    return thinning, taps, [dilation for dilation in _DILATIONS if dilation * taps <= length]


def _kernel_shapes(shape: Shape) -> list[Shape]:
    if len(shape) == 2:
        _, taps, dilations = _span(shape)
        return [(taps, shape[1], FEATURES // 2 // len(dilations))] * len(dilations)
    if len(shape) == 3:
        return [(min(_PATCH, shape[0]), min(_PATCH, shape[1]), shape[2], FEATURES // _CELLS**2)]
    if math.prod(shape) > MOST_INPUTS:
        raise InputError(
            f"--model exact takes up to {MOST_INPUTS:,} values a row (64 for a column of text), "
            f"not {math.prod(shape):,}. --ignore some columns."
        )
    return [(2 * math.prod(shape), FEATURES // 2)]


def features(x: tf.Tensor, apply: Apply) -> tf.Tensor:
    """The features of raw rows. Each lies between -128 and 128."""
    shape = tuple(x.shape[1:])
    if len(shape) == 2:
        return _of_recordings(x, apply)
    if len(shape) == 3:
        return _of_images(x, apply)
    x = tf.reshape(x, [-1, math.prod(shape)])
    coarse = tf.math.asinh(x)
    angles = apply(0, tf.concat([coarse, tf.math.asinh(x * _FINE)], axis=1), 1, 1)
    return tf.concat([coarse, tf.math.cos(angles), tf.math.sin(angles)], axis=1)


def _relative(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each row over its own mean size, and the logarithm of that size."""
    size = tf.math.reduce_mean(tf.math.abs(x), axis=list(range(1, x.shape.rank)), keepdims=True) + _TINY
    return x / size, tf.reshape(tf.math.log(size), [-1, 1])


def _of_recordings(x: tf.Tensor, apply: Apply) -> tf.Tensor:
    thinning, _, dilations = _span(tuple(x.shape[1:]))
    relative, size = _relative(x)
    parts = [size]
    for number, dilation in enumerate(dilations):
        smooth = tf.nn.avg_pool1d(relative, thinning * dilation, thinning, "VALID")
        response = tf.nn.relu(apply(number, smooth, 1, dilation))
        strength = tf.math.log(tf.math.reduce_mean(response, axis=1) + _FAINT) + size
        # The share of positive responses, with a ramp for a step so that rounding cannot tip one over.
        parts += [strength, tf.math.reduce_mean(tf.math.minimum(response, _FAINT), axis=1) / _FAINT]
    return tf.concat(parts, axis=1)


def _of_images(x: tf.Tensor, apply: Apply) -> tf.Tensor:
    relative, size = _relative(x)
    response = tf.nn.relu(apply(0, relative, 1 + min(x.shape[1:3]) // 24, 1))
    cell = [math.ceil(length / _CELLS) for length in response.shape[1:3]]
    pooled = tf.math.log(tf.nn.avg_pool2d(response, cell, cell, "SAME") + _FAINT_IN_IMAGES)
    return tf.concat([tf.reshape(pooled, [-1, math.prod(pooled.shape[1:])]), size], axis=1)


def applying(kernels: Sequence[tf.Tensor]) -> Apply:
    """For computing `features` outside Keras, in the precision of their input."""

    def apply(number: int, x: tf.Tensor, stride: int, dilation: int) -> tf.Tensor:
        kernel = tf.cast(kernels[number], x.dtype)
        return (
            x @ kernel if kernel.shape.rank == 2 else tf.nn.convolution(x, kernel, stride, dilations=dilation)
        )

    return apply


def build(shape: Shape, classes: int) -> tf.keras.Model:
    """Its weights are the kernels, in order, then the head's matrix and bias."""
    shapes = _kernel_shapes(shape)
    fixed = {"use_bias": False, "trainable": False, "kernel_initializer": "zeros"}

    def apply(number: int, x: tf.Tensor, stride: int, dilation: int) -> tf.Tensor:
        *size, _, count = shapes[number]
        if not size:
            return layers.Dense(count, **fixed)(x)
        convolution = layers.Conv1D if len(size) == 1 else layers.Conv2D
        return convolution(count, size, stride, dilation_rate=dilation, **fixed)(x)

    rows = layers.Input(shape)
    return tf.keras.Model(rows, layers.Dense(classes)(features(rows, apply)))


def kernels_for(encoder: Encoder) -> tuple[tf.Tensor, ...]:
    """The same for every seed, and for all data of one form."""
    widths = tuple(column.width for column in encoder.columns) if encoder.kind == "table" else ()
    return _kernels(encoder.shape, widths or (1,) * math.prod(encoder.shape))


@functools.lru_cache(8)
def _kernels(shape: Shape, widths: tuple[int, ...]) -> tuple[tf.Tensor, ...]:
    random = np.random.RandomState(0)  # unlike a Generator's, its stream never changes between versions
    draw = {2: _temporal, 3: _spatial}.get(len(shape), functools.partial(_frequencies, widths=widths))
    return tuple(tf.constant(draw(random, own), tf.float32) for own in _kernel_shapes(shape))


def _few_of(random: np.random.RandomState, inputs: int, count: int, most: int) -> np.ndarray:
    """A mask [inputs, count] that gives each feature from one to `most` inputs."""
    ranks = random.rand(inputs, count).argsort(axis=0)
    return ranks <= random.randint(min(most, inputs), size=count)


def _temporal(random: np.random.RandomState, shape: Shape) -> np.ndarray:
    """Most ignore a channel's level; one in four sees it, and so the direction of gravity."""
    kernel = random.randn(*shape)
    kernel -= kernel.mean(axis=0) * (np.arange(shape[-1]) % 4 > 0) * (shape[0] > 1)
    return kernel * _few_of(random, shape[1], shape[2], most=6) / math.sqrt(shape[0])


def _spatial(random: np.random.RandomState, shape: Shape) -> np.ndarray:
    return random.randn(*shape) / math.sqrt(math.prod(shape[:-1]))


def _frequencies(random: np.random.RandomState, shape: Shape, widths: Sequence[int]) -> np.ndarray:
    """Each feature reads a few columns, at one of many scales."""
    count, is_number = shape[1], np.repeat(np.equal(widths, 1), widths)[:, None]
    read = np.repeat(_few_of(random, len(widths), count, most=3), widths, axis=0)
    scale = np.where(is_number, np.exp(random.uniform(math.log(0.3), math.log(10), read.shape)), 1.5)
    frequency, fine = random.randn(*read.shape) * scale * read, is_number & (random.rand(*read.shape) < 0.2)
    return np.concatenate([frequency * ~fine, frequency * fine / 4])

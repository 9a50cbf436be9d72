"""An LSTM whose two loops over time are compiled by XLA, with all other products taken out of them."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tffu.models.kernels.compiling import compiled, spare_rows

Gates = Sequence[tf.Tensor]  # input, forget, candidate and output, as in Keras


def fused(
    layer: Any, stock: Any, inputs: Any, mask: Any = None, training: Any = None, initial_state: Any = None
) -> tf.Tensor:
    if mask is not None or initial_state is not None or not tf.is_tensor(inputs) or None in inputs.shape[1:]:
        return stock(inputs, mask=mask, training=training, initial_state=initial_state)
    (_, steps, width), rows = inputs.shape, tf.shape(inputs)[0]
    by_time = tf.transpose(tf.pad(inputs, [[0, spare_rows(rows)], [0, 0], [0, 0]]), [1, 0, 2])
    flat = tf.reshape(tf.reverse(by_time, [0]) if layer.go_backwards else by_time, [-1, width])
    weights = layer.cell.kernel, layer.cell.recurrent_kernel, layer.cell.bias
    kernels, recurrent, biases = (tf.split(own, 4, axis=-1) for own in weights)
    drives = [tf.nn.bias_add(flat @ kernel, bias) for kernel, bias in zip(kernels, biases)]
    hidden = _recur(*(tf.reshape(drive, [steps, -1, layer.units]) for drive in drives), *recurrent)
    return (tf.transpose(hidden, [1, 0, 2]) if layer.return_sequences else hidden[-1])[:rows]


@tf.custom_gradient
def _recur(*tensors: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], list[tf.Tensor]]]:
    untaped = tuple(map(tf.stop_gradient, tensors))  # or a tape would differentiate the loops themselves
    drives, recurrent = untaped[:4], untaped[4:]
    hidden, cells, gates = _forward(drives, recurrent)

    def gradient(errors: tf.Tensor) -> list[tf.Tensor]:
        by_drive = _backward(errors, cells, gates, recurrent)
        flat = [-1, hidden.shape[-1]]
        earlier = tf.reshape(hidden[:-1], flat)
        return [*by_drive, *(tf.matmul(earlier, tf.reshape(own[1:], flat), True) for own in by_drive)]

    return hidden, gradient


@compiled
def _forward(drives: Gates, recurrent: Gates) -> tuple[tf.Tensor, tf.Tensor, Gates]:
    def step(state: Any, now: Gates) -> Any:
        hidden, cell, _ = state
        i, f, g, o = (drive + hidden @ kernel for drive, kernel in zip(now, recurrent))
        i, f, g, o = tf.sigmoid(i), tf.sigmoid(f), tf.tanh(g), tf.sigmoid(o)
        cell = f * cell + i * g
        return o * tf.tanh(cell), cell, (i, f, g, o)

    zero = tf.zeros_like(drives[0][0])
    return tf.scan(step, tuple(drives), (zero, zero, (zero,) * 4))


@compiled
def _backward(errors: tf.Tensor, cells: tf.Tensor, gates: Gates, recurrent: Gates) -> Gates:
    transposed, zero = [tf.transpose(kernel) for kernel in recurrent], tf.zeros_like(errors[0])

    def step(state: Any, now: Any) -> Any:
        (later, by_cell), (error, cell, earlier, (i, f, g, o)) = state, now
        by_hidden = error + sum(own @ kernel for own, kernel in zip(later, transposed))
        squashed = tf.tanh(cell)
        by_cell += by_hidden * o * (1 - squashed * squashed)
        by_drive = (
            by_cell * g * i * (1 - i),
            by_cell * earlier * f * (1 - f),
            by_cell * i * (1 - g * g),
            by_hidden * squashed * o * (1 - o),
        )
        return by_drive, by_cell * f

    earlier = tf.concat([zero[None], cells[:-1]], axis=0)
    return tf.scan(step, (errors, cells, earlier, tuple(gates)), ((zero,) * 4, zero), reverse=True)[0]

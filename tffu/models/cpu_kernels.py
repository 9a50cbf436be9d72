"""The same convolutions, max pooling and LSTMs, arranged so that TensorFlow's CPU kernels run them faster.

These rearrangements, each an identity, apply to stock layers in any model:
TensorFlow's MaxPoolGrad has no vectorised CPU kernel, so pooling by two is an elementwise maximum;
a bias and a ReLU commute with that maximum, so they follow it, on a fraction of the values;
a convolution with few filters leaves most vector lanes idle, so it takes two columns at a time,
its bias is added to whole rows, and the next convolution finds its input's gradient by kernel columns;
and an LSTM's loop of small operations becomes TensorFlow's one fused kernel.
"""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from keras import activations, layers

from tffu.models import stateless

_FEW_FILTERS = 8


def rearrange(model: tf.keras.Model) -> None:
    """Change how the layers of `model`, a private copy, compute. Their configuration stays as it is."""
    every = stateless.layers_of(model)
    # A model with several outputs could expose a convolution that also feeds a pool.
    simple = all(len(getattr(layer, "outputs", None) or ()) <= 1 for layer in every)
    narrow = {own.filters for own in every if _is_plain_convolution(own) and own.filters <= _FEW_FILTERS}
    for layer in every:
        if _is_plain_convolution(layer):
            convolve = functools.partial(_convolve, layer.convolution_op, layer.padding)
            if layer.rank == 2 and layer.built and layer.kernel.shape[-2] in narrow:
                convolve = functools.partial(_convolve_few_channels, convolve)
            vars(layer)["convolution_op"] = convolve
        elif _is_plain_lstm(layer):
            vars(layer)["call"] = functools.partial(_fused_lstm, layer, layer.call)
        elif _is_pool_by_two(layer):
            source = _only_source(layer) if simple else None
            if source is not None and _is_plain_convolution(source) and _commutes_with_maximum(source):
                vars(source)["call"] = functools.partial(_convolve_only, source)
                vars(layer)["call"] = functools.partial(_pool_then_finish, layer.pool_size, source)
            else:
                vars(layer)["call"] = functools.partial(_pool, layer.pool_size)


def _is_plain_convolution(layer: Any) -> bool:
    return (
        type(layer) in (layers.Conv1D, layers.Conv2D)
        and set(layer.strides) == set(layer.dilation_rate) == {layer.groups} == {1}
        and (layer.data_format, layer.padding != "causal") == ("channels_last", True)
    )


def _is_pool_by_two(layer: Any) -> bool:
    return (
        type(layer) in (layers.MaxPool1D, layers.MaxPool2D)
        and layer.strides == layer.pool_size
        and set(layer.pool_size) <= {1, 2, 4}
        and (layer.data_format, layer.padding) == ("channels_last", "valid")
    )


def _is_plain_lstm(layer: Any) -> bool:
    return (
        type(layer) is layers.LSTM
        and (layer.activation, layer.recurrent_activation) == (activations.tanh, activations.sigmoid)
        and layer.use_bias
        and not (layer.dropout or layer.recurrent_dropout)
        and not (layer.stateful or layer.time_major or layer.return_state)
    )


def _commutes_with_maximum(convolution: Any) -> bool:
    return (
        convolution.activation in (activations.relu, activations.linear)
        and not convolution.activity_regularizer
    )


def _only_source(layer: Any) -> Any:
    """The layer before, if each of the two is connected to the other alone."""
    if len(layer.inbound_nodes) != 1:
        return None
    source = layer.inbound_nodes[0].inbound_layers
    return source if len(source.inbound_nodes) == len(source.outbound_nodes) == 1 else None


def _convolve_only(convolution: Any, inputs: tf.Tensor) -> tf.Tensor:
    return convolution.convolution_op(inputs, convolution.kernel)


def _pool_then_finish(sizes: tuple[int, ...], convolution: Any, inputs: tf.Tensor) -> tf.Tensor:
    pooled = _pool(sizes, inputs)
    return convolution.activation(_add_bias(pooled, convolution.bias) if convolution.use_bias else pooled)


def _add_bias(values: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    width, filters = values.shape[-2:]
    if filters > _FEW_FILTERS or None in values.shape[1:]:
        return tf.nn.bias_add(values, bias)
    by_row = tf.nn.bias_add(tf.reshape(values, [-1, width * filters]), tf.tile(bias, [width]))
    return tf.reshape(by_row, [-1, *values.shape[1:]])


def _pool(sizes: tuple[int, ...], inputs: tf.Tensor) -> tf.Tensor:
    shape = inputs.shape.as_list()
    if None in shape[1:]:
        return tf.nn.max_pool(inputs, sizes, sizes, "VALID")
    for axis, size in enumerate(sizes, 1):
        if spare := shape[axis] % size:
            inputs = tf.split(inputs, [shape[axis] - spare, spare], axis)[0]
        inner = tf.TensorShape(shape[axis + 1 :]).num_elements()
        for _ in range(size // 2):
            inputs = _larger_of_pairs(tf.reshape(inputs, [-1, 2, inner]))
        shape[axis] //= size
        inputs = tf.reshape(inputs, [-1, *shape[1:]])
    return inputs


@tf.custom_gradient
def _larger_of_pairs(pairs: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    first, second = tf.unstack(pairs, axis=1)

    def gradient(upstream: tf.Tensor) -> tf.Tensor:
        to_second = tf.raw_ops.ReluGrad(gradients=upstream, features=second - first)
        return tf.stack([upstream - to_second, to_second], axis=1)

    return tf.maximum(first, second), gradient


def _convolve(
    stock: Callable[..., tf.Tensor], padding: str, inputs: tf.Tensor, kernel: tf.Tensor
) -> tf.Tensor:
    *rows, taps, channels, filters = kernel.shape
    width = inputs.shape[-2]
    known = inputs.shape.rank == kernel.shape.rank and None not in inputs.shape[1:]
    # The kernel and its shift by one must fill whole pairs, and so must "same" padding.
    fits = known and width % 2 == 0 and taps % (4 if padding == "same" else 2) == 1
    if filters > _FEW_FILTERS or not fits:
        return stock(inputs, kernel)
    before = [[0, 0]] * len(rows)
    shifted = [tf.pad(kernel, [*before, [shift, 1 - shift], [0, 0], [0, 0]]) for shift in (0, 1)]
    paired = tf.reshape(tf.concat(shifted, axis=-1), [*rows, (taps + 1) // 2, 2 * channels, 2 * filters])
    outputs = stock(tf.reshape(inputs, [-1, *inputs.shape[1:-2], width // 2, 2 * channels]), paired)
    return tf.reshape(outputs, [-1, *outputs.shape[1:-2], 2 * outputs.shape[-2], filters])


def _convolve_few_channels(
    convolve: Callable[..., tf.Tensor], inputs: tf.Tensor, kernel: tf.Tensor
) -> tf.Tensor:
    if inputs.shape.rank != 4 or None in inputs.shape[1:]:
        return convolve(inputs, kernel)

    @tf.custom_gradient
    def attached(outputs: tf.Tensor, inputs: tf.Tensor, kernel: tf.Tensor) -> Any:
        return outputs, lambda errors: (errors, _input_gradient(errors, kernel, inputs.shape), None)

    return attached(convolve(tf.stop_gradient(inputs), kernel), inputs, tf.convert_to_tensor(kernel))


def _input_gradient(errors: tf.Tensor, kernel: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
    """Each column of the kernel takes its own vector lanes, and the columns are then shifted and added."""
    (rows, taps, channels, filters), (height, width) = kernel.shape, errors.shape[1:3]
    top, left = (height + rows - 1 - shape[1]) // 2, (width + taps - 1 - shape[2]) // 2  # "same" padding
    padding = [[0, 0], [rows - 1 - top, shape[1] - height + top], [0, 0], [0, 0]]
    flipped = tf.reshape(tf.transpose(kernel[::-1], [0, 3, 1, 2]), [rows, 1, filters, taps * channels])
    columns = tf.reshape(tf.nn.conv2d(errors, flipped, 1, padding), [-1, width * taps * channels])
    by_tap = tf.unstack(tf.reshape(tf.transpose(columns), [width, taps, -1]), axis=1)
    total = tf.add_n([tf.pad(own, [[tap, taps - 1 - tap], [0, 0]]) for tap, own in enumerate(by_tap)])
    total = tf.reshape(total[left : left + shape[2]], [shape[2] * channels, -1])
    return tf.reshape(tf.transpose(total), [-1, *shape[1:]])


def _fused_lstm(
    layer: Any, stock: Any, inputs: Any, mask: Any = None, training: Any = None, initial_state: Any = None
) -> tf.Tensor:
    if mask is not None or initial_state is not None or not tf.is_tensor(inputs) or inputs.shape[1] is None:
        return stock(inputs, mask=mask, training=training, initial_state=initial_state)
    by_time, cell = tf.transpose(inputs, [1, 0, 2]), layer.cell
    start, no_peephole = tf.zeros([tf.shape(inputs)[0], layer.units]), tf.zeros([layer.units])
    hidden = tf.raw_ops.BlockLSTM(  # not V2, which has Keras's order of gates but a wrong gradient
        seq_len_max=inputs.shape[1],
        x=tf.reverse(by_time, [0]) if layer.go_backwards else by_time,
        cs_prev=start,
        h_prev=start,
        w=_cell_before_forget(tf.concat([cell.kernel, cell.recurrent_kernel], axis=0)),
        b=_cell_before_forget(cell.bias),
        forget_bias=0.0,
        cell_clip=-1.0,
        **dict.fromkeys(("wci", "wcf", "wco"), no_peephole),
    ).h
    return tf.transpose(hidden, [1, 0, 2]) if layer.return_sequences else hidden[-1]


def _cell_before_forget(weights: tf.Tensor) -> tf.Tensor:
    input_, forget, cell, output = tf.split(weights, 4, axis=-1)
    return tf.concat([input_, cell, forget, output], axis=-1)

"""Which of a model's layers are rearranged, and how."""

import contextlib
import contextvars
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf
from keras import activations, layers

from tffu.models import stateless, xla
from tffu.models.kernels import dense, dropout, lstm, patches, pooling, winograd

_LARGEST_POOL = 16
_stock = contextvars.ContextVar("stock_products", default=False)


def rearrange(model: tf.keras.Model) -> None:
    """Change how the layers of `model`, a private copy, compute. Their configuration stays as it is."""
    every, compiled = stateless.layers_of(model), xla.suits(model)
    # A model with several outputs could expose a convolution that also feeds a pool.
    simple = all(len(getattr(layer, "outputs", None) or ()) <= 1 for layer in every)
    calls: dict[Any, Any] = {}
    for layer in every:
        if _is_plain_convolution(layer):
            calls.setdefault(layer, functools.partial(_convolve, layer, (1,) * layer.rank))
        elif _is_plain_lstm(layer):
            calls[layer] = functools.partial(lstm.fused, layer, layer.call)
        elif compiled and type(layer) is layers.Dense:
            calls[layer] = functools.partial(_dense, layer, layer.call)
        elif not compiled and _is_plain_dropout(layer):
            calls[layer] = functools.partial(_drop, layer, layer.call)
        elif _is_plain_pool(layer):
            source = _only_source(layer) if simple else None
            if source is not None and _is_plain_convolution(source) and _commutes_with_maximum(source):
                calls[source] = lambda inputs: inputs
                calls[layer] = functools.partial(_convolve, source, layer.pool_size)
            else:
                calls[layer] = functools.partial(pooling.pool, layer.pool_size)
    for layer, call in calls.items():
        vars(layer)["call"] = call


@contextlib.contextmanager
def stock_products() -> Iterator[None]:
    """While tracing here, each kernel and bias is read by one stock operation, with the batch first."""
    token = _stock.set(True)
    try:
        yield
    finally:
        _stock.reset(token)


def _convolve(layer: Any, pool: Sequence[int], inputs: tf.Tensor) -> tf.Tensor:
    """The bias and the activation follow the pooling, on a fraction of the values."""
    free = not _stock.get() and inputs.shape.rank == layer.rank + 2 and None not in inputs.shape[1:]
    if free and _commutes_with_maximum(layer) and patches.suits(layer, pool, inputs.shape):
        return patches.convolve_and_pool(layer, pool, inputs)
    if free and winograd.suits(layer, inputs.shape):
        outputs = winograd.convolve(layer, inputs)
    else:
        outputs = layer.convolution_op(inputs, layer.kernel)
    return _finished(layer, pooling.pool(pool, outputs) if math.prod(pool) > 1 else outputs)


def _drop(layer: Any, stock: Any, inputs: Any, training: Any = None) -> tf.Tensor:
    free = training is True and not _stock.get() and isinstance(inputs, tf.Tensor)
    seed = stateless.next_seed(layer) if free and dropout.suits(inputs.shape) else None
    return stock(inputs, training=training) if seed is None else dropout.drop(inputs, layer.rate, seed)


def _dense(layer: Any, stock: Any, inputs: tf.Tensor) -> tf.Tensor:
    if _stock.get() or None in inputs.shape[1:] or inputs.dtype != tf.float32:
        return stock(inputs)
    outputs = dense.product(tf.reshape(inputs, [-1, inputs.shape[-1]]), tf.convert_to_tensor(layer.kernel))
    return _finished(layer, tf.reshape(outputs, [-1, *inputs.shape[1:-1], layer.units]))


def _finished(layer: Any, outputs: tf.Tensor) -> tf.Tensor:
    return layer.activation(tf.nn.bias_add(outputs, layer.bias) if layer.use_bias else outputs)


def _is_plain_convolution(layer: Any) -> bool:
    return (
        type(layer) in (layers.Conv1D, layers.Conv2D)
        and set(layer.dilation_rate) == {layer.groups} == {1}
        and (layer.data_format, layer.compute_dtype) == ("channels_last", "float32")
        and layer.padding != "causal"
    )


def _is_plain_pool(layer: Any) -> bool:
    return (
        type(layer) in (layers.MaxPool1D, layers.MaxPool2D)
        and layer.strides == layer.pool_size
        and math.prod(layer.pool_size) <= _LARGEST_POOL
        and (layer.data_format, layer.padding, layer.compute_dtype) == ("channels_last", "valid", "float32")
    )


def _is_plain_dropout(layer: Any) -> bool:
    return (
        type(layer) is layers.Dropout
        and (layer.noise_shape, layer.compute_dtype) == (None, "float32")
        and isinstance(layer.rate, float)
        and 0 < layer.rate < 1
    )


def _is_plain_lstm(layer: Any) -> bool:
    return (
        type(layer) is layers.LSTM
        and (layer.activation, layer.recurrent_activation) == (activations.tanh, activations.sigmoid)
        and (layer.use_bias, layer.compute_dtype) == (True, "float32")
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

"""Which models XLA should compile.

XLA fuses a whole epoch of small operations into one loop, which is worth 2-3x on dense and recurrent
models. Its CPU convolutions are many times slower than oneDNN's, so convolutional models stay out.
"""

import functools
from typing import Any

import tensorflow as tf
from keras import layers

from tffu.models import stateless

# None of these mixes the rows of a batch, so the padding that XLA's fixed shapes need is harmless.
_ROW_BY_ROW = (
    *(tf.keras.Sequential, layers.InputLayer, layers.Dense, layers.Flatten, layers.Reshape, layers.Dropout),
    *(layers.Activation, layers.ReLU, layers.LeakyReLU, layers.ELU, layers.PReLU, layers.Softmax),
    *(layers.Add, layers.Multiply, layers.Concatenate, layers.Cropping1D, layers.LayerNormalization),
    *(layers.Normalization, layers.Rescaling, layers.GlobalAveragePooling1D, layers.GlobalMaxPool1D),
)
_RECURRENT = (
    *(layers.LSTM, layers.GRU, layers.SimpleRNN, layers.Bidirectional),
    *(layers.LSTMCell, layers.GRUCell, layers.SimpleRNNCell),
)
# Past this size oneDNN's matrix product outruns XLA's by more than the fused loop saves.
_MAX_PARAMETERS = 200_000


def prepare(model: tf.keras.Model) -> bool:
    """Whether to compile `model`, a private copy. If so, its 1-D convolutions become matrix products."""
    every = stateless.layers_of(model)
    # On a GPU, recurrent layers are cuDNN's.
    recurrent = any(type(layer) in _RECURRENT for layer in every) and not tf.config.list_physical_devices(
        "GPU"
    )
    suits = model.count_params() <= _MAX_PARAMETERS and all(
        layer.activity_regularizer is None
        and (
            type(layer) in _ROW_BY_ROW
            or type(layer).__name__ == "Functional"
            or (recurrent and (type(layer) in _RECURRENT or _is_front_end(layer)))
        )
        for layer in every
    )
    for layer in every if suits else ():
        if type(layer) is layers.Conv1D:
            vars(layer)["convolution_op"] = functools.partial(_as_matrix_product, layer)
    return suits


def _is_front_end(layer: Any) -> bool:
    """What commonly feeds a recurrent layer, and costs little beside it."""
    if type(layer) is layers.Conv1D:
        return (layer.groups, layer.dilation_rate, layer.data_format) == (1, (1,), "channels_last")
    return type(layer) in (layers.MaxPool1D, layers.Embedding)


def _as_matrix_product(layer: Any, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    taps, stride, length = kernel.shape[0], layer.strides[0], inputs.shape[1]
    if layer.padding == "same":
        spare = max(0, taps - (length - 1) % stride - 1)
        inputs, length = tf.pad(inputs, [[0, 0], [spare // 2, spare - spare // 2], [0, 0]]), length + spare
    patches = tf.concat([inputs[:, tap : length - taps + tap + 1 : stride] for tap in range(taps)], axis=2)
    products = tf.reshape(patches, [-1, patches.shape[2]]) @ tf.reshape(kernel, [-1, layer.filters])
    return tf.reshape(products, [-1, patches.shape[1], layer.filters])

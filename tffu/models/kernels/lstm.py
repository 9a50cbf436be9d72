"""An LSTM's loop of small operations as TensorFlow's one fused kernel."""

from typing import Any

import tensorflow as tf


def fused(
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

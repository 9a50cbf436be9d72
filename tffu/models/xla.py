"""Which models XLA should compile.

XLA fuses a whole epoch of small operations into one loop, which doubles a dense model's speed. Its CPU
convolutions are many times slower than oneDNN's. A recurrent layer's gradient makes it take the weights for
constants, and so compile again at every call.
"""

from collections.abc import Sequence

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
# Past this size oneDNN's matrix product outruns XLA's by more than the fused loop saves.
_MAX_PARAMETERS = 200_000


def suits(model: tf.keras.Model) -> bool:
    return model.count_params() <= _MAX_PARAMETERS and all(
        (type(layer) in _ROW_BY_ROW or type(layer).__name__ == "Functional")
        and layer.activity_regularizer is None
        for layer in stateless.layers_of(model)
    )


def zero_reading(weights: Sequence[tf.Tensor]) -> tf.Tensor:
    """A zero that depends on `weights`. Added to a loop's state, it stops XLA from updating them in place.

    In place, LLVM's check for overlapping arrays fails, and the update runs one number at a time.
    """
    kernels = [weight for weight in weights if weight.shape.rank == 2 and weight.dtype == tf.float32]
    return sum((0.0 * kernel[0, 0] for kernel in kernels), tf.constant(0.0))

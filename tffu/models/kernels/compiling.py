"""Pieces of a layer that XLA compiles, inside a step that it does not."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

_FEW_ROWS, _ROWS = 8, 32


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Each shape of layer needs its own trace, for which a plain call would log a warning."""
    jitted = tf.function(function, jit_compile=True, autograph=False)
    return lambda *arguments: jitted.get_concrete_function(*arguments)(*arguments)


def spare_rows(rows: tf.Tensor) -> tf.Tensor:
    """XLA compiles for each size of batch, so sizes are rounded up by this many rows."""
    return -rows % tf.where(rows > _FEW_ROWS, _ROWS, _FEW_ROWS)

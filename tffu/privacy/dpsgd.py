"""DP-SGD as a gradient rule.

Abadi et al., "Deep Learning with Differential Privacy", 2016. Neighbours differ in that one row
contributes nothing. Each client noises its own steps, so the server is not trusted.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from keras import layers

from tffu.federated.batches import Plan, padded
from tffu.federated.rules import Batch, Step, masked_mean, row_losses
from tffu.models.kernels import stock_products
from tffu.models.network import Network, Weights
from tffu.models.stateless import layers_of
from tffu.privacy.gradient_noise import secret_noise
from tffu.privacy.noise import Entropy

# Layers that keep the rows of a batch apart, so that one backward pass holds every row's own gradient.
_ROW_WISE = (
    *(tf.keras.Sequential, layers.InputLayer, layers.Dense, layers.Conv1D, layers.Conv2D, layers.Dropout),
    *(layers.Flatten, layers.Reshape, layers.Activation, layers.ReLU, layers.LeakyReLU, layers.Softmax),
    *(layers.MaxPool1D, layers.MaxPool2D, layers.AvgPool1D, layers.AvgPool2D, layers.Add, layers.Concatenate),
    *(layers.GlobalAvgPool1D, layers.GlobalAvgPool2D, layers.GlobalMaxPool1D, layers.GlobalMaxPool2D),
)
_MUCH_PADDED = range(32, 129)  # widths of a batch; for others, a second step is not worth compiling


def poisson_plan(rows: Sequence[np.ndarray], rate: float, steps: int, entropy: Entropy) -> Plan:
    """Poisson-sampled batches, and noise seeds, that no saved seed can reproduce."""
    drawn = [entropy.poisson_cells(len(own), rate, steps) for own in rows]
    step = np.concatenate([client * steps + step for client, (step, _) in enumerate(drawn)])
    sizes = np.bincount(step, minlength=len(rows) * steps)
    # One width for every round, so that XLA compiles once. A rare larger batch widens it; none is cut.
    usual = rate * max(map(len, rows))
    width = max(int(usual + 4.5 * usual**0.5), sizes.max())
    batches = np.full((padded(len(sizes)), width + -width % 16), -1, np.int32)
    seats = np.arange(len(step)) - (np.cumsum(sizes) - sizes)[step]
    batches[step, seats] = np.concatenate([own[chosen] for own, (_, chosen) in zip(rows, drawn)])
    first = np.arange(len(rows), dtype=np.int32) * steps
    return Plan(batches, first, np.full_like(first, steps), entropy.words(len(rows)).view(np.int64))


def dpsgd(network: Network, weights: Weights, batch: Batch) -> Step:
    """Reads the hyperparameters `clip`, `deviation`, `expected` (rows in a batch) and `secret`."""
    batch = batch._replace(
        mask=tf.where(batch.rows["y"] < 0, 0.0, batch.mask)
    )  # a class that the schema lacks
    sums, loss = _sparing_padding(network, weights, batch)
    noise = secret_noise([total.shape for total in sums], batch.seed, batch.hyper["secret"])
    deviation, expected = batch.hyper["deviation"], batch.hyper["expected"]
    return Step([(total + deviation * own) / expected for total, own in zip(sums, noise)], weights, loss)


def _sparing_padding(network: Network, weights: Weights, batch: Batch) -> tuple[list[tf.Tensor], tf.Tensor]:
    """The sums of the clipped gradients, and the mean loss.

    Under XLA, half of a small Poisson batch is padding. So a narrower step is compiled for those that fit it.
    """

    def of_first(count: int | None) -> tuple[list[tf.Tensor], tf.Tensor]:
        rows = {name: column[:count] for name, column in batch.rows.items()}
        own = batch._replace(rows=rows, mask=batch.mask[:count])
        sums, losses = _in_one_pass(network, weights, own) or _row_by_row(network, weights, own)
        # Flat, or XLA writes the new weights over them, in a loop that takes one number at a time.
        return [tf.reshape(total, [-1]) for total in sums], masked_mean(losses, own.mask)

    if (width := batch.mask.shape[0]) in _MUCH_PADDED:
        narrow = 8 * round((width - 3 * width**0.5) / 8)
        sums, loss = tf.cond(
            tf.reduce_any(batch.mask[narrow:] > 0), lambda: of_first(None), lambda: of_first(narrow)
        )
    else:
        sums, loss = of_first(None)
    return [tf.reshape(total, network.specs[at].shape) for total, at in zip(sums, network.trainable)], loss


def _factors(squares: Sequence[tf.Tensor], batch: Batch) -> tf.Tensor:
    """What scales each row's gradient to the clipping norm at most, and padding to nothing."""
    return batch.mask * batch.hyper["clip"] / tf.maximum(tf.sqrt(tf.add_n(squares)), batch.hyper["clip"])


def _squares(rows: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.square(rows), list(range(1, rows.shape.rank)))


def _row_by_row(network: Network, weights: Weights, batch: Batch) -> tuple[list[tf.Tensor], tf.Tensor]:
    """For any model: each row is a batch of its own, so no layer can mix rows."""

    def add(row: tf.Tensor, sums: list[tf.Tensor], losses: tf.Tensor) -> tuple:
        rows = {name: column[row][None] for name, column in batch.rows.items()}
        own = batch._replace(rows=rows, mask=batch.mask[row][None])
        trainable = [weights[index] for index in network.trainable]
        with tf.GradientTape() as tape:
            tape.watch(trainable)
            output = network(weights, rows["x"], batch.seed + tf.cast([row + 1, 0], tf.int64))
            loss = row_losses(output.logits, own)[0] + output.penalty
        gradients = tape.gradient(loss, trainable, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]
        factor = _factors([_squares(gradient[None]) for gradient in gradients], own)[0]
        sums = [tf.ensure_shape(total + factor * part, total.shape) for total, part in zip(sums, gradients)]
        return row + 1, sums, losses + loss * tf.one_hot(row, tf.size(losses))

    start = (
        0,
        [tf.zeros(network.specs[index].shape) for index in network.trainable],
        tf.zeros_like(batch.mask),
    )
    return tf.while_loop(lambda row, *_: row < tf.size(batch.mask), add, start, parallel_iterations=1)[1:]


def _in_one_pass(
    network: Network, weights: Weights, batch: Batch
) -> tuple[list[tf.Tensor], tf.Tensor] | None:
    """For dense and convolutional layers: each row's gradient from a layer's input and its output's gradient.

    Goodfellow, "Efficient Per-Example Gradient Computations", 2015. A dense layer's is never formed.
    """
    if not all(map(_keeps_rows_apart, layers_of(network.keras))):
        return None
    marked = [tf.identity(weight) for weight in weights]  # so that every reader of these is the model
    with stock_products():
        output = network(marked, batch.rows["x"], batch.seed)
    uses = [use for index in network.trainable if (use := _only_use(marked[index]))]
    if len(uses) < len(network.trainable):
        return None
    losses = row_losses(output.logits, batch)
    errors = tf.gradients(losses, [use.outputs[0] for use in uses], unconnected_gradients="zero")
    parts = [_row_gradients(use, error) for use, error in zip(uses, errors)]
    factors = _factors([_squares(own) * (1.0 if x is None else _squares(x)) for x, own in parts], batch)
    sums = [
        tf.tensordot(factors, own, 1) if x is None else tf.transpose(x) @ (factors[:, None] * own)
        for x, own in parts
    ]
    return sums, losses


def _keeps_rows_apart(layer: layers.Layer) -> bool:
    if type(layer) in (layers.Dense, layers.Conv1D, layers.Conv2D):
        # Further axes, and dilation, are handled by folding them into the batch.
        if not layer.inbound_nodes or len(layer.get_input_shape_at(0)) != getattr(layer, "rank", 0) + 2:
            return False
        convolves = type(layer) is not layers.Dense
        if convolves and (layer.groups, max(layer.dilation_rate), layer.data_format) != (
            1,
            1,
            "channels_last",
        ):
            return False
    own_code = not getattr(getattr(layer, "activation", layers.Dense), "__module__", "").startswith("keras.")
    unusual = own_code or getattr(layer, "axis", -1) != -1 or layer.activity_regularizer
    return (type(layer) in _ROW_WISE or type(layer).__name__ == "Functional") and not unusual


def _only_use(weight: tf.Tensor) -> tf.Operation | None:
    """The one product, convolution or bias that reads `weight`; None if it is shared or regularised."""
    uses = weight.consumers()
    if len(uses) == 1 and uses[0].type == "ExpandDims":  # Conv1D is Conv2D on a row of height 1
        uses = uses[0].outputs[0].consumers()
    if len(uses) != 1 or uses[0].type not in ("MatMul", "BiasAdd", "Conv2D"):
        return None
    return uses[0]


def _row_gradients(use: tf.Operation, error: tf.Tensor) -> tuple[tf.Tensor | None, tf.Tensor]:
    """Each row's gradient, or for a dense kernel the two vectors whose outer product it is."""
    if use.type == "MatMul":
        return use.inputs[0], error
    if use.type == "BiasAdd":
        return None, tf.reduce_sum(error, list(range(1, error.shape.rank - 1)))
    size = [1, *use.inputs[1].shape[:2], 1]
    strides, dilations, padding = (use.get_attr(name) for name in ("strides", "dilations", "padding"))
    patches = tf.image.extract_patches(use.inputs[0], size, strides, dilations, padding.decode())
    return None, tf.einsum("bhwk,bhwo->bko", patches, error)

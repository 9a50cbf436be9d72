import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from tffu.errors import InputError
from tffu.models import builtin, kernels
from tffu.models.blueprint import blueprint
from tffu.models.kernels import dropout
from tffu.models.network import Network


def branching():
    x = layers.Input((12, 2))
    features = layers.Conv1D(4, 3, activation="relu")(x)
    both = [layers.Flatten()(layers.MaxPool1D()(features)), layers.Flatten()(features)]
    return tf.keras.Model(x, layers.Concatenate()(both))


def stack(shape, *parts):
    return tf.keras.Sequential([layers.Input(shape), *parts])


MODELS = {
    "lenet5": lambda: builtin.lenet5((28, 28, 1), 4),
    "har-cnn": lambda: builtin.har_cnn((61, 3), 4),
    "branching": branching,
    "odd sizes": lambda: stack((11, 9, 2), layers.Conv2D(3, 3, activation="relu"), layers.MaxPool2D()),
    "same, 3 taps": lambda: stack((8, 8, 1), layers.Conv2D(3, 3, padding="same"), layers.MaxPool2D((4, 1))),
    "few channels": lambda: stack(
        (9, 7, 2), layers.Conv2D(3, 1), layers.Conv2D(3, (4, 2), padding="same"), layers.Conv2D(9, (2, 3))
    ),
    "strides": lambda: stack(
        (13, 14, 3), layers.Conv2D(20, (3, 4), strides=(2, 3), padding="same"), layers.MaxPool2D((3, 2))
    ),
    "stride past the taps": lambda: stack((23, 2), layers.Conv1D(4, 2, strides=3, padding="same")),
    "too large for patches": lambda: stack((70, 70, 1), layers.Conv2D(2, 5), layers.MaxPool2D(3)),
    "winograd": lambda: stack(
        (31, 32),
        layers.Conv1D(32, 3, activation="tanh"),
        layers.Conv1D(33, 4, padding="same", use_bias=False),
        layers.Conv1D(40, 5, activation="relu"),
        layers.MaxPool1D(3),
    ),
    "dense": lambda: stack((3, 70), layers.Dense(70, "relu"), layers.Flatten(), layers.Dense(3)),
    "even taps": lambda: stack((16, 2), layers.Conv1D(3, 4, use_bias=False), layers.MaxPool1D(4)),
    "not monotone": lambda: stack((16, 2), layers.Conv1D(3, 5, activation="gelu"), layers.MaxPool1D()),
    "causal": lambda: stack((16, 2), layers.Conv1D(3, 5, padding="causal"), layers.MaxPool1D(3)),
    "lstm": lambda: stack(
        (6, 2), layers.Bidirectional(layers.LSTM(3, return_sequences=True)), layers.LSTM(2)
    ),
    "lstm of one step": lambda: stack((1, 2), layers.LSTM(3, go_backwards=True)),
    "masked lstm": lambda: stack((6, 2), layers.Masking(), layers.LSTM(3)),
    "nested": lambda: stack((16, 2), stack((16, 2), layers.Conv1D(3, 5, padding="same")), layers.MaxPool1D()),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("ties", [False, True])
def test_outputs_and_gradients_equal_stock_keras(name, ties):
    assert_equal_to_stock(MODELS[name](), np.random.default_rng(0), ties)


@pytest.mark.parametrize("seed", range(30))
def test_any_convolution_and_pool_equal_stock_keras(seed):
    generator, rank = np.random.default_rng(seed), 1 + seed % 2

    def sizes(low, high):
        return tuple(generator.integers(low, high, rank).tolist())

    convolution = (layers.Conv1D, layers.Conv2D)[rank - 1](
        generator.choice([1, 5, 32]),
        sizes(1, 6),
        strides=sizes(1, 4) if seed % 3 == 0 else 1,
        padding=str(generator.choice(["same", "valid"])),
        activation="relu",
    )
    pool = (layers.MaxPool1D, layers.MaxPool2D)[rank - 1](sizes(1, 4))
    shape = (*sizes(24, 31), generator.choice([1, 3, 32]))
    assert_equal_to_stock(stack(shape, convolution, pool), generator, ties=False)


def assert_equal_to_stock(model, generator, ties):
    model.set_weights([generator.normal(0, 0.2, w.shape) for w in model.get_weights()])
    x = generator.normal(size=(5, *model.input_shape[1:])).astype(np.float32)
    x[:2] *= not ties
    x = tf.constant(x)

    def evaluate():
        with tf.GradientTape() as tape:
            tape.watch(x)
            output = model(x)
            loss = tf.reduce_sum(output**2)
        return [output, *tape.gradient(loss, model.weights if ties else [*model.weights, x])]

    stock = evaluate()
    kernels.rearrange(model)
    for ours, theirs in zip(evaluate(), stock, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5 * np.abs(theirs).max())


def test_prediction_refuses_rows_that_a_reshape_would_take_for_others():
    plan = blueprint("mlp", (4,), 2)
    network = plan.network((4,), 2)
    weights = [np.asarray(weight, np.float64) for weight in plan.fresh_weights(network, 0)]
    assert network.predict(weights, np.zeros((3, 4))).shape == (3, 2)
    with pytest.raises(InputError, match=r"shape \(4,\), not \(8,\)"):
        network.predict(weights, np.zeros((3, 8)))


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_keeps_values_independently_and_at_its_rate(rate):
    def kept(seed):
        output = dropout.drop(tf.ones([201, 40, 50]), rate, tf.constant([seed, 0], tf.int64)).numpy()
        assert np.unique(output) == pytest.approx([0, 1 / (1 - rate)])
        return ((output > 0).reshape(201, -1) - (1 - rate)) / np.sqrt(rate * (1 - rate))

    one, other = kept(0), kept(1)
    down, across = one[1:] * one[:-1], one[:, 1:] * one[:, :-1]
    for standard in (one, one * other, down, across, down[:, 1:] * down[:, :-1]):
        assert abs(standard.mean()) < 4 / np.sqrt(standard.size)
    overlaps = (one @ one.T)[np.triu_indices(201, 1)] / np.sqrt(2000)
    assert overlaps.std() == pytest.approx(1, abs=0.03), "no two rows are more alike than by chance"


def test_wide_dropout_acts_in_training_alone_and_each_layer_draws_its_own():
    model = stack((600, 1), layers.Dropout(0.5), layers.Dropout(0.5), layers.MaxPool1D(1), layers.Flatten())
    network = Network(model, None, (600, 1), 600)

    @tf.function
    def output_and_gradient(seed):
        x = tf.ones([11, 600, 1])
        output = network((), x, seed).logits
        return output, tf.gradients(output, x)[0][..., 0]

    seed = tf.constant([3, 0], tf.int64)
    output, gradient = output_and_gradient(seed)
    assert np.mean(output > 0) == pytest.approx(0.25, abs=0.02)
    assert np.array_equal(output, gradient) and np.array_equal(output, output_and_gradient(seed)[0])
    assert not np.array_equal(output, output_and_gradient(seed + 1)[0])
    assert (network.predict((), np.ones((2, 600, 1))) == 1).all()


@pytest.mark.parametrize("shape", [(108,), (9, 12)])
def test_layer_normalization_is_right_for_unequal_batches_side_by_side(shape):
    model = stack(shape, layers.LayerNormalization(epsilon=0.1), layers.Flatten(), layers.Dense(2))
    generator = np.random.default_rng(0)
    model.set_weights([generator.normal(0, 0.5, w.shape) for w in model.get_weights()])
    x = generator.normal(size=(2000, *shape)).astype(np.float32)
    stock, network = model(x), Network(model, None, shape, 2)
    traced = network.traced(lambda weights, x: network(weights, x).logits)
    assert not any("FusedBatchNorm" in op.type for op in traced.graph.get_operations())
    for _ in range(20):
        np.testing.assert_allclose(network.predict(model.get_weights(), x), stock, atol=1e-4)

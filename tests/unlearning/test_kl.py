import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tffu
from tffu.unlearning import kl_unlearn

GENERATOR = np.random.default_rng(0)
FORGET, REMAINING, THIRD = (GENERATOR.normal(size=(rows, 4)).astype(np.float32) for rows in (8, 8, 1))
LABELS = GENERATOR.integers(2, size=8)


def keras_steps(model, probabilities, lambda_, remaining):
    """Three steps of Algorithm 1 with Keras's own losses and optimiser."""
    target, optimizer = probabilities(model(THIRD)), tf.keras.optimizers.legacy.SGD(0.1)
    for _ in range(3):
        with tf.GradientTape() as tape:
            loss = lambda_ * tf.keras.losses.KLDivergence()(probabilities(model(FORGET)), target)
            if remaining:
                kept = probabilities(model(REMAINING))
                loss += (1 - lambda_) * tf.keras.losses.SparseCategoricalCrossentropy()(LABELS, kept)
        optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_weights), model.trainable_weights))


@pytest.mark.parametrize(
    "units, ending, probabilities, remaining",
    [
        (3, None, tf.nn.softmax, True),
        (3, "softmax", tf.identity, False),
        (1, "sigmoid", lambda p: tf.concat([1 - p, p], 1), True),
    ],
)
def test_the_step_is_the_papers(units, ending, probabilities, remaining):
    seeded = tf.keras.initializers.GlorotUniform(0)
    hidden = layers.Dense(5, "tanh", kernel_initializer=seeded, trainable=units > 1)
    model = tf.keras.Sequential(
        [layers.Input([4]), hidden, layers.Dense(units, ending, kernel_initializer=seeded)]
    )
    before, kept = model.get_weights(), (REMAINING, LABELS) if remaining else (None, None)
    result = kl_unlearn(model, FORGET, *kept, THIRD, lambda_=0.6, steps=3, learning_rate=0.1, batch_size=8)
    assert all(map(np.array_equal, before, model.get_weights()))
    keras_steps(model, probabilities, 0.6, remaining)
    assert not np.allclose(before[-2], model.get_weights()[-2], atol=1e-3)
    for own, expected in zip(result.get_weights(), model.get_weights()):
        np.testing.assert_allclose(own, expected, atol=1e-5)


@pytest.mark.parametrize(
    "arguments, options, message",
    [
        ((FORGET[:0],), {}, "at least one row"),
        ((FORGET, REMAINING[:, :3], LABELS), {}, "x_remaining has rows of shape"),
        ((FORGET, REMAINING, LABELS + 2), {}, "class from 0 to 1"),
        ((FORGET, REMAINING), {}, "y_remaining"),
        ((FORGET,), {"lambda_": -0.1}, "between 0 and 1"),
    ],
)
def test_bad_input_to_the_keras_step(arguments, options, message):
    with pytest.raises(tffu.InputError, match=message):
        kl_unlearn(tf.keras.Sequential([layers.Input([4]), layers.Dense(2)]), *arguments, **options)


def test_the_protocol_sends_the_model_down_up_and_out_to_all(run):
    assert tffu.forget(run, client="a", fraction=0.3, method="kl").summary()["transfers"] == 1 + 1 + 4


def test_without_reserved_rows_noise_serves(frame, train):
    run = train(frame, reserve=0, rounds=1)
    with pytest.raises(tffu.InputError, match="--third-party noise"):
        tffu.forget(run, client="d", method="kl")
    result = tffu.forget(run, client="d", method="kl", third_party="noise")
    assert not np.array_equal(result.model.weights[0], run.model.weights[0])

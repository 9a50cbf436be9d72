import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from support import gap, table, waves

import tffu
from tffu.federated import client_optimizers, rules
from tffu.federated.local import train_locally
from tffu.models.blueprint import blueprint

SHAPE = (24, 2)


class Scale(layers.Layer):
    def build(self, shape):
        self.factor = self.add_weight("factor", shape[-1:], initializer="ones")

    def call(self, x):
        return x * self.factor


class Subclassed(tf.keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.flat, self.head = layers.Flatten(), layers.Dense(3)

    def call(self, x):
        return self.head(self.flat(x))


def stack(*parts):
    return tf.keras.Sequential([layers.Input(SHAPE), *parts])


def batch_norm():
    features = [layers.Conv1D(8, 5), layers.BatchNormalization(momentum=0.8), layers.ReLU()]
    return stack(*features, layers.GlobalAveragePooling1D(), layers.Dense(3, "softmax"))


def lstm():
    return stack(layers.LSTM(8), layers.Dense(3))


def conv_gru():
    front = [layers.Conv1D(4, 4, 3, "same", activation="relu"), layers.Conv1D(3, 2, padding="causal")]
    return stack(*front, layers.MaxPool1D(), layers.Bidirectional(layers.GRU(4)), layers.Dense(3))


def custom():
    return stack(Scale(), layers.Flatten(), layers.Dense(3), layers.Softmax())


def attention():
    x, shared = layers.Input(SHAPE), layers.Dense(2, kernel_regularizer="l2")
    mixed = layers.MultiHeadAttention(1, 4)(x, x) + shared(shared(x))
    return tf.keras.Model(x, layers.Dense(3)(tf.reduce_mean(mixed, 1)))


def constrained():
    limit = tf.keras.constraints.MaxNorm(0.5)
    return stack(layers.Flatten(), layers.Dense(3, kernel_constraint=limit, activity_regularizer="l2"))


def sigmoid():
    return stack(layers.Flatten(), layers.Dense(1, "sigmoid"))


def embedding():
    return stack(layers.ReLU(4.0), layers.Embedding(5, 2), layers.Flatten(), layers.Dense(3))


@pytest.mark.parametrize(
    ("build", "optimizer"),
    [
        *((build, "sgd") for build in (batch_norm, lstm, custom, attention, constrained, sigmoid, embedding)),
        (conv_gru, "sgd"),
        (Subclassed, "sgd"),
        (batch_norm, tf.keras.optimizers.SGD(momentum=0.9, clipnorm=0.1)),
        (sigmoid, "adam"),
    ],
)
def test_local_training_equals_keras_fit(build, optimizer):
    classes = 2 if build is sigmoid else 3
    x, y = waves(21, classes=classes)
    model = build()
    plan = blueprint(model, SHAPE, classes)
    batches = np.append(np.arange(21), [-1] * 3).reshape(3, 8)
    ours, _ = train_locally(
        plan.network(SHAPE, classes),
        rules.cross_entropy,
        plan.given,
        {"x": x, "y": y},
        batches,
        {"learning_rate": 0.05},
        optimizer=client_optimizers.describe(optimizer),
    )
    assert gap(model.get_weights(), plan.given) == 0, "the user's model is never changed"

    stock = tf.keras.optimizers.get(optimizer)
    stock.learning_rate = 0.05
    logits = build not in (batch_norm, custom)
    loss = (
        "binary_crossentropy" if build is sigmoid else tf.keras.losses.SparseCategoricalCrossentropy(logits)
    )
    model.compile(stock, loss)
    model.fit(x, y, batch_size=8, shuffle=False, verbose=0)
    assert gap(ours, model.get_weights()) < 2e-5
    assert gap(ours, plan.given) > 1e-3


@pytest.mark.parametrize("build", [batch_norm, lstm])
def test_trains_forgets_and_exports_to_a_process_without_tffu(build, tmp_path):
    x, y = waves()
    run = tffu.train((x, y), tmp_path / "run", model=build(), clients=3, rounds=25, learning_rate=0.3)
    assert run.results["test_accuracy"] > 0.9
    forgotten = tffu.forget(tffu.open_run(tmp_path / "run", data=(x, y)), client=0)
    assert forgotten.results["test_accuracy"] > 0.85
    tffu.export(forgotten, tmp_path / "model.keras")
    np.save(tmp_path / "x.npy", x)
    script = (
        "import sys; sys.modules['tffu'] = None; import keras, numpy as np;"
        "np.save('p.npy', keras.models.load_model('model.keras')(np.load('x.npy')))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)
    model = forgotten.model
    np.testing.assert_allclose(
        np.load(tmp_path / "p.npy"), model.probabilities(model.encoder.transform(x)), atol=1e-5
    )


def test_batch_norm_statistics_are_the_clients_weighted_mean_whatever_the_server_optimiser():
    model = stack(layers.BatchNormalization(momentum=0.0), layers.Flatten(), layers.Dense(3))
    x, y = waves()
    options = {"clients": 3, "partition": "shards:1", "rounds": 1, "batch_size": 500}
    run = tffu.train((x + 5, y), model=model, keep_weights=True, server_optimizer="adam", **options)
    expected = (x + 5)[run.federation.rows()].mean(axis=(0, 1))
    np.testing.assert_allclose(run.model.weights[2], expected, rtol=1e-5)


def test_weights_start_fresh_but_frozen_layers_keep_theirs():
    model = stack(layers.Flatten(), layers.Dense(8, trainable=False), layers.Dense(3))
    given = model.get_weights()
    fresh = tffu.train(waves(), model=model, rounds=0).model.weights
    assert gap(fresh[2:], given[2:]) > 0.01
    assert gap(tffu.train(waves(), model=model, rounds=0, keep_weights=True).model.weights, given) == 0
    trained = tffu.train(waves(), model=model, rounds=2, server_optimizer="adam").model.weights
    assert gap(trained[:2], given[:2]) == 0


def test_an_adopted_model_predicts_as_before_and_is_retrained_afresh():
    x, y = waves()
    x = 3 * x + 1
    model = stack(layers.Flatten(), layers.Dense(3, "softmax"))
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=3, verbose=0)
    run = tffu.train((x, y), model=model, keep_weights=True, rounds=0, clients=3)
    np.testing.assert_allclose(run.model.on(run.federation, np.arange(len(x))), model(x), atol=1e-5)

    retrained = tffu.forget(run, client=0, method="retrain")
    model.set_weights([weight + 1 for weight in model.get_weights()])
    other = tffu.train((x, y), model=model, keep_weights=True, rounds=0, clients=3)
    assert gap(tffu.forget(other, client=0, method="retrain").model.weights, retrained.model.weights) == 0
    assert retrained.results["test_accuracy"] > 0.9


def test_dropout_follows_the_seed_and_differs_between_steps():
    model = stack(layers.Flatten(), layers.Dropout(0.5), layers.Dense(3, use_bias=False))
    plan = blueprint(model, SHAPE, 3)
    rows = {"x": np.ones((1, *SHAPE)), "y": np.array([0])}

    def moved(steps, seed):
        batches = np.zeros((steps, 1), int)
        network = plan.network(SHAPE, 3)
        weights, _ = train_locally(
            network, rules.cross_entropy, plan.given, rows, batches, {"learning_rate": 1e-3}, seed=seed
        )
        return np.any(weights[0] != plan.given[0], axis=1)

    assert 10 < moved(1, 0).sum() < 38
    assert (moved(1, 0) == moved(1, 0)).all() and (moved(1, 0) != moved(1, 1)).any()
    assert moved(12, 0).sum() > 45


def test_two_dropout_layers_draw_different_masks():
    model = tf.keras.Sequential(
        [layers.Input((2000,)), layers.Dropout(0.5), layers.Dropout(0.5), layers.Dense(2)]
    )
    plan = blueprint(model, (2000,), 2)
    rows, batches = {"x": np.full((1, 2000), 0.01), "y": np.array([0])}, np.zeros((1, 1), int)
    network = plan.network((2000,), 2)
    weights, _ = train_locally(
        network, rules.cross_entropy, plan.given, rows, batches, {"learning_rate": 1.0}
    )
    assert np.mean(weights[0] != plan.given[0]) == pytest.approx(0.25, abs=0.04)


def test_a_custom_layer_is_not_imported_on_opening(tmp_path):
    x, y = waves()
    run = tffu.train((x, y), tmp_path / "run", model=custom, rounds=1)
    with pytest.raises(tffu.InputError, match=r"custom parts \(Scale\)"):
        tffu.open_run(tmp_path / "run").model.probabilities(x)
    reopened = tffu.open_run(tmp_path / "run", model=custom)
    np.testing.assert_array_equal(reopened.model.probabilities(x), run.model.probabilities(x))


@pytest.mark.parametrize(
    "build", [attention, lambda: stack(layers.Lambda(lambda v: 2 * v), layers.Flatten(), layers.Dense(3))]
)
def test_operations_reopen_but_lambda_layers_need_the_users_say(build, tmp_path):
    x, y = waves()
    run = tffu.train((x, y), tmp_path / "run", model=build(), rounds=1)
    if build is attention:
        np.testing.assert_array_equal(tffu.open_run(tmp_path / "run").model.logits(x), run.model.logits(x))
    else:
        assert "code" not in (tmp_path / "run" / "architecture.json").read_text()
        with pytest.raises(tffu.InputError, match="Lambda"):
            tffu.open_run(tmp_path / "run").model.logits(x)


def test_a_keras_file_trains_and_survives_losing_a_category_and_a_class(tmp_path):
    frame = table()
    frame.loc[frame["client"] == "site0", ["colour", "label"]] = ["aqua", "maybe"]
    tf.keras.Sequential([layers.Input((7,)), layers.Dense(3, "softmax")]).save(tmp_path / "own.keras")
    run = tffu.train(frame, model=tmp_path / "own.keras", rounds=40, learning_rate=0.5)
    retrained = tffu.forget(run, tmp_path / "run", client="site0", method="retrain")
    assert retrained.model.classes == ("no", "yes") and retrained.results["test_accuracy"] > 0.9
    exported = tf.keras.models.load_model(tffu.export(tmp_path / "run", tmp_path / "out.keras"))
    columns = {name: frame[[name]].to_numpy() for name in ("a", "b", "c", "colour")}
    expected = retrained.model.probabilities(retrained.model.encoder.transform(frame))
    np.testing.assert_allclose(exported(columns), expected, atol=1e-5)


def two_inputs():
    inputs = [layers.Input(SHAPE), layers.Input(SHAPE)]
    return tf.keras.Model(inputs, layers.Dense(3)(layers.Flatten()(layers.Add()(inputs))))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (two_inputs, "2 inputs"),
        (lambda: stack(layers.Dense(3)), "one row of class scores"),
        (lambda: stack(layers.Flatten(), layers.Dense(5)), "5 classes apart, but the data has 3"),
        (lambda: stack(layers.Flatten(), layers.Dense(3, "sigmoid")), "multi-label"),
        (lambda: stack(layers.Flatten(), layers.Dense(3, trainable=False)), "frozen"),
        (lambda: tf.keras.Sequential([layers.Input((7,)), layers.Dense(3)]), r"shape \(7,\)"),
        (
            lambda: tf.keras.Sequential(
                [layers.Input(SHAPE, batch_size=8), layers.LSTM(2, stateful=True), layers.Dense(3)]
            ),
            "LSTM",
        ),
        (lambda: "text", "must be a Keras model"),
    ],
)
def test_what_cannot_work_is_refused_by_name(build, message):
    with pytest.raises(tffu.InputError, match=message):
        tffu.train(waves(), model=build, rounds=1)

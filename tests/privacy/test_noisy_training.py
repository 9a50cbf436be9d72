"""DP-SGD and DP-FedAvg, against gradients taken one row at a time and the noise's distribution."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers
from scipy import stats
from support import gap

import tffu
from tffu.errors import InputError
from tffu.federated.local import train_locally
from tffu.models.blueprint import blueprint
from tffu.privacy.dpsgd import dpsgd, poisson_plan
from tffu.privacy.noise import Entropy


def shared():
    twice = layers.Dense(4, "tanh")
    return [twice, layers.Activation("tanh"), twice]


MODELS = {
    "dense": ((4,), lambda: [layers.Dense(5, "relu")]),
    "conv1d": ((9, 2), lambda: [layers.Conv1D(3, 3, 2, activation="relu"), layers.GlobalAvgPool1D()]),
    "conv2d": ((6, 6, 1), lambda: [layers.Conv2D(2, 3, padding="same"), layers.MaxPool2D()]),
    "shared layer": ((4,), shared),
    "dense over time": ((3, 2), lambda: [layers.Dense(2, "tanh")]),
    "mixing rows": ((4,), lambda: [layers.Dense(3), layers.Softmax(axis=0), layers.Dense(2)]),
}


# Seats of the last row in a batch of 64: the last that the narrow step reads, and two beyond it.
PADDED = [(name, 64, seat) for name in ("dense", "shared layer") for seat in (39, 40, 63)]


@pytest.mark.parametrize(("name", "width", "seat"), [*((name, 7, 4) for name in MODELS), *PADDED])
def test_a_step_is_the_sum_of_each_rows_own_clipped_gradient(name, width, seat):
    shape, body = MODELS[name]
    x = flowing = tf.keras.Input(shape)
    for layer in [*body(), layers.Flatten(), layers.Dense(3)]:
        flowing = layer(flowing)
    model = tf.keras.Model(x, flowing)
    random = np.random.default_rng(0)
    rows, labels = random.normal(size=(6, *shape)).astype(np.float32), random.integers(3, size=6)
    gradients = []
    for row in range(5):
        with tf.GradientTape() as tape:
            loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels[[row]], model(rows[[row]]))
        gradients.append(np.concatenate([np.ravel(part) for part in tape.gradient(loss, model.weights)]))
    norms = np.linalg.norm(gradients, axis=1)
    clip = np.median(norms)

    plan = blueprint(model, shape, 3)
    hyper = {"learning_rate": 1.0, "clip": clip, "deviation": 0.0, "expected": 4.0, "secret": np.int64(1)}
    table, batches = {"x": rows, "y": labels}, np.full((1, width), -1)
    batches[0, [0, 1, 2, 3, seat]] = range(5)
    moved, _ = train_locally(plan.network(shape, 3), dpsgd, plan.given, table, batches, hyper)
    step = np.concatenate([np.ravel(before - after) for before, after in zip(plan.given, moved)])
    np.testing.assert_allclose(step, np.minimum(1, clip / norms) @ gradients / 4, atol=1e-5)


@pytest.mark.parametrize(("name", "shape"), [("mlp", (5,)), ("har-cnn", (60, 3)), ("lenet5", (12, 12, 1))])
def test_the_built_in_models_need_no_loop_over_rows(name, shape, monkeypatch):
    monkeypatch.setattr("tffu.privacy.dpsgd._row_by_row", None)
    plan = blueprint(name, shape, 2)
    network = plan.network(shape, 2)
    hyper = {"learning_rate": 1.0, "clip": 0.01, "deviation": 0.0, "expected": 1.0, "secret": np.int64(1)}
    start, table = plan.fresh_weights(network, 0), {"x": np.ones((1, *shape)), "y": np.array([1])}
    moved, _ = train_locally(network, dpsgd, start, table, np.array([[0]]), hyper)
    assert float(tf.linalg.global_norm([a - b for a, b in zip(start, moved)])) == pytest.approx(
        0.01, rel=1e-3
    )


def test_a_poisson_plan_deals_each_client_its_own_draws():
    rows = [np.arange(10, 15), np.arange(100, 140)]
    plan, entropy = poisson_plan(rows, 0.2, 30, Entropy(3)), Entropy(3)
    expected = [own[batch].tolist() for own in rows for batch in entropy.poisson_batches(len(own), 0.2, 30)]
    assert [] in expected
    assert [batch[batch >= 0].tolist() for batch in plan.batches] == expected + [[]] * 4
    assert plan.first.tolist() == [0, 30]


@pytest.mark.parametrize("engine", ["direct", "tff"])
def test_a_round_with_a_wider_batch_than_the_first_trains_the_same(engine, patients, schema, monkeypatch):
    if engine == "tff":
        pytest.importorskip("tensorflow_federated")
    options = {"privacy": "dpsgd", "epsilon": 1, "schema": schema, "noise_seed": 0, "batch_size": 32}
    options |= {"clients": 2, "rounds": 3, "engine": engine}
    usual, spares = tffu.train(patients(400), **options), iter([0, 16, 0])

    def widened(*arguments):
        plan = poisson_plan(*arguments)
        return plan._replace(batches=np.pad(plan.batches, [[0, 0], [0, next(spares)]], constant_values=-1))

    monkeypatch.setattr("tffu.privacy.dpsgd.poisson_plan", widened)
    assert gap(tffu.train(patients(400), **options).model.weights, usual.model.weights) < 1e-5
    assert not list(spares)


def wide(shape, classes):
    """Behind a dead ReLU, the second layer's 4,000 weights get no gradient: they move by noise alone."""
    dead = layers.Dense(
        2000, "relu", kernel_initializer="zeros", bias_initializer=tf.keras.initializers.Constant(-1e6)
    )
    return tf.keras.Sequential([layers.Input(shape), dead, layers.Dense(classes, kernel_initializer="zeros")])


@pytest.mark.parametrize("engine", ["direct", "tff"])
@pytest.mark.parametrize("mechanism", ["dpsgd", "dp-fedavg"])
def test_the_noise_in_the_weights_is_as_calibrated_and_never_repeats(mechanism, engine, patients, schema):
    if engine == "tff":
        pytest.importorskip("tensorflow_federated")
    options = {
        "privacy": mechanism,
        "epsilon": 1,
        "schema": schema,
        "model": wide,
        "engine": engine,
        "clip": 3,
    }
    options |= {
        "clients": 4,
        "rounds": 2,
        "batch_size": 36,
        "learning_rate": 0.1,
        "server_optimizer": "average",
    }
    noises = []
    for _ in range(2):
        tf.random.set_seed(0)
        run = tffu.train(patients(400), seed=0, **options)
        noises.append(np.ravel(run.model.weights[2]))
    tf.random.set_seed(None)
    deviation = 3 * run.results["privacy"]["noise_multiplier"]
    if mechanism == "dpsgd":  # four clients take two steps a round, at a rate of 0.1 and then 0.05
        deviation *= np.sqrt(2 * (0.1**2 + 0.05**2) / 4) / 36
    else:  # one draw a round, over four clients
        assert deviation == pytest.approx(3 * 2**0.5 / 0.26805, rel=1e-3)
        deviation *= np.sqrt(2) / 4
    assert stats.kstest(noises[0], stats.norm(scale=deviation).cdf).pvalue > 1e-6
    assert abs(np.corrcoef(noises)[0, 1]) < 0.1


def test_one_client_moves_dp_fedavg_by_the_clipping_norm_at_most(patients, schema):
    frame = patients(400).assign(client=np.arange(400) % 4)
    flipped = frame.assign(label=np.where(frame["client"] == 0, "yes", frame["label"]))
    options = {"privacy": "dp-fedavg", "epsilon": 1, "schema": schema, "noise_seed": 0, "clip": 0.01}
    runs = [tffu.train(data, rounds=1, engine="direct", **options) for data in (frame, flipped)]
    distance = tf.linalg.global_norm([a - b for a, b in zip(*(run.model.weights for run in runs))])
    assert 1e-4 < distance <= 2 * 0.01 / 4 + 1e-6
    assert list(runs[0].privacy["ledger"]) == ["every client"]


def test_recordings_default_to_dpsgd_on_windows_that_do_not_overlap():
    run = tffu.train("watch", epsilon=5, rounds=1, engine="direct")
    privacy, federation = run.summary()["privacy"], run.federation
    assert (privacy["mechanism"], privacy["protects"]) == ("dpsgd", "window")
    assert privacy["person_epsilon"] > 100 * privacy["epsilon"]
    windows = federation.dataset.rows.iloc[federation.rows()].sort_values("offset")
    assert windows.groupby("segment")["offset"].diff().min() == federation.dataset.shape[0]


def test_arrays_without_a_schema_pay_for_their_classes_and_range():
    random = np.random.default_rng(0)
    y = random.integers(2, size=3000)
    x = 100 * (random.normal(size=(3000, 3, 2)) + y[:, None, None])
    x[0] = 1e9
    run = tffu.train((x, y), epsilon=4, clients=2, model="logistic", engine="direct", rounds=5)
    assert [charge["purpose"] for charge in run.privacy["ledger"]["0"]] == ["schema", "training"]
    assert 200 < run.model.encoder.columns[0].bounds[1] < 2000
    assert run.privacy["epsilon"] == 4 and run.results["test_accuracy"] > 0.8


def test_batch_normalization_is_refused(patients, schema):
    def normalised(shape, classes):
        return tf.keras.Sequential([layers.Input(shape), layers.BatchNormalization(), layers.Dense(classes)])

    with pytest.raises(InputError, match="BatchNormalization"):
        tffu.train(pd.DataFrame(patients(100)), privacy="dpsgd", epsilon=1, schema=schema, model=normalised)

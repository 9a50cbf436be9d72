import functools
import importlib.util
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import gap, table, waves

import tffu
from tffu.engines.fitting import fit
from tffu.engines.horizontal import dealer, horizontal
from tffu.errors import DivergedError
from tffu.federated import batches

ENGINES = ["direct", *(["tff"] if importlib.util.find_spec("tensorflow_federated") else [])]


def by_hand(run, rounds, proximal=0.0, row_weight=None):
    """FedAvg of softmax regression in NumPy, on the run's own batches."""
    options, federation = run.settings, run.federation
    start = options.model.fresh_weights(run.model.network, options.seed)
    weights = np.vstack([np.asarray(part, np.float64) for part in start])
    x, y = np.column_stack([federation.x, np.ones(len(federation.x))]), np.eye(2)[federation.y]
    first = second = 0
    for number in range(rounds):
        dealt, deltas, sizes = dealer(options, federation)(number), [], []
        for client, begin, steps in zip(dealt.clients, dealt.plan.first, dealt.plan.steps):
            own = weights.copy()
            for batch in dealt.plan.batches[begin : begin + steps]:
                rows = batch[batch >= 0]
                odds = np.exp(x[rows] @ own)
                error = odds / odds.sum(1, keepdims=True) - y[rows]
                error *= 1 if row_weight is None else row_weight[rows, None]
                own -= options.learning_rate * (x[rows].T @ error / len(rows) + proximal * (own - weights))
            deltas.append(own - weights)
            sizes.append(len(federation.rows(client=federation.clients[client])))
        step = np.average(deltas, axis=0, weights=sizes)
        if options.server_optimizer == "momentum":
            step = first = 0.9 * first + step
        elif options.server_optimizer != "average":
            first = 0.9 * first + 0.1 * step
            change = step**2 - second
            second += 0.01 * (change if options.server_optimizer == "adam" else np.sign(change) * step**2)
            unbiased = np.sqrt(second / (1 - 0.99 ** (number + 1)))
            step = first / (1 - 0.9 ** (number + 1)) / (unbiased + 1e-4)
        weights += options.server_learning_rate * step
    return weights[:-1], weights[-1]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"local_epochs": 2, "clients_per_round": 2},
        {"clients": 21, "partition": "iid", "client_dropout": 0.3, "batch_size": 4},
        {"proximal": 0.5},
        *({"server_optimizer": name} for name in ("momentum", "adam", "yogi")),
    ],
    ids=str,
)
def test_rounds_equal_numpy(engine, options):
    run = tffu.train(table(), model="logistic", rounds=3, engine=engine, **options)
    assert run.results["engine"] == engine
    assert gap(run.model.weights, by_hand(run, 3, options.get("proximal", 0))) < 1e-5


def test_class_weights_scale_each_rows_loss():
    run = tffu.train(table(), model="logistic", rounds=2, engine="direct", class_weights="yes=3")
    assert gap(run.model.weights, by_hand(run, 2, row_weight=np.where(run.federation.y, 3, 1))) < 1e-5
    with pytest.raises(tffu.InputError, match="Did you mean 'yes'"):
        tffu.train(table(), rounds=1, class_weights="yess=3")


def test_the_seed_decides_the_run_on_any_engine_and_any_number_of_threads(monkeypatch):
    def weights(**options):
        return tffu.train(waves(), model="har-cnn", rounds=2, clients=4, **options).model.weights

    first = weights(engine=ENGINES[-1])
    assert gap(first, weights(engine="direct")) < 1e-5
    assert gap(first, weights(engine="direct", seed=1)) > 0.01
    monkeypatch.setenv("TFFU_THREADS", "1")
    assert gap(first, weights(engine=ENGINES[-1])) == 0


def test_a_deal_may_name_other_hyperparameters_in_each_round():
    run = tffu.train(table(), model="logistic", rounds=2, engine="direct")
    usual = dealer(run.settings, run.federation)

    def deal(number):
        return usual(number)._replace(hyper={("a_first", "z_last")[number]: 7.0})

    fitted = fit(run.settings, run.federation, algorithm=functools.partial(horizontal, deal=deal))
    assert gap(fitted.model.weights, by_hand(run, 2)) < 1e-5


def test_a_second_run_traces_nothing(monkeypatch):
    tffu.train(table(), model="mlp", rounds=2)
    monkeypatch.setattr("tffu.models.network.Network.__call__", lambda *_: pytest.fail("traced again"))
    tffu.train(table(500, clients=7, seed=1), model="mlp", rounds=2, seed=3, learning_rate=0.01)


def test_history_holds_each_clients_update():
    run = tffu.train(table(), model="logistic", rounds=1, keep_history=True)
    updates = run.attachments["updates.npz"]
    start = run.settings.model.fresh_weights(run.model.network, 0)
    moved = np.concatenate([np.ravel(new - old) for new, old in zip(run.model.weights, start)])
    np.testing.assert_allclose(np.average(updates["1/deltas"], 0, updates["1/weights"]), moved, atol=1e-6)
    assert not tffu.train(table(), model="logistic", rounds=1).attachments


def test_dropout_thins_the_sample_and_bytes_follow():
    run = tffu.train(table(), model="logistic", rounds=200, clients_per_round=2, client_dropout=0.5)
    assert set(run.history["clients"]) == {0, 1, 2}
    assert run.history["clients"].mean() == pytest.approx(1, abs=0.2)
    assert (run.history["bytes"] == run.history["clients"] * 2 * 4 * (6 * 2 + 2)).all()


def test_divergence_is_an_error_and_writes_nothing(tmp_path):
    with pytest.raises(tffu.InputError, match="NaN"):
        tffu.train(table(), tmp_path / "run", model="mlp", learning_rate=1e30)
    assert not list(tmp_path.iterdir())


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 70), min_size=1, max_size=6), st.integers(1, 33), st.integers(1, 3))
def test_each_epoch_visits_each_of_a_clients_rows_once(sizes, batch_size, epochs):
    rows = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    plan = batches.shuffled(rows, range(len(rows)), batch_size, epochs, 0, 0)
    for client, (own, first, steps) in enumerate(zip(rows, plan.first, plan.steps)):
        mine = plan.batches[first : first + steps]
        for epoch in mine.reshape(epochs, -1):
            assert sorted(epoch[: len(own)]) == list(own) and (epoch[len(own) :] == -1).all()
        alone = batches.shuffled([own], [client], batch_size, epochs, 0, 0)
        assert (alone.batches[:steps] == mine).all(), "other clients do not affect a client's batches"


def test_shuffles_are_uniform():
    firsts = [batches.shuffled([np.arange(5)], [0], 5, 1, 0, number).batches[0, 0] for number in range(2000)]
    assert np.abs(np.bincount(firsts) - 400).max() < 70


PLACEMENT = """
import sys, tensorflow as tf, tffu
from support import table
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2)
run = tffu.train(table(), model="mlp", rounds=2, device="cpu:1")
forgot = tffu.forget(run, client="site1", fraction=0.5, method="kl", steps=3)
print(run.results["device"], *{weight.device[-5:] for weight in (*run.model.weights, *forgot.model.weights)})
"""


def test_training_and_forgetting_run_on_the_chosen_logical_device(request):
    folder = request.path.parents[1]
    done = subprocess.run([sys.executable, "-c", PLACEMENT], cwd=folder, capture_output=True, text=True)
    assert done.stdout.split() == ["CPU:1", "CPU:1"], done.stderr
    with pytest.raises(tffu.InputError, match="Unknown device 'TPU:3'"):
        tffu.train(table(), rounds=1, device="TPU:3")


@pytest.mark.skipif(not tf.config.list_physical_devices("GPU"), reason="needs a GPU")
def test_a_gpu_is_the_default_and_agrees_with_the_cpu():
    runs = [
        tffu.train(waves(), model="har-cnn", rounds=2, server_optimizer="average", device=d)
        for d in (None, "CPU")
    ]
    forgot = [tffu.forget(run, client=0, fraction=0.5, method="kl", steps=3) for run in runs]
    assert runs[0].results["device"] == "GPU:0" and "GPU" in forgot[0].model.weights[0].device
    assert gap(forgot[0].model.weights, forgot[1].model.weights) < 1e-2


@pytest.mark.full_data
@pytest.mark.parametrize(
    ("name", "target"), [("adult", 0.85), ("mnist", 0.985), ("hapt", 0.94), ("watch", 0.95)]
)
def test_default_accuracy(name, target):
    assert tffu.train(name, eval_every=0).results["test_accuracy"] >= target


def decaying(shape, classes):
    """A step multiplies the kernel by about 1 - 2 * rate."""
    head = tf.keras.layers.Dense(classes, kernel_regularizer=tf.keras.regularizers.L2(1.0))
    return tf.keras.Sequential([tf.keras.Input(shape), head])


@pytest.mark.parametrize("engine", ENGINES)
def test_a_runaway_that_stays_finite_is_taken_again_too(engine):
    options = {"model": decaying, "engine": engine, "batch_size": 512, "eval_every": 0}
    history = tffu.train(table(), learning_rate=1.5, rounds=12, **options).history
    # Unchecked, the kernel doubles each round, so its penalty would grow by 4 ** 11.
    assert history["train_loss"].max() < 100 * history["train_loss"][0]
    assert set(history["learning_rate"].dropna()) == {0.75}
    assert history["bytes"].max() == 2 * history["bytes"][0]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_round_that_diverges_is_taken_once_more_at_half_the_rate(engine):
    options = {"model": decaying, "engine": engine, "rounds": 2, "batch_size": 4, "local_epochs": 20}
    rescued, gentle = (tffu.train(table(), learning_rate=rate, **options) for rate in (1.4, 0.7))
    assert gap(rescued.model.weights, gentle.model.weights) == 0
    assert rescued.history["learning_rate"].tolist() == [0.7, 0.7] and "learning_rate" not in gentle.history
    with pytest.raises(DivergedError, match="round 1"):
        tffu.train(table(), learning_rate=4.0, **options)


@pytest.mark.parametrize("engine", ENGINES)
def test_an_overflow_in_a_clients_last_step_is_noticed_in_that_round(engine):
    with pytest.raises(DivergedError, match="round 1"):
        tffu.train(table(), engine=engine, rounds=3, batch_size=512, learning_rate=1e30)

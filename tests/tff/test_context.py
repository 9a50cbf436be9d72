import collections
import threading

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff

import tffu
from tffu.engines import scheduler

from . import scenarios


def at_each(computation):
    argument = tff.FederatedType(computation.type_signature.parameter, tff.CLIENTS)
    return tff.federated_computation(lambda values: tff.federated_map(computation, values), argument)


def test_clients_run_side_by_side_and_share_no_variable(monkeypatch):
    @tff.tensorflow.computation(np.float32)
    def count_on(start):
        total = tf.Variable(0.0)

        @tf.function
        def loop():
            total.assign(start)
            for _ in tf.range(2000):
                total.assign_add(1.0)
            return total.read_value()

        return loop()

    met, starts = [], [10_000.0 * at for at in range(8)]
    together, member = threading.Barrier(4, lambda: met.append(True), timeout=30), scheduler.member

    def when_four_have_started(value, client):
        if threading.current_thread() is not threading.main_thread():
            together.wait()
        return member(value, client)

    monkeypatch.setenv("TFFU_THREADS", "4")
    monkeypatch.setattr(scheduler, "member", when_four_have_started)
    assert at_each(count_on)(starts) == [start + 2000 for start in starts]
    assert len(met) == 2


def test_a_global_seed_replays_no_noise():
    def noise():
        tf.keras.utils.set_random_seed(0)
        factory = tff.aggregators.DifferentiallyPrivateFactory.gaussian_fixed(2.0, 1, 0.5)
        process = factory.create(tff.TensorType(np.float32, [4000]))
        for _ in range(2):
            yield process.next(process.initialize(), [np.zeros(4000, np.float32)]).result
            tf.keras.utils.set_random_seed(0)

    try:
        draws = np.array([*noise(), *noise()])
    finally:
        tf.random.set_seed(None)
    np.testing.assert_allclose(draws.std(axis=1), 1.0, atol=0.08)
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(4), atol=0.1)


def test_each_call_gets_its_own_session_token():
    token = tff.tensorflow.computation(lambda: tff.framework.get_context_stack().current.session_token)
    assert token() != token()


def test_keras_models_survive_a_stock_process():
    model, x = scenarios.keras_model(), np.ones((2, scenarios.WIDTH), np.float32)
    before = model(x)
    process = tff.learning.algorithms.build_fed_eval(scenarios.model_fn)
    assert "base_layer_v1" in tf.keras.layers.Dense.__base__.__module__
    process.initialize()
    np.testing.assert_array_equal(model(x), before)
    np.testing.assert_allclose(model.predict(x, verbose=0), before, atol=1e-6)


def test_tffu_trains_on_after_a_stock_process_was_only_built(table):
    run = tffu.train(table, model="logistic", rounds=1, engine="direct")
    tff.learning.algorithms.build_fed_eval(scenarios.model_fn)
    assert tffu.train(from_=run, rounds=1, batch_size=7).results["rounds"] == 1


def test_a_computation_can_be_compiled_into_a_graph():
    square = at_each(tff.tensorflow.computation(lambda value: value * value, np.float32))
    compiled = tf.function(lambda value: tf.add_n(square([value, value + 1])), jit_compile=True)
    assert [float(compiled(tf.constant(value))) for value in (1.0, 2.0)] == [5, 13]
    assert square([3.0]) == [9]


def test_default_clients_count_where_no_argument_does():
    count = tff.federated_computation(
        lambda: tff.federated_sum(tff.federated_value(np.int32(1), tff.CLIENTS))
    )
    with tffu.in_process(default_clients=5):
        assert count() == 5


def test_the_context_can_be_made_the_default(monkeypatch):
    chosen = []
    monkeypatch.setattr(tff.framework, "set_default_context", chosen.append)
    tffu.use_in_process_context()
    assert chosen[0].invoke(tff.federated_computation(lambda: "hello"), None) == b"hello"


def test_secure_sum_checks_its_range():
    values = tff.FederatedType(np.int32, tff.CLIENTS)
    total = tff.federated_computation(lambda own: tff.federated_secure_sum_bitwidth(own, 2), values)
    assert total([3, 0, 2]) == 5
    with pytest.raises(ValueError, match=r"outside \[0, 3\]"):
        total([4])


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        (tff.TensorType(np.float32, [2]), [1.0], "not one of shape"),
        (tff.to_type((np.float32, np.float32)), (1.0, 2.0, 3.0), "of 3 parts"),
        (tff.to_type(collections.OrderedDict(a=np.float32)), {"b": 1.0}, "with the names"),
        (tff.SequenceType(np.float32), lambda: tf.data.Dataset.range(2), "Expected a data set"),
    ],
)
def test_a_value_of_another_type_is_refused(kind, value, message):
    same = tff.federated_computation(lambda own: own, tff.FederatedType(kind, tff.CLIENTS))
    with pytest.raises(TypeError, match=message):
        same([value() if callable(value) else value])


def test_arguments_must_agree_on_the_clients():
    mean = tff.federated_computation(lambda a, b: tff.federated_mean(a, b), *[scenarios.at_clients] * 2)
    with pytest.raises(ValueError, match="disagree on the number of clients"):
        mean([1.0, 2.0], [1.0])


def test_a_keras_model_becomes_a_process_whose_full_batch_round_is_a_gradient_step():
    model, clients = scenarios.keras_model(), scenarios.client_rows()
    process = tffu.fed_avg_process(model, learning_rate=0.1, batch_size=70)
    assert isinstance(process, tff.templates.IterativeProcess)
    state, loss = process.next(process.initialize(), clients)

    model.compile(
        tf.keras.optimizers.SGD(0.1), tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    )
    assert loss == pytest.approx(model.train_on_batch(*map(np.concatenate, zip(*clients))), rel=1e-5)
    for ours, theirs in zip(state.server.weights, model.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_that_process_learns_in_small_batches():
    x = np.float32(np.random.default_rng(0).normal(size=(90, scenarios.WIDTH)))
    y, process = (
        x[:, :3].argmax(1),
        tffu.fed_avg_process(scenarios.keras_model(), batch_size=4, proximal=0.01),
    )
    state, losses = process.initialize(), []
    for _ in range(20):
        state, loss = process.next(state, [(x[:40], y[:40]), (x[40:], y[40:])])
        losses.append(loss)
    assert losses[-1] < losses[0] / 3

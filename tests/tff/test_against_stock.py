"""tffu's context and engines against TFF's own runtime, which runs once, confined, in a subprocess."""

import pickle
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tffu.engines import direct, tff_fedavg
from tffu.engines.scheduler import Cohort
from tffu.federated import rules
from tffu.federated.fedavg import Client, fedavg
from tffu.federated.local import Share, Work, WorkType, as_tensors, train_locally
from tffu.models.blueprint import blueprint

from . import scenarios

confined = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/rivals/confined.py"))


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    if not confined["can_confine"]():
        pytest.skip("TFF's worker opens a port, and this machine allows no network namespace to hold it")
    folder = tmp_path_factory.mktemp("stock")
    confined["run_confined"]([sys.executable, scenarios.__file__, folder / "results"], folder / "log", 400)
    return pickle.loads((folder / "results").read_bytes())


@pytest.mark.parametrize("scenario", scenarios.ALL, ids=lambda scenario: scenario.__name__)
def test_results_and_their_types_are_those_of_stock_tff(stock, scenario, monkeypatch):
    monkeypatch.setenv("TFFU_THREADS", "4")
    ours, theirs = scenarios.leaves(scenario()), stock[scenario.__name__]
    assert isinstance(theirs, list), theirs
    assert [leaf[:2] for leaf in ours] == [leaf[:2] for leaf in theirs]
    for (path, _, one), (_, _, other) in zip(ours, theirs):
        if one is not None and one.dtype.kind == "f":
            np.testing.assert_allclose(one, other, rtol=1e-5, atol=1e-6, err_msg=path)
        else:
            np.testing.assert_array_equal(one, other, err_msg=path, strict=True)


@pytest.mark.parametrize("engine", [direct, tff_fedavg], ids=["direct", "tff"])
@pytest.mark.parametrize(("name", "rule"), [("fed_avg", rules.cross_entropy), ("fed_prox", rules.proximal)])
def test_given_the_same_batches_the_engines_agree_with_stock_tff(stock, engine, name, rule):
    x, y = map(np.concatenate, zip(*scenarios.client_rows()))
    sizes = np.int32(scenarios.SIZES)
    plans = [
        np.pad(rows, (0, -len(rows) % scenarios.BATCH), constant_values=-1).reshape(-1, scenarios.BATCH)
        for rows in np.split(np.arange(len(y), dtype=np.int32), np.cumsum(sizes)[:-1])
    ]
    steps = np.int32([len(plan) for plan in plans])
    # TFF 0.87 adds μ(w₀ - w) to the gradient where the paper has μ(w - w₀). The next test checks the sign.
    hyper = as_tensors({"learning_rate": scenarios.RATE, "proximal": -scenarios.PROXIMAL})
    work = Work(as_tensors({"x": x, "y": np.int32(y)}), tf.constant(np.concatenate(plans)), hyper)
    shares = Share(np.int32(np.cumsum(steps) - steps), steps, np.zeros(len(steps), np.int64))

    plan = blueprint(scenarios.keras_model(), x.shape[1:], scenarios.CLASSES)
    algorithm = fedavg(plan.network(x.shape[1:], scenarios.CLASSES), rule, "sgd", "average")
    round_ = engine.fedavg_round(algorithm, WorkType.of(work), False)
    state, cohort = (
        direct.State(algorithm.initialize(plan.given)),
        Cohort(Client(shares, np.float32(sizes)), steps, True),
    )
    for _ in range(scenarios.ROUNDS):
        state = round_(state, work, cohort, tf.constant(1.0)).state

    theirs = [value for path, _, value in stock[name] if path.startswith("/0/0/0/")]
    for ours, expected, first in zip(state.server.weights, theirs, plan.given, strict=True):
        assert np.abs(expected - first).max() > 1e-3
        np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-5)


def test_fed_prox_descends_the_papers_objective():
    model, (x, y) = scenarios.keras_model(), scenarios.client_rows()[0]
    plan, batches = blueprint(model, x.shape[1:], scenarios.CLASSES), np.arange(36).reshape(3, 12)
    network, hyper = plan.network(x.shape[1:], scenarios.CLASSES), {"learning_rate": 0.1, "proximal": 2.0}
    ours, _ = train_locally(network, rules.proximal, plan.given, {"x": x, "y": y}, batches, hyper)

    loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    for rows in batches:
        with tf.GradientTape() as tape:
            distance = sum(tf.reduce_sum((now - first) ** 2) for now, first in zip(model.weights, plan.given))
            objective = loss(y[rows], model(x[rows])) + hyper["proximal"] / 2 * distance
        tf.keras.optimizers.legacy.SGD(0.1).minimize(objective, model.weights, tape=tape)
    for one, other in zip(ours, model.get_weights(), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-6)

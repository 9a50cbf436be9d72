import dataclasses

import numpy as np
import pytest
import tensorflow_federated as tff
import tensorflow_privacy as tfp

import tffu
from tffu.engines import aggregation
from tffu.engines.fitting import first_model

factories = tff.aggregators
Private = factories.DifferentiallyPrivateFactory
OPTIONS = {"model": "mlp", "rounds": 1, "eval_every": 0}


def flat(model):
    return np.concatenate([np.ravel(weight) for weight in model.weights])


@pytest.fixture(scope="module")
def plain(table):
    """The first weights, and each client's update and rows in the first round."""
    run = tffu.train(table, keep_history=True, engine="direct", **OPTIONS)
    updates = run.attachments["updates.npz"]
    return flat(first_model(run.settings, run.federation)), updates["1/deltas"], updates["1/weights"]


@pytest.fixture
def update_with(table, plain):
    return lambda factory: flat(tffu.train(table, aggregator=factory, **OPTIONS).model) - plain[0]


def clipped(deltas, norm):
    return deltas * np.minimum(1, norm / np.linalg.norm(deltas, axis=1, keepdims=True))


def test_zeroing_and_clipping(plain, update_with):
    _, deltas, rows = plain
    largest = np.abs(deltas).max(axis=1)
    limit, norm = float(np.sort(largest)[1:].mean()), float(np.linalg.norm(deltas, axis=1).min() / 2)
    factory = factories.zeroing_factory(limit, factories.clipping_factory(norm, factories.MeanFactory()))
    expected = np.average(clipped(deltas, norm) * (largest < limit)[:, None], axis=0, weights=rows)
    np.testing.assert_allclose(update_with(factory), expected, atol=1e-6)


def test_compression_rounds_to_its_bits(plain, update_with):
    _, deltas, rows = plain
    factory = factories.MeanFactory(factories.EncodedSumFactory.quantize_above_threshold(4, threshold=100))
    error = np.abs(update_with(factory) - np.average(deltas, axis=0, weights=rows)).max()
    assert 1e-5 < error <= np.ptp(deltas, axis=1).max() / 15


def test_differential_privacy_adds_its_noise_to_the_clipped_mean(plain, update_with):
    noise = update_with(Private.gaussian_fixed(0.3, 3, 0.01)) - clipped(plain[1], 0.01).mean(axis=0)
    assert noise.std() == pytest.approx(0.3 * 0.01 / 3, rel=0.08)


def test_a_secure_sum_is_divided_by_the_number_of_clients(plain, update_with):
    np.testing.assert_allclose(update_with(factories.SecureSumFactory(1.0)), plain[1].mean(axis=0), atol=1e-6)


@pytest.mark.parametrize(
    ("factory", "sums"),
    [
        (factories.clipping_factory(0.01, factories.SumFactory()), True),
        (factories.HadamardTransformFactory(), True),
        (Private(tfp.GaussianSumQuery(1.0, 5.0)), True),
        (Private.gaussian_fixed(5.0, 2, 1.0), False),
        (factories.clipping_factory(1.0, factories.UnweightedMeanFactory()), False),
    ],
)
def test_sums_are_told_from_means(factory, sums):
    assert aggregation._sums(factory) == sums


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"aggregator": factories.as_weighted_aggregator(factories.SumFactory())}, "gives a sum"),
        ({"aggregator": [factories.MeanFactory()]}, "must be a tff.aggregators factory, not a list"),
        ({"aggregator": factories.MeanFactory(), "engine": "direct"}, "needs the tff engine"),
    ],
)
def test_what_cannot_average_is_refused(table, options, message):
    with pytest.raises(tffu.InputError, match=message):
        tffu.train(table, **OPTIONS, **options)


def test_resuming_keeps_the_aggregators_state(table, tmp_path, interrupt_and_resume):
    estimate = factories.PrivateQuantileEstimationProcess.no_noise(0.01, 0.5, learning_rate=1.0)
    options = OPTIONS | {
        "rounds": 4,
        "aggregator": factories.clipping_factory(estimate, factories.MeanFactory()),
    }
    resumed = interrupt_and_resume(table, tmp_path / "run", **options)
    unbroken = tffu.train(table, **options)
    np.testing.assert_array_equal(flat(resumed.model), flat(unbroken.model))
    restarted = tffu.train(from_=tffu.train(table, **options | {"rounds": 2}), rounds=2)
    assert np.abs(flat(restarted.model) - flat(unbroken.model)).max() > 1e-4

    dataclasses.replace(tffu.open_run(tmp_path / "run")).save(tmp_path / "copy")
    with pytest.raises(tffu.InputError, match="RobustFactory, which is code"):
        tffu.train(table, from_=tmp_path / "copy")


def test_vertical_averaging_takes_an_aggregator(table):
    options = OPTIONS | {"parties": 2, "vertical": "average"}
    ours, theirs = (tffu.train(table, aggregator=one, **options) for one in (factories.SumFactory(), None))
    np.testing.assert_allclose(flat(ours.model), flat(theirs.model), atol=1e-6)

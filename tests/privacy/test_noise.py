"""The noise's distribution and the accounting, against formulas worked independently."""

import math

import numpy as np
import pytest
from scipy import stats

from tffu.errors import InputError
from tffu.privacy import Budget, Curator, Ledger, accounting, paper
from tffu.privacy.noise import Entropy

UNLUCKY = 1e-6  # these draw from the operating system, so a sound sampler fails once in a million


def gaussian_delta(mu, epsilon):
    """Balle and Wang, 2018, theorem 8."""
    return stats.norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * stats.norm.cdf(-mu / 2 - epsilon / mu)


@pytest.mark.parametrize("epsilon", [0.01, 0.1, 1, 10, 100])
def test_mu_meets_the_budget_and_wastes_little(epsilon):
    mu = accounting.gaussian_mu(Budget(epsilon, 1e-5))
    assert gaussian_delta(mu, epsilon) <= 1e-5 * (1 + 1e-6) < gaussian_delta(1.01 * mu, epsilon)


def test_gaussian_answers_have_the_calibrated_distribution():
    noise = Curator(Budget(1, 1e-5)).measure("q", np.full(8000, 7), 2, 0.25) - 7
    assert stats.kstest(noise, stats.norm(scale=2 / 0.26805 / 0.5).cdf).pvalue > UNLUCKY


def test_pure_answers_are_discrete_laplace():
    noise = Curator(Budget(1)).measure("q", np.zeros(20000, int), 1, 0.5)
    assert np.all(noise % 1 == 0)
    law = stats.dlaplace(0.5)
    expected = np.diff([0, *law.cdf(np.arange(-6, 6)), 1]) * len(noise)
    seen = np.bincount(np.clip(noise, -6, 6).astype(int) + 6)
    assert stats.chisquare(seen, expected).pvalue > UNLUCKY


def test_randomised_response_has_odds_of_e_to_the_epsilon():
    answers = Curator(Budget(2)).randomise("q", np.zeros(60000, int), 4, 0.5)
    expected = np.array([math.e, 1, 1, 1]) / (math.e + 3) * len(answers)
    assert stats.chisquare(np.bincount(answers), expected).pvalue > UNLUCKY


def test_the_papers_noise_is_laplace_of_one_minus_importance_over_epsilon():
    values = np.tile([[0.0, 0.0], [4.0, 10.0]], (4000, 1))
    for units, unit in {"raw": [1, 1], "standardised": [2, 5], "unit-range": [4, 10]}.items():
        scales = paper.noise_scales(values, np.array([0.75, 0.25]), 0.5, units)
        np.testing.assert_allclose(scales, np.multiply([0.5, 1.5], unit))
    noise = paper.add_noise(values, scales, np.random.default_rng(0)) - values
    assert stats.kstest(noise[:, 1], stats.laplace(scale=15).cdf).pvalue > 0.001
    assert paper.feature_epsilon(values, scales) == pytest.approx(0.5 / 0.25 + 0.5 / 0.75)


def test_poisson_batches_take_each_row_independently():
    batches = Entropy().poisson_batches(50, 0.2, 4000)
    assert all(len(set(batch)) == len(batch) for batch in batches)
    assert stats.chisquare(np.bincount(np.concatenate(batches), minlength=50)).pvalue > UNLUCKY
    sizes = [len(batch) for batch in batches]
    assert np.mean(sizes) == pytest.approx(10, abs=0.25)
    assert np.var(sizes) == pytest.approx(8, abs=1.1)
    assert [batch.tolist() for batch in Entropy().poisson_batches(3, 1.0, 2)] == [[0, 1, 2]] * 2


def test_a_lone_key_passes_the_threshold_no_more_often_than_delta():
    found, _ = Curator(Budget(1, 1e-5)).discover("q", np.r_[np.arange(20000), [-1] * 100], 1, 1, 0.01)
    assert -1 in found
    assert 0 < len(found) - 1 < 200


@pytest.mark.parametrize(("epsilon", "rate", "steps"), [(0.1, 0.05, 400), (1, 0.05, 400), (8, 0.2, 30)])
def test_the_noise_multiplier_satisfies_a_fine_grained_accountant(epsilon, rate, steps):
    import dp_accounting

    multiplier = accounting.noise_multiplier(Budget(epsilon, 1e-5), rate, steps)
    step = dp_accounting.PoissonSampledDpEvent(rate, dp_accounting.GaussianDpEvent(multiplier))
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=epsilon / 5000)
    assert 0.98 * epsilon < accountant.compose(step, steps).get_epsilon(1e-5) <= epsilon * 1.0001


def test_a_groups_epsilon_bounds_the_exact_one_without_sampling():
    epsilon = accounting.group_epsilon(20.0, 1.0, 4, 1e-5, size=10)
    assert gaussian_delta(1.0, epsilon) <= 1e-5 < gaussian_delta(1.0, 0.8 * epsilon)


def test_a_curator_refuses_to_overspend_and_to_noise_floats():
    curator = Curator(Budget(1))
    curator.measure("first", np.zeros(1, int), 1, 0.7)
    with pytest.raises(InputError, match="integers"):
        curator.measure("floats", np.zeros(1), 1, 0.1)
    with pytest.raises(InputError, match="more of the privacy budget"):
        curator.measure("second", np.zeros(1, int), 1, 0.4)


def test_the_ledger_adds_within_a_client_and_takes_the_worst_across():
    ledger = Ledger().charged("ab", "release", Budget(1, 1e-5)).charged("a", "release", Budget(0.5, 1e-6))
    assert (ledger.total("b"), ledger.total()) == (Budget(1, 1e-5), Budget(1.5, 1.1e-5))
    assert Ledger.from_json(ledger.to_json()) == ledger
    assert ledger.charged("b", "release", None).total() is None

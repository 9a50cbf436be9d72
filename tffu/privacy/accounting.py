"""Between (ε, δ) and noise, through dp-accounting."""

import functools
import math
from typing import NamedTuple

from dp_accounting.pld import accountant, common, privacy_loss_distribution
from scipy import optimize, stats

from tffu.errors import InputError

DEFAULT_DELTA = 1e-5


class Budget(NamedTuple):
    epsilon: float
    delta: float = 0.0


def checked_delta(delta: float | None, units: int, unit: str) -> float:
    """The δ to use for so many protected units. One of 1/units would allow publishing a unit outright."""
    if delta is None:
        return min(DEFAULT_DELTA, 10.0 ** -len(str(units)))
    if delta * units >= 1:
        raise InputError(
            f"--delta {delta:g} is too large for {units:,} {unit}s: it would allow one to be published "
            f"outright. Use less than {1 / units:.1g}."
        )
    if 0 < delta < 1e-12:
        raise InputError("--delta must be 0 or at least 1e-12.")
    return delta


@functools.cache
def gaussian_mu(budget: Budget) -> float:
    """The largest μ for which μ-Gaussian DP (Dong, Roth and Su, 2022) is within the budget."""
    # The accountant overflows beyond this ε. Spending less than the budget is always allowed.
    epsilon = min(budget.epsilon, 500.0)
    return 1 / accountant.get_smallest_gaussian_noise(
        common.DifferentialPrivacyParameters(epsilon, budget.delta)
    )


def sampled_epsilon(multiplier: float, rate: float, steps: int, delta: float, mu: float = 0.0) -> float:
    """ε of `steps` Gaussian sums over Poisson samples, after a release that was μ-Gaussian DP."""
    # Any grid gives an upper bound. This one follows a single step's loss, so it is both tight and small.
    grid = min(max(rate / multiplier, 0.1 / multiplier**2 * (multiplier < 1)) / 20, 1.0)
    distribution = functools.partial(
        privacy_loss_distribution.from_gaussian_mechanism, value_discretization_interval=grid
    )
    loss = distribution(multiplier, sampling_prob=rate).self_compose(steps)
    if mu:
        loss = loss.compose(distribution(1 / mu))
    return float(loss.get_epsilon_for_delta(delta))


def group_epsilon(multiplier: float, rate: float, steps: int, delta: float, size: int) -> float:
    """An upper bound on the ε of those sums for a group of `size` rows, such as one person's windows."""
    most_at_once = max(1.0, stats.binom.isf(delta / 2 / steps, size, rate))  # bar a chance of δ/2
    mu = math.sqrt(steps) * most_at_once / multiplier
    return float(mu**2 / 2 + mu * stats.norm.isf(delta / 2))


@functools.cache
def noise_multiplier(budget: Budget, rate: float, steps: int, mu: float = 0.0) -> float:
    """The least noise, to within 0.5%, that keeps `sampled_epsilon` within the budget."""
    spare = math.sqrt(gaussian_mu(budget) ** 2 - mu**2)
    unsampled = math.sqrt(steps) / spare
    if rate >= 1:
        return unsampled

    @functools.cache
    def excess(log_multiplier: float) -> float:
        spent = sampled_epsilon(math.exp(log_multiplier), rate, steps, budget.delta, mu)
        return math.log(max(spent, 1e-9) / budget.epsilon)

    # Start from the central-limit estimate of Bu et al. (2020), and never go below a multiplier of 0.3.
    floor = math.log(0.3)
    low = high = max(floor, -0.5 * math.log(math.log1p(spare**2 / (rate**2 * steps))))
    while excess(high) > 0:
        low, high = high, high + 0.2
    while low > floor and excess(low) <= 0:
        low, high = max(floor, low - 0.2), low
    found = low if excess(low) <= 0 else optimize.brentq(excess, low, high, xtol=0.002)
    while excess(found) > 0:
        found += 0.002
    return math.exp(found)

"""The one door through which a mechanism publishes anything about its rows."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from tffu.errors import InputError
from tffu.privacy import accounting
from tffu.privacy.accounting import Budget
from tffu.privacy.noise import Entropy


class Query(NamedTuple):
    name: str
    share: float
    sensitivity: float
    answer: np.ndarray
    part: str = ""


class Curator:
    """Answers queries with noise, charges each its share of one budget, and refuses to overspend.

    With δ > 0 a share is a share of μ² in Gaussian DP and sensitivities are L2 norms. With δ = 0 it is a
    share of ε and they are L1 norms. Both add up exactly, also when queries depend on earlier answers.
    """

    def __init__(self, budget: Budget, entropy: Entropy | None = None) -> None:
        self.budget = budget
        self.entropy = entropy or Entropy()
        self.random = self.entropy.generator()  # for post-processing, which needs no secrecy
        self.gaussian = budget.delta > 0
        self.norm = 2 if self.gaussian else 1
        self.queries: list[Query] = []
        self._shares: dict[str, float] = {"": 0.0}

    @property
    def spent(self) -> float:
        """The largest share that any one row has been charged."""
        return self._shares[""] + max((share for part, share in self._shares.items() if part), default=0.0)

    @property
    def left(self) -> float:
        return 1 - self.spent

    def deviation(self, sensitivity: float, share: float) -> float:
        """The standard deviation of the noise that `measure` adds."""
        return self._scale(sensitivity, share) * (1 if self.gaussian else math.sqrt(2))

    def measure(self, name: str, values: np.ndarray, sensitivity: float, share: float) -> np.ndarray:
        """Noisy `values`: integers that a neighbouring table moves by at most `sensitivity`."""
        values = np.asarray(values)
        if values.dtype.kind not in "iu":
            raise InputError(f"Query {name!r} must hold integers: rounding errors in floats leak.")
        fine = 64 if self.gaussian else 1  # a finer grid makes the smoothing in `add_discrete` negligible
        scale = fine * self._scale(sensitivity, share)
        noisy = self.entropy.add_discrete(values.astype(np.int64) * fine, scale, self.gaussian) / fine
        return self._publish(Query(name, share, sensitivity, noisy), values)

    def discover(
        self, name: str, keys: np.ndarray, sensitivity: float, share: float, delta: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The common keys and their noisy counts. A key that one row holds appears with chance `delta`."""
        found, counts = np.unique(keys, return_counts=True)
        deviation = self.deviation(sensitivity, share)
        noisy = self.entropy.add_discrete(counts, deviation, gaussian=True)
        kept = noisy > 2 - ndtri(delta) * math.hypot(deviation, 2)
        return found[kept], self._publish(Query(name, share, sensitivity, noisy[kept]), counts[kept])

    def truthfulness(self, choices: np.ndarray | int, share: float) -> np.ndarray:
        """The chance that `randomise` passes a value on, rather than drawing one uniformly."""
        # Capped so that a lie stays far more likely than the uniform draws' resolution.
        return 1 / (1 + np.asarray(choices) / math.expm1(min(self.budget.epsilon * share, 20.0)))

    def randomise(
        self, name: str, codes: np.ndarray, choices: np.ndarray | int, share: float, part: str = ""
    ) -> np.ndarray:
        """k-ary randomised response for one code per row. Neighbours differ in one row's value.

        Queries that name different `part`s promise to read different rows, so their charges do not add.
        """
        if self.gaussian:
            raise InputError("Randomised response needs a budget with δ = 0.")
        coin, draw = self.entropy.uniform(2, len(codes))
        answer = np.where(coin < self.truthfulness(choices, share), codes, (draw * choices).astype(np.int64))
        return self._publish(Query(name, share, math.inf, answer, part), codes)

    def spend_on_steps(self, name: str, rate: float, steps: int) -> float:
        """Spends all that is left on Gaussian sums over Poisson samples; returns their noise multiplier."""
        mu = accounting.gaussian_mu(self.budget) * math.sqrt(self.spent)
        multiplier = accounting.noise_multiplier(self.budget, rate, steps, mu)
        nothing = np.zeros(0)
        self._publish(Query(name, self.left, 0, nothing), nothing)
        return multiplier

    def _scale(self, sensitivity: float, share: float) -> float:
        if not (sensitivity > 0 and share > 0):
            raise InputError("A query's sensitivity and share must be above 0.")
        if self.gaussian:
            return sensitivity / (accounting.gaussian_mu(self.budget) * math.sqrt(share))
        return sensitivity / (self.budget.epsilon * share)

    def _publish(self, query: Query, truth: np.ndarray) -> np.ndarray:
        """Charges the query. `truth` is there for the replay check, which overrides this."""
        self._shares[query.part] = self._shares.get(query.part, 0.0) + query.share
        if not query.share > 0 or self.left < -1e-9:
            raise InputError(f"Query {query.name!r} asks for more of the privacy budget than is left.")
        self.queries.append(query)
        return query.answer.copy()

"""Randomness that an attacker cannot replay, and exact discrete noise."""

import functools
import os
from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

# A discrete Gaussian of variance σ² + 4 is, to within 1e-33, a post-processing of the continuous one of
# variance σ² (by Poisson summation), so the continuous accounting holds for it.
_SMOOTHING = 4.0


class Entropy:
    """The operating system's entropy or, given a seed, a repeatable stand-in that protects nothing."""

    def __init__(self, seed: int | np.random.SeedSequence | None = None) -> None:
        self._repeatable = None if seed is None else np.random.default_rng(seed)

    def words(self, *shape: int) -> np.ndarray:
        """Uniform 64-bit integers."""
        source = os.urandom if self._repeatable is None else self._repeatable.bytes
        return np.frombuffer(source(8 * int(np.prod(shape))), np.uint64).reshape(shape)

    def uniform(self, *shape: int) -> np.ndarray:
        """Uniform on the open interval (0, 1)."""
        return ((self.words(*shape) >> np.uint64(12)) + 0.5) / 2**52

    def normal(self, *shape: int) -> np.ndarray:
        return ndtri(self.uniform(*shape))

    def generator(self) -> np.random.Generator:
        """A fast generator for choices that need no secrecy, such as sampling from a noisy model."""
        return np.random.default_rng(self.words(4))

    def poisson_batches(self, rows: int, rate: float, steps: int) -> list[np.ndarray]:
        """For each step, the rows that came up, each independently with probability `rate`."""
        step, row = self.poisson_cells(rows, rate, steps)
        return np.split(row, np.searchsorted(step, np.arange(1, steps)))

    def poisson_cells(self, rows: int, rate: float, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """The same draws as two columns, the steps in order and their rows."""
        # Geometric gaps between the chosen cells of the steps × rows grid cost time only per chosen cell.
        cells, chosen = rows * steps, np.array([-1])
        while chosen[-1] < cells:
            draws = self.uniform(int(1.02 * rate * cells) + 64)
            gaps = np.ceil(np.log(draws) / np.log1p(-rate)) if rate < 1 else np.ones_like(draws)
            chosen = np.append(chosen, chosen[-1] + np.cumsum(gaps.astype(np.int64)))
        return np.divmod(chosen[1 : np.searchsorted(chosen, cells)], rows)

    def add_discrete(self, values: np.ndarray, scale: float, gaussian: bool) -> np.ndarray:
        """Integers plus discrete Gaussian or discrete Laplace noise, from OpenDP's exact samplers."""
        if gaussian:
            scale = float(np.sqrt(scale**2 + _SMOOTHING))
        if self._repeatable is not None:
            draw = self._repeatable.normal if gaussian else self._repeatable.laplace
            return values + np.rint(draw(0, scale, values.shape)).astype(np.int64)
        noisy = _sampler(float(scale), gaussian)(np.ascontiguousarray(values, np.int64).ravel())
        return np.array(noisy, np.int64).reshape(values.shape)


@functools.lru_cache(maxsize=256)
def _sampler(scale: float, gaussian: bool) -> Callable[[np.ndarray], list[int]]:
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    integers = domains.vector_domain(domains.atom_domain(T="i64"))
    if gaussian:
        return measurements.make_gaussian(integers, metrics.l2_distance(T="i64"), scale)
    return measurements.make_laplace(integers, metrics.l1_distance(T="i64"), scale)

"""Learning a schema privately, from a slice of the budget, where the user has no public one.

Only the columns' names, and which of them are numbers, are taken as public. Names of categories and
classes, and the orders of magnitude of numbers, come from noisy counts above a threshold, as in
Korolova et al., "Releasing Search Queries and Clicks Privately", 2009.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

from tffu.data.values import in_order, spell
from tffu.errors import InputError
from tffu.privacy.accounting import Budget
from tffu.privacy.curator import Curator
from tffu.privacy.noise import Entropy
from tffu.privacy.schema import MOST_LEVELS, OTHER, Column, Schema

EPSILON_SHARE = 0.3
LABEL_SHARE = 0.15
MOST_BINS = 8
_SMALLEST_OCTAVE = -60
_ABSENT = 9999  # the key of missing numbers, beside the octaves


def slice_of(budget: Budget, all_delta: bool) -> Budget:
    """What a schema costs. It takes `all_delta` if the mechanism after it needs none."""
    if not budget.delta:
        raise InputError("--delta 0 needs --schema: category names cannot be learned under pure DP.")
    return Budget(EPSILON_SHARE * budget.epsilon, budget.delta if all_delta else budget.delta / 2)


def learn_schema(
    features: pd.DataFrame,
    labels: object,
    budget: Budget,
    entropy: Entropy | None = None,
    replace: bool = False,
) -> Schema:
    """A table's schema within `budget`, for neighbours that add or remove a row, or else `replace` one."""
    learner = _Learner(budget, entropy, features.shape[1] + 1, replace)
    classes, columns = learner.classes(labels, LABEL_SHARE), []
    for done, (name, values) in enumerate(features.items()):
        share = learner.curator.left / (features.shape[1] - done)
        if pd.api.types.is_numeric_dtype(values):
            columns.append(learner.bins(name, values.to_numpy(float), share))
        else:
            columns.append(Column(name, tuple(dict.fromkeys([*learner.names(name, values, share), OTHER]))))
    if all(column.levels == 1 for column in columns):
        raise InputError(
            "Too few rows to learn any column's values privately at this ε. Give a public --schema."
        )
    return Schema(tuple(columns), classes)


def shortcomings(schema: Schema) -> list[str]:
    """Notes on the columns of which a learned schema found nothing."""
    blank = ", ".join(column.name for column in schema.columns if column.levels == 1)
    return [f"Too few rows to learn these columns privately, so they say nothing: {blank}."] if blank else []


def learn_channels(
    peaks: pd.DataFrame, labels: object, budget: Budget, entropy: Entropy | None = None
) -> Schema:
    """The schema of windows or arrays, from each one's largest magnitude in each channel."""
    learner = _Learner(budget, entropy, peaks.shape[1] + 1, replace=False)
    classes, columns = learner.classes(labels, 0.4), []
    for name, values in peaks.items():
        found, counts = learner.common(name, np.frexp(values)[1] // 2, 0.6 / peaks.shape[1])
        if not len(found):
            raise InputError(
                f"Too few rows to learn the range of {name!r} at this ε. Give a public --schema."
            )
        top = 2.0 ** (2 * np.average(found, weights=counts).item() + 1)
        columns.append(Column(name, bounds=(-top, top)))
    return Schema(tuple(columns), classes)


class _Learner:
    def __init__(self, budget: Budget, entropy: Entropy | None, searches: int, replace: bool) -> None:
        # Half of δ covers the Gaussian noise, and half the chance that some row's own key passes a threshold.
        self.curator = Curator(Budget(budget.epsilon, budget.delta / 2), entropy)
        self.sensitivity = 2**0.5 if replace else 1.0
        # A replaced row may hold a lone key in both tables, which costs a further factor of 1 + e^ε.
        self.slip = budget.delta / 2 / searches * (expit(-min(budget.epsilon, 500)) if replace else 1)

    def common(self, name: str, keys: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
        return self.curator.discover(name, keys, self.sensitivity, share, self.slip)

    def classes(self, labels: object, share: float) -> tuple[str, ...]:
        classes = self.names("the label", pd.Series(labels), share)
        if len(classes) < 2:
            raise InputError("Too few rows to learn the classes privately at this ε. Give a public --schema.")
        return classes

    def names(self, name: str, values: pd.Series, share: float) -> tuple[str, ...]:
        codes, names = pd.factorize(values)
        found, counts = self.common(name, codes[codes >= 0], share)
        ranked = sorted(zip(-counts, (spell(name) for name in names[found])))
        return in_order(name for _, name in ranked[: MOST_LEVELS - 1])  # the order of the rows is private

    def bins(self, name: str, values: np.ndarray, share: float) -> Column:
        """Finds the occupied octaves, looks closer at the crowded ones, and cuts at quantiles."""
        absent, values = np.isnan(values), np.clip(values[~np.isnan(values)], -1e38, 1e38)
        mantissas, exponents = np.frexp(values)
        exponents -= mantissas == -0.5  # octaves are closed on the left, like bins
        keys = np.sign(mantissas).astype(int) * np.maximum(exponents - _SMALLEST_OCTAVE, 0)
        keys = np.append(keys, np.full(absent.sum(), _ABSENT))
        found, counts = self.common(name, keys, share / 2)
        missing, counts, found = _ABSENT in found, counts[found != _ABSENT], found[found != _ABSENT]
        if not len(found):
            return Column(name, bounds=(0.0, 1.0), missing=missing)
        ends = np.sort(
            np.sign(found) * 2.0 ** (np.abs(found) + _SMALLEST_OCTAVE - np.array([[1], [0]])), axis=0
        )
        cuts = np.unique(np.append(ends, [2.0**_SMALLEST_OCTAVE] if 0 in found else []))
        mass = np.bincount(np.searchsorted(cuts, ends[0]), counts, len(cuts) - 1)
        # A column such as a year or a temperature lies within one octave, and needs several closer looks.
        narrow = 0 not in found and np.sort(counts)[-2:].sum() > 0.95 * counts.sum()
        looks = 3 if narrow else 1
        deviation = self.curator.deviation(self.sensitivity, share / 2 / looks)
        for look in range(looks):
            pieces = np.where(mass > mass.sum() / 4, 16, np.where(mass > 4 * deviation, 4, 1))
            pieces[cuts[:-1] == 0] = 1
            finer = [np.linspace(low, high, n + 1)[:-1] for low, high, n in zip(cuts, cuts[1:], pieces)]
            cuts = np.unique(np.append(np.concatenate(finer), cuts[-1]))
            cells = np.bincount(np.searchsorted(cuts[1:-1], values, side="right"), minlength=len(cuts) - 1)
            mass = self.curator.measure(
                f"{name}, look {look + 1}", cells, self.sensitivity, share / 2 / looks
            )
        return Column(name, (), (cuts[0].item(), cuts[-1].item()), _edges(cuts, mass, deviation), missing)


def _edges(cuts: np.ndarray, mass: np.ndarray, deviation: float) -> tuple[float, ...]:
    """About equal bins. A cell with much of the mass, such as a column's zeros, is a bin of its own."""
    spike = mass > mass.sum() / 3
    least = max(mass[~spike].sum() / MOST_BINS, 4 * deviation)
    edges, held = [], 0.0
    for cell in range(len(mass) - 1):
        held += mass[cell]
        full = held >= least or (spike[cell + 1] and held >= least / 2)
        if full and mass[cell + 1 :].sum() >= least / 2:
            edges.append(cuts[cell + 1].item())
            held = 0.0
    return tuple(edges)

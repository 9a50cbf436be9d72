"""Two ways to catch a mechanism that leaks more than it says. Passing them is evidence, not proof."""

import collections
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from tffu.errors import InputError
from tffu.privacy.accounting import Budget
from tffu.privacy.additive import cross_table
from tffu.privacy.curator import Curator, Query
from tffu.privacy.noise import Entropy
from tffu.privacy.table import Context, Mechanism, Release, Table


def empirical_epsilon(
    mechanism: Mechanism,
    table: Table,
    neighbour: Table,
    budget: Budget,
    context: Context = Context(),  # noqa: B008
    trials: int = 1000,
    seed: int | None = None,
) -> float:
    """A lower bound on the mechanism's true ε that holds with 95% confidence (Jagielski et al., 2020).

    An attacker sees the release and every noisy answer, and must tell which table they came from. Half of
    the trials choose the attack; the other half bound its error rates, by Clopper and Pearson's method.
    """
    if trials < 20:
        raise InputError("An audit needs at least 20 trials.")
    entropy, views = Entropy(seed), []
    for source in (table, neighbour):
        for _ in range(trials):
            curator = Curator(budget, entropy)
            views.append(_view(mechanism(source, curator, context), curator.queries))
    seen = pd.DataFrame(views).fillna(0).to_numpy(float).reshape(2, trials, -1)
    choosing, measuring = seen[:, : trials // 2], seen[:, trials // 2 :]

    shift = choosing[1].mean(axis=0) - choosing[0].mean(axis=0)
    variance = choosing.var(axis=1).mean(axis=0) + 1e-12
    clear = shift**2 > 2 * np.log(len(shift)) * 2 * variance / choosing.shape[1]  # the rest only add noise
    direction = np.where(clear | ~clear.any(), shift / variance, 0)
    attacks = [
        (sign, threshold)
        for sign in (1, -1)
        for threshold in np.quantile(sign * choosing @ direction, np.linspace(0.3, 0.995, 60))
    ]

    def bound(views: np.ndarray, sign: int, threshold: float) -> float:
        false, true = ((sign * views @ direction) >= threshold).sum(axis=1)[::sign]
        count = views.shape[1]
        least_true = stats.beta.ppf(0.025, true, count - true + 1) if true else 0.0
        most_false = stats.beta.ppf(0.975, false + 1, count - false) if false < count else 1.0
        return float(np.log(max((least_true - budget.delta) / most_false, 1.0)))

    return bound(measuring, *max(attacks, key=lambda attack: bound(choosing, *attack)))


def _view(release: Release, queries: list[Query]) -> dict[tuple[str, int], float]:
    table, classes = release.table, len(release.table.schema.classes)
    parts = [(query.name, query.answer) for query in queries] + [("rows", np.array(len(table)))]
    for column, codes, numbers in zip(table.schema.columns, table.codes.T, table.values.T):
        parts.append((f"released {column.name}", cross_table(codes, table.labels, column.levels, classes)))
        parts.append((f"sum of {column.name}", np.nansum(numbers)))
    if release.importances is not None:
        parts.append(("importances", release.importances))
    view: dict[tuple[str, int], float] = collections.defaultdict(float)
    for name, numbers in parts:
        for position, number in enumerate(np.ravel(numbers).tolist()):
            view[name, position] += number
    return view


class Replay(NamedTuple):
    moved: list[tuple[str, float, float]]  # each query's name, how far it moved, and its declared sensitivity
    spent: float  # as a share of the budget
    same_release: bool

    @property
    def sound(self) -> bool:
        within = all(distance <= allowed * (1 + 1e-9) for _, distance, allowed in self.moved)
        return within and self.same_release and self.spent <= 1 + 1e-9


def replay(
    mechanism: Mechanism,
    table: Table,
    neighbour: Table,
    budget: Budget,
    context: Context = Context(),  # noqa: B008
    seed: int = 0,
) -> Replay:
    """Runs on `table`, then on `neighbour` with the same noisy answers, and compares the true ones.

    The release must come out the same, or the mechanism has read the rows behind the curator's back.
    """
    first = _Recorder(budget, seed)
    one = mechanism(table, first, context)
    second = _Recorder(budget, seed, first.queries)
    other = mechanism(neighbour, second, context)
    moved = []
    for query, before, after in zip(first.queries, first.truths, second.truths):
        if before.shape != after.shape:
            moved.append((query.name, np.inf, 0.0))
        elif np.isinf(query.sensitivity):  # randomised response hides any change to one row
            moved.append((query.name, float(np.sum(before != after)), 1.0))
        else:
            moved.append(
                (query.name, float(np.linalg.norm((after - before).ravel(), first.norm)), query.sensitivity)
            )
    same = [query[:3] for query in first.queries] == [query[:3] for query in second.queries] and all(
        np.array_equal(mine, theirs, equal_nan=True) for mine, theirs in zip(_contents(one), _contents(other))
    )
    return Replay(moved, max(first.spent, second.spent), same)


def _contents(release: Release) -> tuple[np.ndarray, ...]:
    importances = np.zeros(0) if release.importances is None else release.importances
    return release.table.values, release.table.labels, importances


class _Recorder(Curator):
    def __init__(self, budget: Budget, seed: int, earlier: list[Query] | None = None) -> None:
        super().__init__(budget, Entropy(seed))
        self.truths: list[np.ndarray] = []
        self._earlier = iter(earlier or ())

    def _publish(self, query: Query, truth: np.ndarray) -> np.ndarray:
        self.truths.append(np.array(truth))
        earlier = next(self._earlier, query)
        return super()._publish(query._replace(answer=earlier.answer), truth)

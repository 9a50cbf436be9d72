"""Task-specific adaptive DP with a true ε: importances steer the budget, and the budget pays for them.

After "Study on Evaluation Method of Task-Specific Adaptive Differential Privacy Mechanism in Federated
Learning Environment". As there, each client explains a model of its own, noises important columns
less, and releases its data once. Here the noise goes on tables of counts and residuals, not on cells.
Neighbours differ by adding or removing one row.
"""

import numpy as np
from scipy.special import softmax

from tffu.privacy.additive import Additive, NaiveBayes, cross_table, rows_to_release, synthesise
from tffu.privacy.curator import Curator
from tffu.privacy.explainers import explain
from tffu.privacy.table import Context, Release, Table

GRID = 1024  # residuals are whole multiples of 1/GRID of the clipping bound, so that their sums are exact
CLIP = 0.5
CURVATURE = 0.12  # of the log-loss, for a typical row
PILOT_SHARE = 0.25
SCREENING_SHARE = 0.35
FEWEST_COLUMNS = 11


def adaptive(table: Table, curator: Curator, context: Context) -> Release:
    """Buys a pilot, explains it, and spends the rest on the columns by the root of their importance."""
    pilot = _Pilot(table, curator)
    width = len(table.schema.columns)
    if width <= 2 * pilot.affordable():
        pilot.count(np.arange(width), PILOT_SHARE - curator.spent)
    else:  # too many columns to learn them all, so finding the few that matter deserves a second look
        pilot.count(np.arange(width), SCREENING_SHARE - curator.spent)
        pilot.count(np.argsort(-pilot.importances(context))[: 3 * pilot.affordable()], PILOT_SHARE)
    importances = pilot.importances(context)
    shares = np.sqrt(importances)
    shares[np.argsort(-importances)[pilot.affordable() :]] = 0
    return Release(_refine(table, curator, context, pilot, shares), importances)


def uniform(table: Table, curator: Curator, context: Context) -> Release:
    """The same mechanism with an equal share for every column, for comparison."""
    pilot, width = _Pilot(table, curator), len(table.schema.columns)
    pilot.count(np.arange(width), PILOT_SHARE - curator.spent)
    return Release(_refine(table, curator, context, pilot, np.ones(width)))


class _Pilot:
    """Naive Bayes from noisy counts. A row is in one cell of each column's table, so sensitivities are 1."""

    def __init__(self, table: Table, curator: Curator) -> None:
        self.table, self.curator, self.classes = table, curator, len(table.schema.classes)
        self.sums = [np.zeros((levels, self.classes)) for levels in table.schema.levels]
        self.precision = np.zeros(len(self.sums))  # answers are averaged by their inverse variances
        totals = curator.measure("class counts", np.bincount(table.labels, minlength=self.classes), 1, 0.01)
        self.total_precision = curator.deviation(1, 0.01) ** -2
        self.total_sum = totals * self.total_precision

    @property
    def totals(self) -> np.ndarray:
        return np.maximum(self.total_sum / self.total_precision, 5)

    def signal(self, columns: int = 1) -> float:
        """Rows for each unit of noise, if the whole budget went to so many columns."""
        return self.totals.sum() / self.curator.deviation(1, 1 / columns)

    def affordable(self) -> int:
        """How many columns are worth refining. Noise grows with their number, or its root if Gaussian."""
        return max(FEWEST_COLUMNS, int((self.signal() / 30) ** (self.curator.norm / 2)))

    def count(self, columns: np.ndarray, share: float) -> None:
        schema, share = self.table.schema, share / len(columns)
        precision = self.curator.deviation(1, share) ** -2
        for column in columns:
            levels = len(self.sums[column])
            cells = cross_table(self.table.codes[:, column], self.table.labels, levels, self.classes)
            name = f"counts of {schema.columns[column].name}" + (", again" if self.precision[column] else "")
            noisy = self.curator.measure(name, cells, 1, share)
            self.sums[column] += precision * noisy
            self.precision[column] += precision
            self.total_sum += precision / levels * noisy.sum(axis=0)
            self.total_precision += precision / levels

    def fit(self) -> tuple[NaiveBayes, Additive]:
        """The features' distribution, and a classifier that trusts a column as it exceeds its noise."""
        counts = [sums / precision for sums, precision in zip(self.sums, self.precision)]
        features = NaiveBayes.from_counts(counts, self.totals, self.precision**-0.5)
        unlinked = (
            np.eye(self.classes) - features.prior
        )  # takes away what a column unrelated to the label holds
        weights = []
        for cells, shares, precision in zip(counts, features.shares, self.precision):
            noise = len(cells) * (unlinked**2).sum() / precision
            trust = max(0.35, 1 - noise / max(((cells @ unlinked) ** 2).sum(), 1e-9))
            weights.append(trust * np.log(shares / (shares @ features.prior)[:, None]))
        return features, Additive(np.log(features.prior), weights)

    def importances(self, context: Context) -> np.ndarray:
        return explain_release(*self.fit(), context, self.curator.random)


def explain_release(
    features: NaiveBayes, model: Additive, context: Context, random: np.random.Generator
) -> np.ndarray:
    """Importances of a noisy model on made-up rows: post-processing, whichever explainer finds them."""
    codes, labels = features.sample(2000, random)
    return explain(
        context.explainer, model, codes, labels, range(codes.shape[1]), int(random.integers(2**31))
    )


def _refine(table: Table, curator: Curator, context: Context, pilot: _Pilot, shares: np.ndarray) -> Table:
    """Boosts an additive model on noisy residuals, column by column, and draws rows from it."""
    features, naive = pilot.fit()
    # Naive Bayes counts related columns twice, so start from a part of it.
    model = Additive(naive.bias, [0.4 * (share > 0) * part for part, share in zip(naive.weights, shares)])
    passes = int(np.clip(np.log2(pilot.signal(np.count_nonzero(shares)) / 27), 1, 6))
    shares = shares / shares.sum() * curator.left / passes
    order = [column for column in np.argsort(-shares, kind="stable") if shares[column] > 1e-9]
    free = slice(1, None) if pilot.classes == 2 else slice(None)  # two classes have one logit between them
    logits = np.ascontiguousarray(model(table.codes).T)
    targets = np.eye(pilot.classes)[:, table.labels]
    for turn in range(passes):
        for column in order:
            codes, weights = table.codes[:, column], model.weights[column]
            residuals = (targets - softmax(logits, axis=0))[free]
            units = np.trunc(
                residuals * (GRID / np.maximum(np.linalg.norm(residuals, curator.norm, 0), CLIP))
            )
            sums = np.column_stack([np.bincount(codes, part, len(weights)) for part in units]).astype(
                np.int64
            )
            name = f"residuals of {table.schema.columns[column].name}, pass {turn + 1}"
            gradient = curator.measure(name, sums, GRID, shares[column]) * (CLIP / GRID)
            curvature = CURVATURE * (features.shares[column] @ features.totals)[:, None]
            # A Newton step, shrunk by the error that will be left once the clients are averaged.
            error = (curator.deviation(CLIP, shares[column]) ** 2 + curvature) / context.peers
            step = np.clip(gradient * curvature / (curvature**2 + 2 * error), -2, 2)
            weights[:, free] += step
            logits[free] += step.T.take(codes, axis=1)
    rows = rows_to_release(features.totals, pilot.total_precision**-0.5)
    return synthesise(features, model, rows, table.schema, curator.random)

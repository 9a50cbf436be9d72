"""Small models over binned columns, built from noisy counts. All of it is post-processing."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from tffu.privacy.schema import Schema
from tffu.privacy.table import Table


@dataclasses.dataclass(frozen=True)
class Additive:
    """Logits as a sum of one weight per column's level."""

    bias: np.ndarray
    weights: list[np.ndarray]  # for each column, levels × classes

    def __call__(self, codes: np.ndarray) -> np.ndarray:
        logits = np.tile(self.bias, (len(codes), 1))
        for weights, column in zip(self.weights, codes.T.astype(np.intp)):
            logits += weights.take(column, axis=0)
        return logits

    def terms(self, codes: np.ndarray) -> np.ndarray:
        """What each column adds to the logits: rows × columns × classes."""
        return np.stack([own[column] for own, column in zip(self.weights, codes.T.astype(np.intp))], axis=1)


class NaiveBayes(NamedTuple):
    totals: np.ndarray  # rows in each class
    shares: list[np.ndarray]  # for each column, levels × classes: P(level | class)

    @classmethod
    def from_counts(cls, counts: list[np.ndarray], totals: np.ndarray, noise: np.ndarray) -> "NaiveBayes":
        """From levels × classes tables, each with noise of the given deviation per cell."""
        shares = []
        for table, deviation in zip(counts, noise):
            smoothed = _onto_simplex(table, totals) + (deviation + 0.5) * totals / totals.sum()
            shares.append(smoothed / smoothed.sum(axis=0))
        return cls(totals, shares)

    @property
    def prior(self) -> np.ndarray:
        return self.totals / self.totals.sum()

    def classifier(self) -> Additive:
        return Additive(np.log(self.prior), [np.log(shares) for shares in self.shares])

    def sample(self, rows: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Codes and labels."""
        labels = draw(np.tile(self.prior, (rows, 1)), random)
        classes = len(self.totals)
        codes = []
        for shares in self.shares:  # the classes' cumulative shares, end to end, take one search
            cumulative = (shares.cumsum(axis=0) + np.arange(classes)).T.ravel()
            found = np.searchsorted(cumulative, labels + random.random(rows)) - labels * len(shares)
            codes.append(np.clip(found, 0, len(shares) - 1))
        return np.array(codes).T, labels


def synthesise(
    features: NaiveBayes, model: Additive, rows: int, schema: Schema, random: np.random.Generator
) -> Table:
    """Made-up rows with features drawn from `features` and labels from `model`."""
    codes, _ = features.sample(rows, random)
    return Table.from_codes(codes, draw(softmax(model(codes), axis=1), random), schema)


def rows_to_release(totals: np.ndarray, deviation: float) -> int:
    """The noisy number of rows, but not very many where that number is mostly noise."""
    rows = round(totals.sum())
    return rows if rows > 4 * deviation * len(totals) ** 0.5 else min(rows, 1000)


def draw(probabilities: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """One choice for each row of probabilities."""
    return (probabilities.cumsum(axis=1)[:, :-1] < random.random((len(probabilities), 1))).sum(axis=1)


def cross_table(codes: np.ndarray, labels: np.ndarray, levels: int, classes: int) -> np.ndarray:
    return np.bincount(codes * classes + labels, minlength=levels * classes).reshape(levels, classes)


def _onto_simplex(table: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The nearest table with no negative cell whose columns sum to `totals`."""
    falling = -np.sort(-table, axis=0)
    shifts = (falling.cumsum(axis=0) - totals) / np.arange(1, len(table) + 1)[:, None]
    return np.maximum(table - shifts.max(axis=0), 0)

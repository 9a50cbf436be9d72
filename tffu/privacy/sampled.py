"""The adaptive mechanism for vertical runs, where each party knows only its own columns of a row.

Each row reports a few of its columns by randomised response, so the reports stay aligned across parties.
Which columns is decided without looking at the row: uniformly in a pilot, then by importance. The rest is
post-processing: debiased moments give a ridge classifier, which labels made-up rows for any model to learn.
Neighbours differ in one row's values. The guarantee is pure, and ε is the total over the parties.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from tffu.errors import InputError
from tffu.privacy.adaptive import explain_release
from tffu.privacy.additive import Additive, NaiveBayes, synthesise
from tffu.privacy.curator import Curator
from tffu.privacy.laplace import noisy_labels
from tffu.privacy.schema import Schema
from tffu.privacy.table import Context, Release, Table

MOST_LEVELS = 3000  # the estimator holds a few matrices of this side
PILOT_ROWS = 0.3
EPSILON_PER_REPORT = 3.0
RIDGE = 0.005
LINK = 0.002  # the prior variance of a correlation between two levels, within a class
SHARPNESS = 4.0  # turns least-squares scores into logits


class Reports(NamedTuple):
    columns: np.ndarray  # rows × reports: which columns each row reported
    answers: np.ndarray  # and the randomised codes
    labels: np.ndarray
    truthful: np.ndarray  # for each column, the chance that an answer is the true code
    label_truthful: np.ndarray | float


def sampled(table: Table, curator: Curator, context: Context) -> Release:
    return _release(table, curator, context, adapt=True)


def sampled_uniformly(table: Table, curator: Curator, context: Context) -> Release:
    return _release(table, curator, context, adapt=False)


def _release(table: Table, curator: Curator, context: Context, adapt: bool) -> Release:
    schema, random, width = table.schema, curator.random, len(table.schema.columns)
    if schema.levels.sum() > MOST_LEVELS:
        raise InputError(f"A private vertical run takes {MOST_LEVELS:,} bins and categories in all, at most.")
    label_share = min(0.4, 2.5 / curator.budget.epsilon)
    labels = noisy_labels(table, curator, context, label_share)
    label_truthful = 1.0 if context.public_labels else curator.truthfulness(len(schema.classes), label_share)
    count = int(np.clip(curator.left * curator.budget.epsilon // EPSILON_PER_REPORT, 1, width))
    share = curator.left / count
    truthful = curator.truthfulness(schema.levels, share)

    def report(rows: np.ndarray, weights: np.ndarray, part: str) -> tuple[np.ndarray, np.ndarray]:
        columns = np.argsort(random.exponential(size=(len(rows), width)) / weights, axis=1)[:, :count]
        answers = [
            curator.randomise(f"report {turn + 1}", table.codes[rows, own], schema.levels[own], share, part)
            for turn, own in enumerate(columns.T)
        ]
        return columns, np.column_stack(answers)

    pilot, rest = np.split(random.permutation(len(table)), [max(1, round(PILOT_ROWS * len(table)))])
    columns, answers = report(pilot, np.ones(width), "pilot")
    importances, weights = None, np.ones(width)
    if adapt:
        first = Reports(columns, answers, labels[pilot], truthful, label_truthful)
        importances = explain_release(*_estimate(first, schema), context, random)
        weights = importances + 0.1 / width
    columns, answers = (np.vstack(both) for both in zip((columns, answers), report(rest, weights, "rest")))
    reports = Reports(columns, answers, labels[np.append(pilot, rest)], truthful, label_truthful)
    return Release(synthesise(*_estimate(reports, schema), len(table), schema, random), importances)


def _estimate(reports: Reports, schema: Schema) -> tuple[NaiveBayes, Additive]:
    """Least squares of the one-hot label on the one-hot columns, from moments freed of the noise's bias."""
    levels, classes, rows = schema.levels, len(schema.classes), len(reports.labels)
    starts, owner = np.cumsum(levels) - levels, np.repeat(np.arange(len(levels)), levels)
    truthful = reports.truthful[owner]
    answered = _indicators(starts[reports.columns] + reports.answers, len(owner))
    asked = _indicators(reports.columns, len(levels))
    times = np.maximum(np.asarray(asked.sum(axis=0)).ravel(), 1)[owner]

    # Randomised response shrinks a covariance by the chance of truth on each side, and adds no other bias.
    targets = np.eye(classes)[reports.labels]
    seen = targets.mean(axis=0)
    prior = np.maximum((seen - (1 - reports.label_truthful) / classes) / reports.label_truthful, 0.01)
    prior /= prior.sum()
    frequency = np.asarray(answered.sum(axis=0)).ravel() / times
    spread = np.maximum(frequency * (1 - frequency), 1 / times) / truthful**2  # of one debiased answer
    with_label = answered.T @ (targets - seen) - frequency[:, None] * (asked.T @ (targets - seen))[owner]
    with_label /= (times * truthful * reports.label_truthful)[:, None]
    label_noise = spread / times * (seen * (1 - seen)).mean() / reports.label_truthful**2

    mean = (frequency - (1 - truthful) / levels[owner]) / truthful
    joint = np.split(rows * (mean[:, None] * prior + with_label), starts[1:])
    features = NaiveBayes.from_counts(joint, rows * prior, 2 * rows * np.sqrt(label_noise[starts]))

    # Columns are taken as independent given the class, unless the rows that reported both say otherwise.
    given_class = np.vstack(features.shares)
    mean = given_class @ prior
    with_label = (given_class - mean[:, None]) * prior
    covariance = with_label @ (given_class - mean[:, None]).T
    pairs = (asked.T @ asked).toarray()[np.ix_(owner, owner)]
    mixed = frequency[None, :] * (answered.T @ asked).toarray()[:, owner]
    products = (answered.T @ answered).toarray() - mixed - mixed.T + pairs * np.outer(frequency, frequency)
    measured = products / np.maximum(pairs, 1) / np.outer(truthful, truthful)
    plausible = LINK * np.outer(mean * (1 - mean), mean * (1 - mean)) * pairs
    covariance += (measured - covariance) * plausible / (plausible + np.outer(spread, spread))
    covariance = np.where(owner[:, None] == owner, np.diag(mean) - np.outer(mean, mean), covariance)

    values, vectors = np.linalg.eigh(covariance)
    weights = vectors @ (vectors.T @ with_label / (np.maximum(values, 0) + RIDGE)[:, None])
    bias = prior - mean @ weights
    return features, Additive(SHARPNESS * bias, np.split(SHARPNESS * weights, starts[1:]))


def _indicators(positions: np.ndarray, width: int) -> sparse.csr_matrix:
    pointers = np.arange(0, positions.size + 1, positions.shape[1])
    return sparse.csr_matrix((np.ones(positions.size), positions.ravel(), pointers), (len(positions), width))

"""The unlearning paper's membership inference (its section 4.3, after Shokri et al., 2017).

The original model is its own shadow: a classifier learns to tell its outputs on the client's training
rows from its outputs on third-party rows. It is then shown any model's outputs on the forgotten rows and
on an equal weight of unseen ones. 0.5 is chance.
"""

from collections.abc import Callable

import numpy as np

from tffu.data import Federation, Role
from tffu.evidence.membership import Lineup, confidence, matched


def lineups(federation: Federation, forgotten: np.ndarray) -> tuple[Lineup | None, Lineup | None]:
    """The rows that the attack learns from, and those that it is tried on. No non-member is in both."""
    reserved, test = federation.rows(Role.RESERVED), federation.rows(Role.TEST)
    train = federation.rows()
    own = train[np.isin(federation.client[train], federation.client[forgotten])]
    if not len(reserved):
        reserved, test = test[::2], test[1::2]
    return matched(federation, own, reserved), matched(federation, forgotten, test)


def _features(probabilities: np.ndarray, y: np.ndarray) -> np.ndarray:
    ranked = -np.sort(-probabilities, axis=1)[:, :3]
    return np.column_stack([ranked, confidence(probabilities, y)])


def trained(
    original: np.ndarray, y: np.ndarray, lineup: Lineup
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """The attack, from the original's probabilities on the line-up: (probabilities, y) -> is a member."""
    from sklearn.linear_model import LogisticRegression

    features = _features(original, y)
    center, scale = features.mean(axis=0), features.std(axis=0) + 1e-6
    classifier = LogisticRegression(max_iter=1000).fit(
        (features - center) / scale, lineup.member, lineup.weight / lineup.weight.mean()
    )
    return lambda probabilities, y: classifier.predict((_features(probabilities, y) - center) / scale)


def accuracy(guesses: np.ndarray, lineup: Lineup) -> float:
    return float(np.average(guesses == lineup.member, weights=lineup.weight))

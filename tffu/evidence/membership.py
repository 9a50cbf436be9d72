"""What the membership attacks share: matched members and non-members, and scoring an attack on them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tffu.data import Federation, hashing
from tffu.data.backdoor import unplanted
from tffu.models import metrics

FALSE_POSITIVE_RATE = 0.01
_MOST_ROWS = 2500  # on either side
_SMALLEST = 1e-15


class Lineup(NamedTuple):
    """Rows for an attack to tell apart. Either side's weights sum to 1, and agree in every stratum."""

    rows: np.ndarray
    member: np.ndarray
    weight: np.ndarray
    matched_by: str


def matched(federation: Federation, members: np.ndarray, outsiders: np.ndarray) -> Lineup | None:
    """By client and class, or by class alone where that would lose most members.

    Unmatched, an attack could succeed by recognising a person or a class, without any memory of a row.
    """
    label = hashing.mix(
        *(hashing.of_categories(own.dataset.rows["label"]) for own in (federation, unplanted(federation)))
    )
    for name, stratum in (("client and class", hashing.mix(label, federation.client)), ("class", label)):
        inside = _thinned(members)
        outside = _thinned(outsiders[np.isin(stratum[outsiders], stratum[inside])])
        found = np.isin(stratum[inside], stratum[outside])
        if found.any() and (found.mean() >= 0.5 or name == "class"):
            rows = np.concatenate([inside[found], outside])
            member, strata = np.arange(len(rows)) < found.sum(), pd.factorize(stratum[rows])[0]
            ratio = np.bincount(strata, member) / np.bincount(strata, ~member)
            return Lineup(rows, member, np.where(member, 1, ratio[strata]) / member.sum(), name)
    return None


def _thinned(rows: np.ndarray) -> np.ndarray:
    return np.sort(rows[np.argsort(hashing.mix(rows))[:_MOST_ROWS]])


def confidence(probabilities: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The log-odds of each row's own class. The other classes are summed, since 1 - p loses the digits."""
    others = np.where(np.arange(probabilities.shape[1]) == y[:, None], 0, probabilities).sum(axis=1)
    return np.log((metrics.true_class(probabilities, y) + _SMALLEST) / (others + _SMALLEST))


def auc(scores: np.ndarray, member: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The weighted AUC, ties counting half, for each row of `weight`. NaN where a side has no weight."""
    inside, outside = np.flatnonzero(member), np.flatnonzero(~member)
    outside = outside[np.argsort(scores[outside])]
    below = np.insert(np.cumsum(weight[..., outside], axis=-1), 0, 0, axis=-1)
    beaten = sum(
        below[..., np.searchsorted(scores[outside], scores[inside], side)] for side in ("left", "right")
    )
    pairs = weight[..., inside].sum(axis=-1) * below[..., -1]
    return (weight[..., inside] * beaten).sum(axis=-1) / np.where(pairs > 0, 2 * pairs, np.nan)


def true_positive_rate(scores: np.ndarray, lineup: Lineup) -> float | None:
    """At 1% false positives. None with too few non-members to place that threshold."""
    outside = np.flatnonzero(~lineup.member)
    if len(outside) * FALSE_POSITIVE_RATE < 1:
        return None
    outside = outside[np.argsort(-scores[outside])]
    too_many = np.cumsum(lineup.weight[outside]) > FALSE_POSITIVE_RATE * (1 + 1e-9)
    return float(np.mean(scores[lineup.member] > scores[outside[too_many.argmax()]]))

"""A per-record attack: Carlini et al., "Membership inference attacks from first principles", 2022.

Each row's confidence is taken as Gaussian, with one mean in the federations that trained on it and another
in those that did not. The online attack trains shadows for both. The offline one needs only the second,
which an audit's retrained models give. The models are few, so the variance is pooled over the rows.
"""

from typing import NamedTuple

import numpy as np

from tffu.data import Federation, Role, hashing
from tffu.data.roster import RETAINED
from tffu.models.model import Model

_WINDOWS_PER_BLOCK = 4


class Shadow(NamedTuple):
    model: Model
    trained_on: np.ndarray  # a mask of the federation's rows


def shadow_federation(federation: Federation, number: int) -> Federation:
    """A random half of every client's rows, held-out ones included. Shadows 2n and 2n + 1 split them."""
    dataset = federation.dataset
    span = _WINDOWS_PER_BLOCK * dataset.shape[0] if dataset.kind == "recording" else 1
    block = hashing.mix(dataset.rows["segment"].to_numpy(), dataset.rows["offset"].to_numpy() // span)
    usable = np.isin(federation.role, RETAINED) & (federation.y >= 0)
    blocks, own = np.unique(hashing.mix(block[usable], number // 2), return_inverse=True)
    role = np.full_like(federation.role, Role.UNUSED)
    role[np.flatnonzero(usable)[(own < len(blocks) // 2) == bool(number % 2)]] = Role.TRAIN
    return federation.with_roles(role)


def online_scores(confidence: np.ndarray, shadows: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The log-likelihood ratio of being a member, up to a common factor.

    `shadows` holds the shadows' confidences and `inside` says who trained on what; both are [shadows, rows].
    """
    mean_in, mean_out = (np.average(shadows, axis=0, weights=side) for side in (inside, ~inside))
    shift, count = mean_in - mean_out, len(shadows)
    trust = 0.0  # in a row's own shift against the common one (empirical Bayes)
    if count > 2 and shift.var() > 0:
        variance = np.mean((shadows - np.where(inside, mean_in, mean_out)) ** 2) * count / (count - 2)
        trust = max(0.0, 1 - 4 * variance / count / shift.var())
    shift = np.maximum(trust * shift + (1 - trust) * shift.mean(), 1e-6)
    return shift * (confidence - (mean_in + mean_out) / 2)


def offline_scores(confidence: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """The lead over models that trained on none of the rows. `outside` is [models, rows]."""
    return confidence - outside.mean(axis=0)

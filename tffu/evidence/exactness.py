"""The exact model needs no statistics: it is compared with retraining directly."""

from typing import Any

import numpy as np

from tffu.evidence.verdict import FORGOTTEN, NOT_FORGOTTEN
from tffu.models.model import Model

TOLERANCE = 1e-6


def difference(model: Model, other: Model) -> float | None:
    """The largest difference in any weight or sum, relative to its array. None if the encoders differ."""
    if model.encoder != other.encoder or model.sums.keys() != other.sums.keys():
        return None
    pairs = [
        *zip(model.weights, other.weights),
        *((model.sums[name], other.sums[name]) for name in model.sums),
    ]
    return max(float(np.abs(one - two).max() / max(1, np.abs(two).max())) for one, two in pairs)


def settle(unlearned: Model, retrained: Model) -> dict[str, Any]:
    """The verdict, to replace that of the statistical checks."""
    gap = difference(unlearned, retrained)
    same_rows = unlearned.sums["gram"][0, 0] == retrained.sums["gram"][0, 0] if unlearned.sums else False
    if gap is not None and gap <= TOLERANCE and same_rows:
        verdict = FORGOTTEN
        reason = (
            "The weights, sums and preprocessing are those of training from scratch on what remains "
            f"(largest difference {gap:.1g}). That is proof."
        )
    else:
        verdict = NOT_FORGOTTEN
        reason = "The model is not the one that training from scratch on what remains gives: " + (
            "its preprocessing differs." if gap is None else f"its weights or sums differ by up to {gap:.2g}."
        )
    return {"verdict": verdict, "reason": reason, "proof": True, "difference": gap}

"""From measured gaps to a verdict.

A check measures a model's gap to retraining, with an interval. It passes if the interval lies inside its
margin. It fails if the gap is both real and large: allowing for how retraining varies between seeds, the
interval excludes zero and the gap exceeds the margin. Anything between is open. The original takes the
same checks: unless it fails one, passing shows nothing.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

FORGOTTEN, NOT_FORGOTTEN = "forgotten", "not-forgotten"
OVER_FORGOTTEN, INCONCLUSIVE = "over-forgotten", "inconclusive"
PASSED, OPEN = "passed", "open"

SHARE_LEFT = 0.25  # of the original's excess distance
SMALLEST_DISTANCE = 0.01  # in bits: as if one confident prediction in a hundred had changed
MARGINS = {
    "forget_accuracy": 0.10,
    "backdoor_success": 0.10,
    "test_accuracy": 0.05,
    "requester_accuracy": 0.10,
    "lira_auc": 0.10,
}

TITLES = {
    "distance": "distance from retraining",
    "forget_accuracy": "accuracy on the forgotten rows",
    "backdoor_success": "backdoor success",
    "test_accuracy": "test accuracy",
    "requester_accuracy": "test accuracy for the clients who asked",
    "lira_auc": "per-record attack AUC",
}


class Check(NamedTuple):
    name: str
    gap: float  # the model's figure less retraining's
    low: float
    high: float
    margin: float
    noise: float  # two standard deviations between retraining's seeds
    above: str | None  # what a gap above the margin means, if anything
    below: str | None

    @property
    def outcome(self) -> str:
        if self.above and min(self.low, self.gap - self.margin) > self.noise:
            return self.above
        if self.below and max(self.high, self.gap + self.margin) < -self.noise:
            return self.below
        too_high, too_low = self.high > self.margin, self.low < -self.margin
        return OPEN if (self.above and too_high) or (self.below and too_low) else PASSED

    def __str__(self) -> str:
        scale, unit = {"distance": (1, " bits"), "lira_auc": (1, "")}.get(self.name, (100, " points"))
        gap, low, high, margin = (
            f"{scale * value:.{3 if scale == 1 else 1}f}"
            for value in (abs(self.gap), self.low, self.high, self.margin)
        )
        side = "above" if self.gap >= 0 else "below"
        against = "retraining's own spread" if self.name == "distance" else "retraining's"
        return (
            f"{TITLES[self.name]} is {gap}{unit} {side} {against} (interval {low} to {high}, margin {margin})"
        )

    def summary(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "title": TITLES[self.name],
            "gap": self.gap,
            "interval": [self.low, self.high],
            "margin": self.margin,
            "noise": self.noise,
            "outcome": self.outcome,
        }


def widened(margin: float, noise: float) -> float:
    """Room for retraining's own variation, but never so much that an erratic retraining excuses anything."""
    return min(max(margin, noise), 2 * margin)


def traces(checks: Sequence[Check]) -> list[Check]:
    """The checks that show a memory of the forgotten data. The original can be told apart if it has any."""
    return [check for check in checks if check.outcome == NOT_FORGOTTEN]


def decide(unlearned: Sequence[Check], original: Sequence[Check]) -> tuple[str, str]:
    """The verdict, and its reason."""
    shown = traces(original)
    if remaining := traces(unlearned):
        return NOT_FORGOTTEN, f"The model still shows the forgotten data: its {_listed(remaining)}."
    if harm := [check for check in unlearned if check.outcome == OVER_FORGOTTEN]:
        return OVER_FORGOTTEN, f"The model changed in ways that retraining would not: its {_listed(harm)}."
    if not shown:
        if not any(check.name == "distance" for check in original):
            return INCONCLUSIVE, "The forgotten data was erased, so no model can be examined on it."
        return INCONCLUSIVE, (
            "Even the original cannot be told from retraining, so this audit could not have caught a failure."
        )
    # These rest on too few rows to hold a verdict back, unless they catch the original. They can still fail.
    advisory = {"lira_auc", "requester_accuracy"} - {check.name for check in shown}
    unsure = [check for check in unlearned if check.outcome == OPEN]
    if binding := [check for check in unsure if check.name not in advisory]:
        return INCONCLUSIVE, (
            "The original can be told from retraining, but this model is neither clearly inside the margins "
            f"nor clearly outside: its {_listed(binding)}."
        )
    unsettled = f", except where the rows are too few to tell: its {_listed(unsure)}" if unsure else ""
    return FORGOTTEN, (
        f"The original can be told from retraining: its {shown[0]}. This model is inside the margins"
        f"{unsettled}. That is evidence, not proof."
    )


def _listed(checks: Sequence[Check]) -> str:
    return "; its ".join(map(str, checks))

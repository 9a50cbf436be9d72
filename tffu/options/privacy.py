"""Differential privacy. Everything is off until `epsilon` is given."""

import dataclasses
from typing import Any

from tffu.errors import InputError
from tffu.options.base import NOT_NEGATIVE, POSITIVE, SHARE, Options, Range, flag, option

EXPLAINERS = ("shap", "lime", "eli5")
UNITS = ("raw", "standardised", "unit-range")
_BUDGET = Range(lambda value: 1e-4 <= value <= 1e4, "above 0 (from 0.0001 to 10000)")


@dataclasses.dataclass(frozen=True)
class Privacy(Options):
    privacy: Any = option(
        None,
        "adaptive (default for tables), uniform, laplace, dpgan, dpsgd (default for recordings and images), "
        "dp-fedavg, paper-adaptive, paper-laplace, or your own as module:function",
        metavar="MECHANISM",
    )
    epsilon: float | None = option(
        None, "privacy budget; smaller is more private", parse=float, within=_BUDGET, metavar="E"
    )
    delta: float | None = option(
        None,
        "chance that the bound fails; 0 gives pure DP (default: 1e-5, less above 100,000 rows)",
        parse=float,
        within=SHARE,
        metavar="D",
    )
    schema: Any = option(
        None,
        "JSON file of public bounds, bins and categories (default: built in, else paid for from the budget)",
        metavar="FILE",
    )
    explainer: str | None = option(
        None, "library that finds the columns' importances (default: shap)", choices=EXPLAINERS
    )
    explain_every: int = option(
        0,
        "record each client's importances every N rounds (0: never)",
        parse=int,
        within=NOT_NEGATIVE,
        metavar="N",
    )
    units: str | None = option(
        None, "feature units in which the paper-* mechanisms add their noise (default: raw)", choices=UNITS
    )
    clip: float | None = option(
        None, "largest norm of a gradient (dpsgd) or update (dp-fedavg)", parse=float, within=POSITIVE
    )
    public_labels: bool = option(
        False, "per-record mechanisms: the labels are public, so spend nothing on them", parse=bool
    )
    noise_seed: int | None = option(
        None,
        "repeatable noise, for tests and figures; this voids the guarantee",
        parse=int,
        within=NOT_NEGATIVE,
        metavar="S",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.epsilon is None:
            for name in sorted(self.given().keys() - {"explainer", "explain_every"}):
                raise InputError(f"{flag(name)} needs --epsilon.")

    @property
    def on(self) -> bool:
        return self.epsilon is not None

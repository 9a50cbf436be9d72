"""Options of an audit."""

import dataclasses
from typing import Any

from tffu.options.base import Range, option
from tffu.options.executing import Executing

RETRAINS = Range(lambda value: 2 <= value <= 100, "between 2 and 100")
SHADOWS = Range(lambda value: 0 <= value <= 1000 and value % 2 == 0, "an even number from 0 to 1000")


@dataclasses.dataclass(frozen=True)
class Auditing(Executing):
    original: Any = option(
        None, "the run that had not yet forgotten (default: the one this was made from)", metavar="RUN"
    )
    retrains: int = option(3, "retrained models to compare with", parse=int, within=RETRAINS, metavar="K")
    shadows: int | None = option(
        None,
        "shadow federations for the per-record attack, which otherwise uses the retrained models "
        "(default: 2 if a whole class went, else 0)",
        parse=int,
        within=SHADOWS,
    )

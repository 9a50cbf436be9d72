"""Options that say where independent jobs run."""

import dataclasses
from typing import Any

from tffu.errors import InputError
from tffu.options.base import Options, Range, option

WORKERS = Range(lambda value: 1 <= value <= 1024, "between 1 and 1024")


@dataclasses.dataclass(frozen=True)
class Executing(Options):
    workers: Any = option(
        None,
        "local processes; 1 is this process (default: chosen by the amount of work)",
        parse=int,
        within=WORKERS,
    )
    # The library also takes a dask.distributed client or cluster.
    scheduler: Any = option(None, "a dask.distributed scheduler to run on", metavar="ADDRESS")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.workers is not None and self.scheduler is not None:
            raise InputError("Give --workers or --scheduler, not both.")

"""A run's figures by round, as TensorBoard scalars."""

import contextlib
import math
import numbers
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tensorboard.summary import Writer

from tffu.errors import InputError
from tffu.runs.saving import RunLike, open_run


@contextlib.contextmanager
def tensorboard_log(folder: str | os.PathLike) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yields a function that logs one round's record, for `train(on_round=)`."""
    path = Path(folder).absolute()
    try:
        # A private run's metrics are outside its guarantee, so the folder is its owner's alone.
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error.strerror}.") from error
    if not os.access(path, os.W_OK):
        raise InputError(f"Cannot write {folder}: it is not a folder that you may write to.")
    writer = Writer(str(path))

    def log(record: Mapping[str, Any]) -> None:
        for name, value in record.items():
            if name != "round" and isinstance(value, numbers.Real) and math.isfinite(value):
                writer.add_scalar(name.replace("_", "/", 1), value, int(record["round"]))
        writer.flush()

    with contextlib.closing(writer):
        yield log


def to_tensorboard(run: RunLike, folder: str | os.PathLike) -> None:
    """Log the rounds of a finished run."""
    history = open_run(run).history
    if history.empty:
        raise InputError("This run has no record of its rounds. Log the run that `train` made.")
    with tensorboard_log(folder) as log:
        for record in history.to_dict("records"):
            log(record)

"""Training in progress, kept beside the run to be, so that a killed command can resume."""

import contextlib
import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import tensorflow as tf

from tffu.engines.fitting import Fit
from tffu.errors import InputError
from tffu.outputs import check_free, staged
from tffu.runs import folder

SECONDS_BETWEEN_SAVES = 2.0
_SHARE_OF_TIME = 0.02
_MARK = "tffu-is-writing"


class Checkpoint:
    """`job` is a JSON document that identifies the training; only the same job may resume."""

    def __init__(self, path: Path, job: Any) -> None:
        self.path = path
        self._job = hashlib.sha256(folder.to_bytes("job.json", job)).hexdigest()
        self._due = time.monotonic() + SECONDS_BETWEEN_SAVES

    def load(self) -> Fit | None:
        """What `fit` takes as `resume`, or None if nothing was saved."""
        if not self.path.exists():
            return None
        arrays = folder.from_bytes(self.path.name, self.path.read_bytes())
        record = json.loads(str(arrays.pop("record")))
        if record["job"] != self._job:
            raise InputError(
                f"{self.path} belongs to training with other settings or data. Repeat that command with "
                "--resume, or delete the file."
            )
        state = [arrays.pop(f"state{at}") for at in range(record["tensors"])]
        return Fit(None, record["history"], state, arrays)  # type: ignore[arg-type]

    def offer(self, progress: Fit) -> None:
        """Save, if enough time has passed since the last save."""
        if (began := time.monotonic()) < self._due:
            return
        state = {f"state{at}": np.asarray(part) for at, part in enumerate(tf.nest.flatten(progress.state))}
        record = {"job": self._job, "history": progress.history, "tensors": len(state)}
        arrays = {"record": np.array(json.dumps(record)), **state, **progress.updates}
        with staged(self.path, replace=True) as draft:
            draft.write_bytes(folder.to_bytes(self.path.name, arrays))
        now = time.monotonic()
        self._due = now + max(SECONDS_BETWEEN_SAVES, (now - began) / _SHARE_OF_TIME)


@contextlib.contextmanager
def claimed(out: Path, resume: bool) -> Iterator[Path]:
    """Hold `out` against other writers, and yield a folder for work in progress.

    The folder goes once the run is saved. Until then, any .npz or .json file in it waits for --resume.
    """
    check_free(out)
    work = out.with_name(f"{out.name}.unfinished")
    if os.path.lexists(work) and not (work / _MARK).exists() and (not work.is_dir() or any(work.iterdir())):
        raise InputError(f"{work} is in the way, and is not tffu's. Choose another --out.")
    work.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = filelock.FileLock(work / "lock")
    (work / _MARK).touch()
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"Another process is writing {out}.") from None
    try:
        if _holds_work(work) and not resume:
            raise InputError(f"An interrupted run is in {work}. Go on with --resume, or delete that folder.")
        yield work
    finally:
        lock.release()
        if out.exists() or not _holds_work(work):
            shutil.rmtree(work, ignore_errors=True)


def _holds_work(work: Path) -> bool:
    return any(file.suffix in (".npz", ".json") for file in work.glob("*"))

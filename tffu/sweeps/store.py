"""A sweep's folder: one file for each finished cell, and the tables made from them."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from tffu.data import write_csv
from tffu.errors import InputError
from tffu.outputs import check_free, staged
from tffu.runs import folder

Record = dict[str, Any]  # "rows" and "history"; or "error" and "trace"
_MARK = ".sweep"


@dataclasses.dataclass(frozen=True)
class Store:
    path: Path

    def _file(self, key: str) -> Path:
        return self.path / "cells" / f"{key}.json"

    def kept(self, key: str) -> Record | None:
        """A damaged file counts as none, so its cell runs again."""
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            record = folder.from_bytes("cell.json", self._file(key).read_bytes())
            return {"rows": record["rows"], "history": record["history"]}
        return None

    def keep(self, key: str, record: Record) -> None:
        self.write(self._file(key), folder.to_bytes("cell.json", record))

    def write(self, path: Path, content: bytes | pd.DataFrame) -> None:
        """Replace a file of the sweep's own, or remove it if there is nothing to say."""
        if not len(content):
            path.unlink(missing_ok=True)
            return
        with staged(path, replace=True) as draft:
            if isinstance(content, bytes):
                draft.write_bytes(content)
            else:
                write_csv(content, draft)


@contextlib.contextmanager
def claimed(path: Path) -> Iterator[Store]:
    """Hold a new folder, an empty one or an earlier sweep's against other writers."""
    if not path.is_dir():
        check_free(path)
    elif not (path / _MARK).exists() and any(path.iterdir()):
        raise InputError(f"{path} holds files that are not a sweep's. Choose another --out.")
    lock = filelock.FileLock(path / f"{_MARK}.lock")
    try:
        path.mkdir(parents=True, exist_ok=True)
        (path / _MARK).touch()
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"Another process is writing {path}.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    try:
        yield Store(path.absolute())
    finally:
        lock.release()

"""Outputs that appear whole or not at all, and never replace anything."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tffu.errors import InputError


def check_free(path: Path) -> None:
    """Refuse early, before any work, an output that exists or cannot be made."""
    if os.path.lexists(path):
        raise InputError(f"{path} already exists, and tffu never overwrites. Choose another --out.")
    parent = next(parent for parent in path.absolute().parents if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"Cannot write {path}: {parent} is not a folder that you may write to.")


@contextlib.contextmanager
def staged(path: Path, *, replace: bool = False) -> Iterator[Path]:
    """A place to write a file or folder, which takes the name `path` only once it is whole and on disk."""
    if not replace:
        check_free(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix=f".{path.name}.", suffix=".partial", dir=path.parent
        ) as folder:
            draft = Path(folder, path.name)
            yield draft
            for file in filter(Path.is_file, [draft, *draft.rglob("*")]):
                with file.open("rb+") as stream:
                    os.fsync(stream.fileno())
            if not replace:
                check_free(path)
            draft.replace(path)  # a folder never replaces another writer's, which is not empty
    except OSError as error:
        if not replace:
            check_free(path)
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error

"""Finding the files behind a path, folder, zip or pattern, and getting their bytes."""

import bz2
import collections
import dataclasses
import difflib
import glob
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from tffu.data import limits, values
from tffu.errors import InputError

NAMES = ("watch", "hapt", "harth", "har70plus", "mnist", "adult")
UNPACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
FORMATS = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat", ".parquet", ".pq", ".xlsx", ".xlsm")
FIELD = re.compile(r"\{(\w*)\}")


@dataclasses.dataclass(frozen=True)
class File:
    """A file on disk or in a zip, with the client and label that its path gives."""

    path: Path
    name: str
    member: str | None = None
    client: str | None = None
    label: str | None = None
    depth: int | None = None  # which part of the path, from its end, names the client

    @property
    def unpacked_name(self) -> PurePosixPath:
        name = PurePosixPath(self.name)
        return name.with_suffix("") if name.suffix.lower() in UNPACKERS else name

    @property
    def format(self) -> str:
        return self.unpacked_name.suffix.lower()

    def read(self) -> bytes:
        try:
            if self.member is None:
                check_size(self.name, self.path.stat().st_size)
                content = self.path.read_bytes()
            else:
                with zipfile.ZipFile(self.path) as archive:
                    check_size(self.name, archive.getinfo(self.member).file_size)
                    content = archive.read(self.member)
            unpack = UNPACKERS.get(PurePosixPath(self.name).suffix.lower())
            if unpack is None:
                return content
            with unpack(io.BytesIO(content)) as stream:  # measured before it is held
                size = 0
                while chunk := stream.read(2**24):
                    size += len(chunk)
                    check_size(self.name, size)
                stream.seek(0)
                return stream.read()
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
            raise InputError(
                f"Cannot read {self.name}: {getattr(error, 'strerror', None) or error}."
            ) from None


def check_size(name: str, size: int) -> None:
    limit = min(limits.UNPACKED_BYTES, limits.memory() // 4)
    if size > limit:
        raise InputError(
            f"{name} unpacks to over {limit / 2**30:.1f} GB, the limit for one file. Split it by client."
        )


def members(path: Path) -> list[File]:
    """Every file in a folder or zip, apart from hidden ones."""
    if path.is_dir():
        found = [File(item, item.relative_to(path).as_posix()) for item in path.rglob("*") if item.is_file()]
    else:
        try:
            with zipfile.ZipFile(path) as archive:
                listed = [item for item in archive.infolist() if not item.is_dir()]
        except (OSError, zipfile.BadZipFile) as error:
            raise InputError(f"Cannot read {path}: {error}.") from None
        limits.check_memory(
            sum(item.file_size for item in listed) / 8, f"Unpacking {path.name}", "Use a part of it."
        )
        found = [File(path, item.filename, item.filename) for item in listed]
    visible = {file.name: file for file in found if not re.search(r"(^|/)(\.|__MACOSX|~\$)", file.name)}
    return [visible[name] for name in values.in_order(visible)]


def find(data: str, depth: int | None = None) -> list[File]:
    """`depth` is that of an earlier reading, which still holds once a single client is left."""
    if not data:
        raise InputError("The data's path is empty.")
    path = Path(os.path.expanduser(data))
    if not path.exists():
        return _matching(path)
    if not path.is_dir() and path.suffix.lower() != ".zip":
        return [File(path, path.name)]
    tables = [
        file
        for file in members(path)
        if file.format in FORMATS and not re.match(r"(?i)read_?me|licen[cs]e", file.unpacked_name.name)
    ]
    tables = [file for file in tables if file.format != ".txt"] or tables  # beside tables, a .txt is a note
    if not tables:
        raise InputError(f"{data} holds no CSV, TSV, Parquet or Excel files.")
    return tables if len(tables) == 1 and not path.is_dir() and not depth else _owned(tables, depth)


def _owned(files: list[File], earlier: int | None = None) -> list[File]:
    """Each file is a client, unless each client has a folder."""
    paths = [file.unpacked_name.with_suffix("").parts for file in files]
    at = next((at for at, names in enumerate(zip(*paths)) if len(set(names)) > 1), len(paths[0]) - 1)
    if earlier and -earlier <= len(paths[0]):
        at = min(at, len(paths[0]) + earlier)
    for path, count in collections.Counter(paths).items():
        if count > 1:
            raise InputError(
                f"{'/'.join(path)} is there in {count} formats. Name one file, or a pattern like *.csv."
            )
    if {"train", "test"} <= {parts[at].casefold() for parts in paths}:
        raise InputError("'train' and 'test' are not clients. Give the one as DATA and the other as --test.")
    return [
        dataclasses.replace(file, client=parts[at], depth=at - len(parts))
        for file, parts in zip(files, paths)
    ]


def _matching(pattern: Path) -> list[File]:
    fixed = next((at for at, part in enumerate(pattern.parts) if FIELD.search(part) or "*" in part), None)
    if fixed is None:
        beside = [item.name for item in pattern.parent.iterdir()] if pattern.parent.is_dir() else []
        nearest = difflib.get_close_matches(pattern.name, [*NAMES, *beside], n=1)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else f"The named sets are {', '.join(NAMES)}."
        raise InputError(f"There is no file or folder {pattern}. {hint}")
    root, rest = Path(*pattern.parts[:fixed]), "/".join(pattern.parts[fixed:])
    expression, seen = "", set()
    for at, piece in enumerate(FIELD.split(rest)):
        if at % 2 == 0:
            expression += re.escape(piece).replace(r"\*", "[^/]*")
        elif piece.isidentifier():
            expression += f"(?P={piece})" if piece in seen else f"(?P<{piece}>[^/]+)"
            seen.add(piece)
        else:
            expression += "[^/]+"
    if root.is_file():
        candidates = members(root)
    else:
        names = glob.glob(FIELD.sub("*", rest).replace("[", "[[]"), root_dir=root)
        candidates = [File(root / name, name) for name in values.in_order(names)]
    found = [
        dataclasses.replace(
            file, client=match.groupdict().get("client"), label=match.groupdict().get("label")
        )
        for file in candidates
        if (match := re.fullmatch(expression, file.name))
    ]
    if not found:
        raise InputError(f"No file matches {pattern}.")
    return found if seen else _owned(found)


def exists(data: Any) -> bool:
    """Whether a name, path or pattern leads anywhere; for a dict of them, whether any does."""
    if isinstance(data, Mapping):
        return any(map(exists, data.values()))
    try:
        return data in NAMES or Path(data).exists() or bool(find(os.fspath(data)))
    except InputError:
        return False


def by_stem(data: Any) -> Any:
    """A list of paths as a dict by file name, without its ending. Anything else is returned as it is."""
    if not (
        isinstance(data, list | tuple) and data and all(isinstance(path, str | os.PathLike) for path in data)
    ):
        return data
    named = {File(Path(path), Path(path).name).unpacked_name.stem: path for path in data}
    if len(named) < len(data):
        raise InputError(
            "Two of the files have the same name. Give their folder, or a pattern with {client}."
        )
    return named


def absolute(data: Any) -> Any:
    if isinstance(data, Mapping):
        return {str(name): absolute(part) for name, part in data.items()}
    return data if data in NAMES else os.path.abspath(os.path.expanduser(data))

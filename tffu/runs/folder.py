"""A folder of JSON documents and array files that appears whole or not at all."""

import contextlib
import hashlib
import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tffu.errors import InputError
from tffu.outputs import staged

FORMAT = 1
MANIFEST = "manifest.json"
OWNER_ONLY = "owner-only/"


def to_bytes(name: str, content: Any) -> bytes:
    if not name.endswith(".npz"):
        return json.dumps(content, indent=1, default=_plain).encode()
    if any(np.asarray(array).dtype.hasobject for array in content.values()):
        raise TypeError(f"{name} holds Python objects, which only pickle could store.")
    buffer = io.BytesIO()
    np.savez(buffer, **content)
    return buffer.getvalue()


def from_bytes(name: str, content: bytes) -> Any:
    return (
        dict(np.load(io.BytesIO(content), allow_pickle=False))
        if name.endswith(".npz")
        else json.loads(content)
    )


def _plain(value: np.generic | np.ndarray) -> Any:
    return value.tolist()


def write(path: Path, manifest: Mapping[str, Any], files: Mapping[str, Any]) -> None:
    """`files` maps names ending in .json to documents and names ending in .npz to dicts of arrays.

    `owner-only/` has a manifest of its own, so that not even a checksum of it is public.
    """
    with staged(path) as draft:
        sums: dict[str, dict[str, str]] = {OWNER_ONLY: {}, "": {}}
        for name, content in files.items():
            part = OWNER_ONLY if name.startswith(OWNER_ONLY) else ""
            data = to_bytes(name, content)
            (draft / name).parent.mkdir(mode=0o700 if part else 0o777, parents=True, exist_ok=True)
            (draft / name).write_bytes(data)
            sums[part][name] = hashlib.sha256(data).hexdigest()
        if sums[OWNER_ONLY]:
            (draft / OWNER_ONLY / MANIFEST).write_bytes(to_bytes(MANIFEST, {"files": sums[OWNER_ONLY]}))
        (draft / MANIFEST).write_bytes(to_bytes(MANIFEST, {"format": FORMAT, **manifest, "files": sums[""]}))


def read(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The manifest and the files, each checked against its checksum. `owner-only/` may be absent."""
    if not (path / MANIFEST).is_file():
        raise InputError(
            f"{path} is not a run: " + (f"it has no {MANIFEST}." if path.exists() else "it does not exist.")
        )
    manifest = _document(path, MANIFEST)
    if manifest.get("format") != FORMAT:
        raise InputError(
            f"{path} has run format {manifest.get('format')!r}, and this tffu reads format {FORMAT}. "
            "Upgrade tffu."
        )
    listed = dict(manifest["files"])
    if (path / OWNER_ONLY).exists():
        listed |= _document(path, OWNER_ONLY + MANIFEST)["files"]
    files = {}
    for name, checksum in listed.items():
        file = path / name
        content = file.read_bytes() if file.is_file() and path.resolve() in file.resolve().parents else b""
        if hashlib.sha256(content).hexdigest() != checksum:
            raise InputError(f"The run {path} is damaged: {name} is missing, truncated or altered.")
        files[name] = from_bytes(name, content)
    return manifest, files


def _document(path: Path, name: str) -> dict[str, Any]:
    with contextlib.suppress(FileNotFoundError, ValueError):
        document = json.loads((path / name).read_bytes())
        if isinstance(document, dict) and ("files" in document or document.get("format", FORMAT) != FORMAT):
            return document
    raise InputError(f"The run {path} is damaged: {name} is missing, truncated or altered.")

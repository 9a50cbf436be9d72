"""Digests of settings, data and code, equal from one process to the next."""

import dataclasses
import functools
import hashlib
import inspect
import os
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from tffu.data import Dataset
from tffu.executor import is_own_code


def fingerprint(value: Any) -> str:
    """Follows the user's own functions into the functions, classes and constants that they use."""
    digest = hashlib.sha256()
    for piece in _pieces(value, ()):
        digest.update(b"%d:%b" % (len(piece), piece))
    return digest.hexdigest()[:20]


def _pieces(value: Any, inside: tuple[int, ...]) -> Iterator[bytes]:
    yield type(value).__name__.encode()
    if value is None or isinstance(value, str | int | float | complex | range):
        yield repr(value).encode()
    elif isinstance(value, bytes):
        yield value
    elif id(value) not in inside:
        parts = _parts(value)
        yield b"%d" % len(parts)
        for part in parts:
            yield from _pieces(part, (*inside, id(value)))


def _parts(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, set | frozenset):
        return sorted(map(fingerprint, value))
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return [value.shape, str(value.dtype), hashlib.sha256(np.ascontiguousarray(value).data).digest()]
    if isinstance(value, pd.DataFrame | pd.Series):
        return [list(map(str, pd.DataFrame(value))), pd.util.hash_pandas_object(value).to_numpy()]
    if isinstance(value, Dataset):
        return [value.name, value.columns, value.shape, value.parties, value.rows.drop(columns="file")]
    if isinstance(value, os.PathLike):
        return [os.fspath(value)]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, types.ModuleType):
        return [file.read_bytes() for file in _sources(value, {})] or [value.__name__]
    if isinstance(value, types.FunctionType | type):
        return _code_parts(value)
    if "keras" in sys.modules and isinstance(value, sys.modules["keras"].Model):
        return [type(value), value.to_json(), value.get_weights() if value.built else None]
    if dataclasses.is_dataclass(value):
        return [type(value), *(getattr(value, field.name) for field in dataclasses.fields(value))]
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if _is_own(type(value)) and hasattr(value, "__dict__"):
        return [type(value), vars(value)]
    try:
        return [cloudpickle.dumps(value)]
    except Exception:  # a lock, a stream or the like, which holds no setting
        return [type(value)]


def _sources(module: Any, found: dict[Path, None]) -> dict[Path, None]:
    """The files of a user's module, and of the user's modules that it imports from."""
    if is_own_code(module) and Path(module.__file__) not in found:
        found[Path(module.__file__)] = None
        for member in vars(module).values():
            if isinstance(member, types.ModuleType | types.FunctionType | type):
                _sources(inspect.getmodule(member), found)
    return found


def _is_own(value: types.FunctionType | type) -> bool:
    module = sys.modules.get(value.__module__)
    return module is None or value.__module__ == "__main__" or is_own_code(module)


def _code_parts(value: types.FunctionType | type) -> list[Any]:
    closure = []
    if isinstance(value, types.FunctionType):
        closure = list(inspect.getclosurevars(value).nonlocals.values())
    if not _is_own(value):
        return [value.__module__, value.__qualname__, closure]
    if isinstance(value, type):
        members = vars(value).items()
        return [value.__bases__, {name: own for name, own in members if callable(own) or name[0] != "_"}]
    used = {name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__}
    return [value.__code__, value.__defaults__, value.__kwdefaults__, closure, used]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)

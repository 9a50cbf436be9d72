"""From a grid, in TOML or as a dict, to its cells."""

import dataclasses
import inspect
import itertools
import keyword
import math
import os
import pkgutil
import tomllib
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tffu.errors import InputError, unknown
from tffu.options.base import Options, sort_into
from tffu.options.reading import Reading
from tffu.plugins import import_named

MAX_CELLS = 100_000
GROUPS = {
    "train": ("reading:Reading", "reading:Splitting", "training:Training", "privacy:Privacy"),
    "forget": ("forgetting:Request", "forgetting:Forgetting"),
    "audit": ("auditing:Auditing",),
}
# The columns of the results that hold a table's `name`.
LABELS = {"train": "setup", "forget": "request"}
Settings = dict[str, Any]


class Cell(NamedTuple):
    stages: dict[str, Settings]  # "train", then any of "forget" and "audit"; or "settings" alone
    function: Callable[..., Any] | None = None  # a researcher's own cell

    @property
    def first(self) -> Settings:
        return next(iter(self.stages.values()))


def cells_of(grid: Mapping[str, Any] | str | os.PathLike) -> list[Cell]:
    """Every combination of the grid's values, each checked."""
    grid = dict(grid if isinstance(grid, Mapping) else _read(Path(grid)))
    for name in sorted(grid.keys() - {*GROUPS, "cell", "settings"}):
        raise unknown("table in the grid", name, [*GROUPS, "cell", "settings"])
    function = None
    if "cell" in grid and not grid.keys() & GROUPS.keys():
        function = import_named(grid["cell"]) if isinstance(grid["cell"], str) else grid["cell"]
        stages = {"settings": _own_settings(function, grid.get("settings", {}))}
    elif "train" not in grid or grid.keys() - GROUPS.keys():
        raise InputError("A grid needs either [train], or a cell function with its [settings].")
    elif "audit" in grid and "forget" not in grid:
        raise InputError("[audit] needs a [forget] to judge.")
    else:
        stages = {stage: _stage_settings(stage, grid[stage]) for stage in GROUPS if stage in grid}
    _check_size(math.prod(map(len, stages.values())))
    return [Cell(dict(zip(stages, chosen)), function) for chosen in itertools.product(*stages.values())]


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the grid {path}: {getattr(error, 'strerror', error)}") from error


def _fields(*groups: type[Options]) -> dict[str, dataclasses.Field]:
    return {field.name: field for group in groups for field in dataclasses.fields(group)}


def _stage_settings(stage: str, tables: Any) -> list[Settings]:
    groups = [pkgutil.resolve_name(f"tffu.options.{path}") for path in GROUPS[stage]]
    fields = _fields(*groups)
    extra = {LABELS.get(stage), "data" if stage == "train" else None} - {None}
    combinations = _expanded(stage, tables, {name for name in fields if fields[name].metadata.get("many")})
    for settings in combinations:
        if "name" in settings and stage in LABELS:
            settings[LABELS[stage]] = settings.pop("name")
        for name in sorted(settings.keys() - fields.keys() - extra):
            raise unknown(f"option in [{stage}]", name, [*extra, *fields])
        for name in sorted(settings.keys() & {"workers", "scheduler", "original"}):
            raise InputError(f"{name} has no place in [{stage}]: the sweep itself sees to it.")
        if stage == "train" and settings.get("data") is None:
            raise InputError("Name the data in [train].")
        sort_into({name: settings[name] for name in settings.keys() - extra}, *groups)
    return combinations


def _own_settings(function: Any, tables: Any) -> list[Settings]:
    if not callable(function):
        raise InputError(f"The cell must be a function or its name as module:function, not {function!r}.")
    signature = inspect.signature(function)
    open_ended = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    combinations = _expanded("settings", tables, {"ignore"})
    for settings in combinations:
        own = settings.keys() - reading_keys(settings, function)
        for name in () if open_ended else sorted(own - signature.parameters.keys()):
            raise unknown("setting of the cell", name, signature.parameters)
        try:
            signature.bind(**dict.fromkeys(own))
        except TypeError as error:
            raise InputError(f"The grid's settings do not suit the cell: {error}.") from None
    return combinations


def reading_keys(settings: Settings, function: Callable[..., Any] | None) -> set[str]:
    """The settings that say how `data` is read. An own cell keeps those that it names as parameters."""
    named = inspect.signature(function).parameters.keys() if function else set()
    return settings.keys() & _fields(Reading).keys() - named if "data" in settings else set()


def _expanded(stage: str, tables: Any, many: Collection[str]) -> list[Settings]:
    """A table's combinations; for a list of tables, those of each in turn."""
    tables = tables if isinstance(tables, list) else [tables]
    if not tables or not all(isinstance(table, Mapping) for table in tables):
        raise InputError(f"[{stage}] must be a table of options, or a list of such tables.")
    combinations: list[Settings] = []
    for table in tables:
        axes = {_name(key): _axis(key, value, _name(key) in many) for key, value in table.items()}
        _check_size(len(combinations) + math.prod(map(len, axes.values())))
        combinations += [dict(zip(axes, values)) for values in itertools.product(*axes.values())]
    return combinations


def _name(key: str) -> str:
    name = key.replace("-", "_")
    return f"{name}_" if keyword.iskeyword(name) else name


def _axis(key: str, value: Any, many: bool) -> list[Any]:
    """A list varies. For an option that itself takes several values, only a list of lists does."""
    if isinstance(value, np.ndarray) and value.ndim == 1:
        value = value.tolist()
    if not isinstance(value, list | range):
        return [value]
    if not value:
        raise InputError(f"{key} is an empty list, which leaves the grid with no cells.")
    _check_size(len(value))
    if many and not any(isinstance(item, list | tuple) for item in value):
        return [list(value)]
    return [item.item() if isinstance(item, np.generic) else item for item in value]


def _check_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"The grid has {cells:,} cells or more, and the limit is {MAX_CELLS:,}.")

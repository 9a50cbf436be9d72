"""Gathering on the caller all that cells need, since workers may share no disk with it."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from tffu.data import Dataset, Reading, Splitting, load
from tffu.errors import InputError
from tffu.options.training import Training
from tffu.plugins import import_named
from tffu.sweeps.fingerprints import fingerprint
from tffu.sweeps.grid import LABELS, Cell, Settings, reading_keys
from tffu.workflows.parties import FILES, read_parties

_NAME_FILES = ("model", "schema", "rows", "requests")
_NAME_CODE = ("model", "method", "privacy")


class File(NamedTuple):
    name: str
    content: bytes


class Shared(NamedTuple):
    """Stands in a cell's settings for a value that each worker is sent once."""

    key: str


class Inputs:
    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.notes: dict[str, None] = {}
        self._keys: dict[int, tuple[str, Any]] = {}
        self._datasets: dict[str, Dataset] = {}
        self._files: dict[str, str] = {}
        self._packed: dict[int, Settings] = {}

    def key_of(self, value: Any) -> str:
        if id(value) not in self._keys:
            self._keys[id(value)] = fingerprint(value), value  # held, so that its id is not reused
        return self._keys[id(value)][0]

    def key_of_file(self, path: str) -> str:
        import pooch

        if path not in self._files:
            self._files[path] = pooch.file_hash(path)
        return self._files[path]

    def share(self, value: Any) -> Any:
        if value is None or isinstance(value, str | int | float):
            return value
        self.values.setdefault(key := self.key_of(value), value)
        return Shared(key)

    def packed(self, cell: Cell) -> dict[str, Settings]:
        """A cell's stages with data read, files loaded and code imported. Equal stages give equal results."""
        for stage, settings in cell.stages.items():
            if id(settings) not in self._packed:
                self._packed[id(settings)] = self._pack(stage, settings, cell)
        return {stage: self._packed[id(settings)] for stage, settings in cell.stages.items()}

    def _pack(self, stage: str, given: Settings, cell: Cell) -> Settings:
        settings = {name: given[name] for name in sorted(given) if name != LABELS.get(stage)}
        if "data" in settings:
            reading = {name: settings.pop(name) for name in sorted(reading_keys(given, cell.function))}
            settings["data"] = self._dataset(settings["data"], reading, settings.get("parties") == FILES)
        if cell.function is None:
            settings = {name: _fetched(name, value) for name, value in settings.items()}
        return {name: self.share(value) for name, value in settings.items()}

    def _dataset(self, data: Any, reading: Settings, joined: bool) -> Dataset:
        key = fingerprint([self.key_of(data), list(reading), [*map(self.key_of, reading.values())], joined])
        if key not in self._datasets:
            self._datasets[key] = (
                read_parties(data, Reading(**reading), Splitting(), Training())[0]
                if joined
                else load(data, **reading)
            )
            self.notes |= dict.fromkeys(self._datasets[key].notes)
        return self._datasets[key]


def _fetched(name: str, value: Any) -> Any:
    if not isinstance(value, str | os.PathLike):
        return value
    text = os.fspath(value)
    if name in _NAME_FILES and (name != "model" or text.lower().endswith(".keras")):
        try:
            return File(Path(text).name, Path(text).read_bytes())
        except OSError as error:
            raise InputError(f"Cannot read {name} = {text}: {error.strerror}.") from error
    return import_named(text) if name in _NAME_CODE and ":" in text else value


def unpacked(settings: Settings, values: dict[str, Any], scratch: Path) -> Settings:
    """Packed settings as the verbs take them. Files are written into `scratch`."""

    def restored(value: Any) -> Any:
        own = values[value.key] if isinstance(value, Shared) else value
        if not isinstance(own, File):
            return own
        path = scratch / value.key / own.name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(own.content)
        return str(path)

    return {name: restored(value) for name, value in settings.items()}

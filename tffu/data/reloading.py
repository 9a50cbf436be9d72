"""Reading data the way that a run's training data was read."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tffu.data import files, values
from tffu.data.dataset import Dataset, concatenate
from tffu.data.encoder import Encoder
from tffu.data.loading import Layout, check_rows, read
from tffu.data.sheets import ROLES
from tffu.errors import InputError
from tffu.options.base import sort_into
from tffu.options.reading import Reading


def load_again(data: Any, layout: Layout) -> Dataset:
    """Read a Dataset's `source`, or the same data from elsewhere."""
    if isinstance(data, Dataset):
        return data
    if data is None:
        raise InputError("This run was trained on data held in memory. Pass the same data again as data=.")
    if not (isinstance(data, Mapping) and data.keys() & {"reading", "parts"} and "tffu" in data):
        reading = Reading(**layout.get("reading", {}))
        return read(
            _by_party(data, layout), dataclasses.replace(reading, test=_moved_test(reading, data)), layout
        )
    parts = data.get("parts", [data])
    present = [part for part in parts if files.exists(part["data"])]
    if not present:
        paths = parts[0]["data"]
        where = ", ".join(paths.values()) if isinstance(paths, Mapping) else paths
        raise InputError(f"The run's data is no longer at {where}. Say where it is now with --data PATH.")
    found = concatenate([read(part["data"], Reading(**part["reading"]), layout) for part in present])
    return dataclasses.replace(found, source=dict(data))


def _moved_test(reading: Reading, data: Any) -> Any:
    """Test data is looked for where it was, then beside the moved data."""
    if reading.test is None or files.exists(reading.test):
        return reading.test
    if isinstance(reading.test, str) and isinstance(data, str | os.PathLike):
        beside = Path(data).parent / Path(reading.test).name
        if beside.exists():
            return beside
    raise InputError(f"The run's test data is no longer at {reading.test}. Put it there, or beside the data.")


def _by_party(data: Any, layout: Layout) -> Any:
    """A list or a folder of the parties' files, as a dict by party."""
    if "parties" not in layout:
        return data
    if isinstance(data, str | os.PathLike) and os.path.isdir(data):
        paths = [file.path for file in files.find(os.fspath(data)) if file.client in layout["parties"]]
        return _by_party(paths, layout) if paths else data
    if isinstance(data, str | os.PathLike) and files.by_stem([data]).keys() <= layout["parties"].keys():
        return files.by_stem([data])  # the one party that is left
    named = files.by_stem(data)
    if (
        named is not data
        and len(named) == len(layout["parties"])
        and named.keys() != layout["parties"].keys()
    ):
        return dict(zip(layout["parties"], data))  # files of other names come in the parties' order
    return named


def load_for(encoder: Encoder, data: Any, layout: Layout | None = None, **reading: Any) -> Dataset:
    """Read data to predict on: the encoder's columns, under any spelling and in any order, labelled or not.

    `layout` is the training data's. It lends the names of the id, label, client and time columns.
    """
    (options,) = sort_into(reading, Reading)
    if not isinstance(data, Dataset):
        window = encoder.row_shape[0] if encoder.kind == "recording" else None
        if options.window not in (None, window):
            raise InputError(f"The model takes {f'windows of {window} samples' if window else 'no windows'}.")
        columns = {column.name: "category" if column.is_text else "number" for column in encoder.columns}
        own = {role: getattr(options, role) for role in ROLES if getattr(options, role)}
        layout = {**(layout or {}), **own, "kind": encoder.kind, "columns": columns, "dropped": []}
        layout |= {"window": window, "rate": encoder.rate, "required": list(own)}
        if encoder.rate and options.rate not in (None, encoder.rate):
            raise InputError(
                f"The model takes {encoder.rate:g} Hz. Recordings with timestamps are resampled to it."
            )
        data = check_rows(read(_by_party(data, layout), options, layout, unlabelled=True))
    if (data.kind == "table") != (encoder.kind == "table"):
        raise InputError(f"The model takes a {encoder.kind}, and {data.name} is a {data.kind}.")
    if data.kind == encoder.kind == "recording" and data.columns != tuple(encoder.groups):
        order = [
            data.columns.index(values.find_column(name, data.columns, data.name)) for name in encoder.groups
        ]
        return dataclasses.replace(data, features=data.features[..., order])
    return data

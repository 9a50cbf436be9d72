"""`load`: from whatever the user has to a Dataset."""

import concurrent.futures
import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tffu.data import files, named, parties, recordings, tabular
from tffu.data.dataset import Dataset, concatenate
from tffu.data.layout import Sheet, align, choose_features, choose_roles
from tffu.data.tables import from_frame, read_cells
from tffu.errors import InputError
from tffu.options.base import sort_into
from tffu.options.reading import Reading

Layout = Mapping[str, Any]
Opener = Callable[[], Sheet]


def load(data: Any, **reading: Any) -> Dataset:
    """Read a named set, a file, folder, zip or path pattern, a DataFrame, `(x, y)`, or a dict of those by client.

    The keywords are the fields of `Reading`. A Dataset is returned as it is.
    """
    (options,) = sort_into(reading, Reading)
    if isinstance(data, Dataset):
        return data
    dataset = read(data, options)
    if dataset.name in named.NAMES and data == dataset.name and os.path.exists(data):
        dataset = dataset.noting(f"Read the named set {data}; for the file or folder here, write ./{data}.")
    if not len(dataset):
        longest = max(
            (
                int((s.segments["stop"] - s.segments["first"]).max())
                for s in dataset.streams
                if len(s.segments)
            ),
            default=0,
        )
        raise InputError(
            f"{dataset.name} has no window of {dataset.shape[0]} samples: its longest stretch with one label "
            f"and no gap has {longest}. Use a smaller --window, or to read it as a table, --ignore its time column."
        )
    return dataset


def join_parties(tables: Mapping[str, Any], **reading: Any) -> Dataset:
    """One table from a file or DataFrame per party, joined on `id=`. `Dataset.parties` says whose columns are whose."""
    (options,) = sort_into(reading, Reading)
    if options.id is None:
        raise InputError("Name the column that the parties' tables share with --id.")
    return read(tables, options, joined=True)


def load_again(data: Any, layout: Layout) -> Dataset:
    """Read a Dataset's `source`, or the same data from elsewhere, as it was read before."""
    if isinstance(data, Dataset):
        return data
    if data is None:
        raise InputError("This run was trained on data held in memory. Pass the same data again as data=.")
    if not (isinstance(data, Mapping) and isinstance(data.get("tffu"), str)):
        reading = Reading(**layout.get("reading", {}))
        return read(
            data, dataclasses.replace(reading, test=reading.test if _is_there(reading.test) else None), layout
        )
    parts = [part for part in data.get("parts", [data]) if _is_there(part["data"])]
    if not parts:
        raise InputError(
            f"The run's data is no longer at {data.get('parts', [data])[0]['data']}. Say where it is now with --data PATH."
        )
    found = concatenate([read(part["data"], Reading(**part["reading"]), layout) for part in parts])
    return dataclasses.replace(found, source=dict(data))


def _is_there(data: Any) -> bool:
    if isinstance(data, Mapping):
        return any(map(_is_there, data.values()))
    try:
        return data is not None and (data in named.NAMES or bool(files.find(data)))
    except (FileNotFoundError, InputError):
        return False


def read(
    data: Any,
    reading: Reading,
    layout: Layout | None = None,
    *,
    keep_unlabelled: bool = False,
    joined: bool = False,
) -> Dataset:
    """With `layout`, columns keep the uses they had in other data, and nothing is guessed."""
    data = os.fspath(data) if isinstance(data, os.PathLike) else data
    known = data if isinstance(data, str) and data in named.NAMES else None
    test = reading.test
    joined = joined or bool(layout and "parties" in layout and isinstance(data, Mapping))
    if joined:
        dataset = _read_parties(data, reading, layout, keep_unlabelled)
    elif known == "adult":
        train, published = named.adult_sheets()
        dataset = _read_sheets([lambda: train], reading, layout, keep_unlabelled)
        dataset = dataclasses.replace(
            dataset, notes=tuple(note for note in dataset.notes if "'income'" not in note)
        )
        test = published if test is None else test
    elif known:
        dataset = _read_named(known, reading, layout, keep_unlabelled)
    elif (dataset_or_none := _read_arrays(data)) is not None:
        dataset = dataset_or_none
    else:
        dataset = _read_sheets(_openers(data, reading), reading, layout, keep_unlabelled)
    if test is not None:
        own = dataset.take(~dataset.rows["is_test"].to_numpy())
        held = (
            test
            if isinstance(test, Dataset)
            else read(test, dataclasses.replace(reading, test=None), dataset.layout)
        )
        streams = tuple(dataclasses.replace(stream, is_test=True) for stream in held.streams)
        dataset = concatenate(
            [own, dataclasses.replace(held, rows=held.rows.assign(is_test=True), streams=streams)]
        )
    given = {
        key: list(value) if key == "ignore" else value
        for key, value in reading.given().items()
        if key != "test"
    }
    paths = joined and all(isinstance(part, str | os.PathLike) for part in data.values())
    on_disk = (paths or isinstance(data, str)) and isinstance(reading.test, str | os.PathLike | None)
    if isinstance(reading.test, str | os.PathLike):
        given["test"] = _absolute(reading.test)
    return dataclasses.replace(
        dataset,
        name=Path(_absolute(data)).name if isinstance(data, str) else "the data",
        source={"tffu": "source", "data": _absolute(data), "reading": given} if on_disk else None,
        layout={**dataset.layout, "reading": given},
    )


def _absolute(data: Any) -> Any:
    if isinstance(data, Mapping):
        return {str(party): _absolute(part) for party, part in data.items()}
    return data if data in named.NAMES else os.path.abspath(os.path.expanduser(data))


def _read_named(name: str, reading: Reading, layout: Layout | None, keep_unlabelled: bool) -> Dataset:

    fixed = {"label", "client", "ignore", "id", "time"} | (
        {"window", "stride", "rate"} if name == "mnist" else set()
    )
    for option in sorted(fixed & reading.given().keys()):
        raise InputError(f"--{option} does not apply to {name}.")
    if name == "mnist":
        return named.mnist()
    if name in named.PEOPLE:
        openers = [functools.partial(_open, file, reading) for file in named.harth_files(name)]
        return _read_sheets(openers, reading, layout or named.HARTH_LAYOUT, keep_unlabelled)
    if layout:
        reading = dataclasses.replace(
            reading, window=layout.get("window"), stride=reading.stride or layout.get("stride")
        )
    return named.watch(reading) if name == "watch" else named.hapt(reading)


def _read_parties(
    data: Mapping[str, Any], reading: Reading, layout: Layout | None, keep_unlabelled: bool
) -> Dataset:
    known, sheets = (layout or {}).get("parties", {}), {}
    for party, part in data.items():
        forgotten = (
            party in known
            and layout
            and not set(known[party].values()) & (layout["columns"].keys() - layout.get("dropped", []))
        )
        if forgotten and isinstance(part, str) and not _is_there(part):
            continue
        opener, *others = _openers(part, reading, str(party))
        if others:
            raise InputError(f"Party {party} must have one table, and {part} holds {len(others) + 1}.")
        sheets[str(party)] = opener()
    id, label = (layout["id"], layout["label"]) if layout else (reading.id, reading.label)
    sheet, names = parties.join(sheets, id, label, known)
    dataset = _read_sheets([lambda: sheet], reading, layout, keep_unlabelled)
    if dataset.kind != "table":
        raise InputError("Parties hold tables, not recordings. Leave the time column out with --ignore.")
    return dataclasses.replace(dataset, layout={**dataset.layout, "parties": known | names})


def _is_pair(data: Any) -> bool:
    return (
        isinstance(data, tuple | list)
        and len(data) == 2
        and not isinstance(data[0], str | os.PathLike)
        and np.ndim(data[0]) > 1
    )


def _read_arrays(data: Any) -> Dataset | None:
    """Arrays of more than two axes; flat ones are tables."""
    pairs = (
        data if isinstance(data, Mapping) else {None: (data, None) if isinstance(data, np.ndarray) else data}
    )
    if not pairs or not all(_is_pair(pair) and np.ndim(pair[0]) > 2 for pair in pairs.values()):
        return None
    return concatenate(
        [
            tabular.arrays(x, y, None if client is None else [client] * len(x))
            for client, (x, y) in pairs.items()
        ]
    )


def _open(file: files.File, reading: Reading) -> Sheet:
    return Sheet(read_cells(file, reading), file.name, file.client, file.label)


def _openers(data: Any, reading: Reading, client: str | None = None) -> list[Opener]:
    """A function for each sheet, so that large recordings are in memory as text one at a time."""
    if isinstance(data, Sheet):
        return [lambda: data]
    if isinstance(data, str | os.PathLike):
        try:
            found = files.find(os.fspath(data))
        except FileNotFoundError as error:
            raise files.not_found(os.fspath(data), [*named.NAMES, *error.args[0]]) from None
        return [
            functools.partial(_open, dataclasses.replace(file, client=client or file.client), reading)
            for file in found
        ]
    if isinstance(data, Mapping) and data and client is None:
        return [opener for name, part in data.items() for opener in _openers(part, reading, str(name))]
    name = "the DataFrame" if client is None else client
    if isinstance(data, np.ndarray) or _is_pair(data):
        x, y = (data, None) if isinstance(data, np.ndarray) else data
        cells = from_frame(
            x if isinstance(x, pd.DataFrame) else pd.DataFrame(np.asarray(x)).add_prefix("x"), name
        )
        label = tabular.per_row(y, len(cells), "y")
        cells["label"] = None if label is None else label.to_numpy()

    elif isinstance(data, pd.DataFrame):
        cells = from_frame(data, name)
    else:
        raise InputError(
            f"Cannot read a {type(data).__name__}. Give a name, a path, a DataFrame, (x, y), or a dict of them."
        )
    if cells.empty:
        raise InputError(f"{name} has no rows.")
    return [lambda: Sheet(cells, name, client)]


def _read_sheets(
    openers: Sequence[Opener], reading: Reading, layout: Layout | None, keep_unlabelled: bool
) -> Dataset:
    first, notes = openers[0](), []
    optional = ("client", "id", "time", "label") if keep_unlabelled else ("client", "id") if layout else ()
    roles, notes = (dict(layout), []) if layout else choose_roles(first, reading)
    roles.setdefault("order", list(first.cells.columns))
    if roles["kind"] == "array":
        raise InputError(f"The run takes arrays, and {first.name} is a table.")
    if roles["kind"] == "table":
        sheets = [first, *(opener() for opener in openers[1:])]
        if not layout:
            everything = {**roles, "columns": roles["free"]}
            sheets = [align(sheet, everything) for sheet in sheets]
            cells = pd.concat([sheet.cells[roles["free"]] for sheet in sheets]) if sheets[1:] else first.cells
            roles, more = choose_features(cells, roles, reading)
            extra = {name for sheet in sheets for name in sheet.cells.columns} - set(first.cells.columns)
            notes += more + [f"Left out {name!r}: {first.name} lacks it." for name in sorted(extra)]
        sheets = [align(sheet, roles, (*optional, "time")) for sheet in sheets]
        notes += [note for sheet in sheets for note in sheet.cells.attrs.get("notes", ())]
        return tabular.table(sheets, roles, reading, keep_unlabelled).noting(*notes)
    if not layout:
        roles, more = choose_features(first.cells.iloc[:50_000], roles, reading)
        notes += more

    def trace(opener: Opener) -> list[recordings.Trace]:
        sheet = align(first if opener is openers[0] else opener(), roles, optional)
        notes.extend(sheet.cells.attrs.get("notes", ()))
        return recordings.traces(sheet, roles, reading, keep_unlabelled)

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        found = [one for some in pool.map(trace, openers) for one in some]
    if tuple(roles["columns"]) == named.HARTH_CHANNELS:
        found = [named.mend_harth(one) for one in found]
    return recordings.recording(found, roles, reading).noting(*notes)

"""Sheets and arrays as a Dataset with one row each."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tffu.data import hashing, times, values
from tffu.data.dataset import Dataset, describe_rows, row_keys, stack
from tffu.data.sheets import Sheet, per_row
from tffu.errors import InputError
from tffu.options.reading import Reading


def table(sheets: Sequence[Sheet], layout: Mapping[str, Any], reading: Reading, unlabelled: bool) -> Dataset:
    features = stack([_features(sheet, layout, reading) for sheet in sheets])
    known = stack([_describe(sheet, layout, len(sheets) > 1) for sheet in sheets])
    known["label"] = values.labels(known["label"])
    clock, notes = None, []
    if all(layout.get("time") in sheet.cells.columns for sheet in sheets):
        try:
            seconds, clock = times.seconds(
                pd.concat([sheet.cells[layout["time"]] for sheet in sheets]), reading.dates, of_table=True
            )
            known["start"] = known["end"] = seconds
        except InputError as error:  # dates that are no feature need not stop training
            notes.append(f"--since and --until cannot be used. {error}")
    keys = row_keys(known["label"], known["client"])
    if layout.get("keyed"):  # an id that was only guessed may be a row number, rewritten after an erasure
        keys = hashing.mix(keys, hashing.of_text(known["name"]))
    keyed = features.drop(columns=layout.get("dropped", []), errors="ignore")
    rows = describe_rows(keys + sum(column_hashes(keyed).values()), **known)
    dataset = Dataset("table", features, rows, layout=dict(layout), clock=clock).noting(*notes)
    if unlabelled:
        return dataset
    blank = rows["label"].isna().to_numpy()
    if blank.any() and not blank.all():
        first = rows[blank].iloc[0]
        where = f"{first['file']}, line {first['line']}"
        note = f"Left out rows with no label: {blank.sum():,}, the first at {where}."
        dataset = dataset.take(~blank).noting(note)
    if dataset.clients:
        for _, row in dataset.rows[dataset.rows["client"].isna()].head(1).iterrows():
            raise InputError(
                f"{row['file']}, line {row['line']}, column {layout['client']!r}: the client is missing."
            )
    return dataset


def column_hashes(features: pd.DataFrame) -> dict[str, np.ndarray]:
    """Each column's share of the rows' content. Shares add up, so a forgotten column can be taken out."""
    return {
        name: hashing.mix(
            hashing.of_text([values.column_key(name)]),
            hashing.of_categories(column)
            if column.dtype == "category"
            else hashing.of_numbers(column.to_numpy()),
        )
        for name, column in features.items()
    }


def keyed_without(dataset: Dataset, dropped: Iterable[str]) -> Dataset:
    """The table with its rows known by the other columns alone, so that forgotten ones can be erased."""
    before = dataset.layout.get("dropped", [])
    leaving = [name for name in dropped if name in dataset.columns and name not in before]
    if dataset.kind != "table" or not leaving:
        return dataset
    content = dataset.rows["content"].to_numpy() - sum(column_hashes(dataset.features[leaving]).values())
    layout = {**dataset.layout, "dropped": before + leaving}
    return dataclasses.replace(dataset, rows=dataset.rows.assign(content=content), layout=layout)


def _features(sheet: Sheet, layout: Mapping[str, Any], reading: Reading) -> pd.DataFrame:
    return pd.DataFrame(
        {
            name: sheet.numbers(name, reading) if kind == "number" else values.text(sheet.cells[name]).array
            for name, kind in layout["columns"].items()
            if name in sheet.cells.columns
        }
    )


def _describe(sheet: Sheet, layout: Mapping[str, Any], several: bool) -> pd.DataFrame:
    index = sheet.cells.index.to_flat_index()
    name = (f"{sheet.name}:" if several else "") + index.astype(str).to_numpy(object)
    if layout.get("id") in sheet.cells.columns:
        ids = values.text(sheet.cells[layout["id"]], [""]).to_numpy(object)
        name = np.where(pd.isna(ids), name, ids)
    known = {
        "name": name,
        "line": sheet.lines,
        "file": pd.Categorical.from_codes(np.zeros(len(index), int), [sheet.name]),
    }
    for role, column in (("label", sheet.labels(layout)), ("client", sheet.clients(layout))):
        known[role] = pd.Categorical([None] * len(index)) if column is None else column.array
    return pd.DataFrame(known)


def arrays(x: Any, y: Any = None, owner: str | None = None) -> Dataset:
    """Rows of any shape. Labels may be one-hot."""
    try:
        features = np.asarray(x, np.float32)
    except (TypeError, ValueError):
        raise InputError("x must be an array of numbers with one shape for every row.") from None
    if features.ndim < 2 or not features.size:
        raise InputError(f"x must have rows and at least one more axis, not the shape {features.shape}.")
    if not np.isfinite(features).all():
        raise InputError(
            f"x holds NaN or infinity, first in row {np.argwhere(~np.isfinite(features))[0, 0]}."
        )
    label = None if y is None else values.labels(per_row(y, len(features), "y"))
    client = None if owner is None else pd.Series([owner] * len(features), dtype="category")
    content = hashing.mix(hashing.of_numbers(features), row_keys(label, client))
    return Dataset(
        "array", features, describe_rows(content, label=label, client=client), layout={"kind": "array"}
    )

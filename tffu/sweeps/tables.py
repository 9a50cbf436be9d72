"""A sweep's results as tidy tables."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tffu.errors import InputError, unknown
from tffu.sweeps.grid import LABELS, Cell
from tffu.sweeps.store import Record

Names = str | Sequence[str]


def labels(cells: Sequence[Cell], key_of: Callable[[Any], str]) -> list[dict[str, Any]]:
    """Each cell's settings as plain values. A name that two stages use gets the later stage as a prefix."""
    owners: dict[str, str] = {}
    for stage in cells[0].stages:
        for cell in cells:
            owners |= {name: stage for name in cell.stages[stage] if name not in owners}
    return [
        {
            (name if owners[name] == stage else f"{stage}_{name}"): _label(value, key_of)
            for stage, settings in cell.stages.items()
            for name, value in sorted(settings.items(), key=lambda pair: pair[0] != LABELS.get(stage))
        }
        for cell in cells
    ]


def _label(value: Any, key_of: Callable[[Any], str]) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple) and all(isinstance(item, str | int | float) for item in value):
        return " ".join(map(str, value))
    name = getattr(value, "__name__", "<")
    named = isinstance(name, str) and not name.startswith("<")
    return name if named else f"{type(value).__name__} {key_of(value)[:6]}"


def table(
    settings: Sequence[dict[str, Any]], keys: Sequence[str], records: Mapping[str, Record]
) -> pd.DataFrame:
    """A row for each result, settings first. `attrs` hold text alone, which pandas copies for free."""
    names = list(dict.fromkeys(name for own in settings for name in own))
    rows = []
    for own, key in zip(settings, keys):
        for figures in records[key].get("rows", [{}]):
            row = {**dict.fromkeys(names), **own}
            for name, value in figures.items():
                clashes = name in ("cell", "error") or (name in row and row[name] != value)
                row[f"result_{name}" if clashes else name] = value
            rows.append(row | {"cell": key, "error": records[key].get("error")})
    found = dict.fromkeys(name for row in rows for name in row if name not in ("cell", "error"))
    frame = pd.DataFrame(rows, columns=[*found, "cell", "error"])
    histories = {key: records[key].get("history", []) for key in keys}
    frame.attrs = {"settings": names, "curves": json.dumps(histories)}
    return frame


def curves(results: pd.DataFrame) -> pd.DataFrame:
    """A row for each training round of each cell in `results`, which may have been filtered."""
    if "curves" not in results.attrs:
        raise InputError("This table holds no curves. Call curves on each sweep's own results.")
    histories = json.loads(results.attrs["curves"])
    names = [name for name in results.attrs["settings"] if name in results]
    cells = results[[*names, "cell"]].drop_duplicates()
    rounds = [{**record, "cell": key} for key in cells["cell"].unique() for record in histories[key]]
    cells.attrs = {}
    frame = cells.merge(pd.DataFrame(rounds or {"cell": []}), on="cell", suffixes=("", "_in_round"))
    frame.attrs = {"settings": [*names, "round"] if rounds else names}
    return frame


def intervals(
    results: pd.DataFrame, metrics: Names | None = None, by: Names | None = None, level: float = 0.95
) -> pd.DataFrame:
    """Means over seeds, with Student's t intervals: a row for each group and metric.

    Its columns are `by`, then metric, mean, low, high, std and n. `by` defaults to every setting but
    the seed, and `metrics` to every other column of numbers.
    """
    from scipy import stats

    if not 0 < level < 1:
        raise InputError(f"The level must be between 0 and 1, not {level!r}.")
    settings = results.attrs.get("settings")
    if by is None and settings is None:
        raise InputError("Name the columns to group by, with by=.")
    if by is None:
        by = [name for name in settings or () if name in results and not f"_{name}".endswith("_seed")]
    by = [by] if isinstance(by, str) else list(by)
    if metrics is None:
        taken = {*by, *(settings or ()), "seed"}
        metrics = [name for name in results.select_dtypes(["number", "bool"]) if name not in taken]
    metrics = [metrics] if isinstance(metrics, str) else list(metrics)
    for name in (name for name in (*by, *metrics) if name not in results):
        raise unknown("column", name, results.columns)

    long = results.astype(dict.fromkeys(metrics, float)).melt(by, metrics, "metric", "_value")
    groups = long.groupby([*by, "metric"], dropna=False, sort=False, observed=True)["_value"]
    found = groups.agg(mean="mean", std="std", n="count").reset_index()
    half = stats.t.ppf((1 + level) / 2, found["n"] - 1) * found["std"] / np.sqrt(found["n"])
    found = found.assign(low=found["mean"] - half, high=found["mean"] + half)
    found.attrs = {}
    return found.loc[found["n"] > 0, [*by, "metric", "mean", "low", "high", "std", "n"]].reset_index(
        drop=True
    )

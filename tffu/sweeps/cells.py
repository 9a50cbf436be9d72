"""Running cells. Those that differ only after training share one trained run."""

import json
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import tffu
from tffu.errors import InputError
from tffu.runs import folder
from tffu.sweeps.grid import Settings
from tffu.sweeps.inputs import unpacked
from tffu.sweeps.store import Record, Store

Stages = dict[str, Settings]
_LISTED = 40  # a result's mapping that is longer lists clients or columns, not figures


class Common(NamedTuple):
    function: Callable[..., Any] | None
    values: dict[str, Any]
    store: Store | None  # where workers share the caller's disk, each cell is kept as it finishes


def run_cells(common: Common, cells: Mapping[str, Stages]) -> dict[str, Record]:
    """The record of each cell, by its key. All have the same first stage."""
    records = {}
    with tempfile.TemporaryDirectory(prefix="tffu-") as scratch:
        ready = [
            {stage: unpacked(settings, common.values, Path(scratch)) for stage, settings in stages.items()}
            for stages in cells.values()
        ]
        made = _verbs(ready) if common.function is None else [_own(common.function, ready[0]["settings"])]
        for key, record in zip(cells, made):
            records[key] = json.loads(folder.to_bytes("cell.json", record))
            if common.store and "error" not in record:
                common.store.keep(key, record)
    return records


def failure(error: Exception, trace: str) -> Record:
    text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return {"error": text, "trace": "" if isinstance(error, InputError) else trace}


def _verbs(cells: Sequence[Stages]) -> Iterator[Record]:
    run = tffu.train(**cells[0]["train"])
    trained, history = _figures(run.summary()), _records(run.history)
    for stages in cells:
        try:
            yield {"rows": [_after(run, stages, trained)], "history": history}
        except Exception as error:
            yield failure(error, traceback.format_exc())


def _after(run: Any, stages: Stages, trained: dict[str, Any]) -> dict[str, Any]:
    if "forget" not in stages:
        return trained
    forgetful = tffu.forget(run, **stages["forget"])
    row = _figures(forgetful.summary())
    if "audit" in stages:
        audited = _figures(tffu.audit(forgetful, workers=1, **stages["audit"]).summary())
        row |= {
            name if row.get(name, value) == value else f"audit_{name}": value
            for name, value in audited.items()
        }
    return row | {f"trained_{name}": value for name, value in trained.items()}


def _own(function: Callable[..., Any], settings: Settings) -> Record:
    result = function(**settings)
    if hasattr(result, "summary") and not isinstance(result, pd.DataFrame):
        return {"rows": [_figures(result.summary())], "history": _records(getattr(result, "history", []))}
    if isinstance(result, Mapping):
        figures = {name: value for name, value in result.items() if name != "history"}
        return {"rows": [_flat(figures)], "history": _records(result.get("history", []))}
    rows = _records(result) if isinstance(result, pd.DataFrame) else result
    if not isinstance(rows, list) or not all(isinstance(row, Mapping) for row in rows):
        raise InputError(
            f"A cell returns a dict, a list of dicts, a DataFrame or a run, not a {type(result).__name__}."
        )
    return {"rows": [_flat(row) for row in rows], "history": []}


def _records(table: Any) -> list[dict[str, Any]]:
    frame = pd.DataFrame(table)
    return (frame.reset_index() if any(frame.index.names) else frame).to_dict("records")


def _flat(figures: Mapping[Any, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in figures.items():
        inner = _flat(value) if isinstance(value, Mapping) else None
        flat |= {str(name): value} if inner is None else {f"{name}_{key}": inner[key] for key in inner}
    return flat


def _figures(summary: Mapping[str, Any]) -> dict[str, Any]:
    """A verb's summary as columns: its single values, without its lists."""

    def single(part: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: single(value) if isinstance(value, Mapping) else value
            for name, value in part.items()
            if value is not None and not isinstance(value, list | tuple)
            if not (isinstance(value, Mapping) and len(value) > _LISTED)
        }

    return _flat(single(summary))

"""The `sweep` verb."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

import tffu
from tffu import executor
from tffu.options.executing import Executing
from tffu.runtime import cores
from tffu.sweeps import tables
from tffu.sweeps.cells import Common, Stages, failure, run_cells
from tffu.sweeps.checks import check_names
from tffu.sweeps.fingerprints import fingerprint
from tffu.sweeps.grid import Cell, cells_of
from tffu.sweeps.inputs import Inputs, Shared
from tffu.sweeps.store import Record, Store, claimed
from tffu.workflows import progress as display

JOBS_PER_WORKER = 4  # fewer do not repay a process's start-up and compilation
_BYTES_PER_WORKER = 3 * 2**30


class FailedCellsWarning(UserWarning):
    """Some of a sweep's cells failed. Their rows have an `error` and no figures."""


def sweep(
    grid: Mapping[str, Any] | str | os.PathLike,
    out: str | os.PathLike | None = None,
    *,
    workers: int | None = None,
    scheduler: Any = None,
    progress: bool = False,
) -> pd.DataFrame:
    """Run every cell of a grid, given as a dict or a TOML file, and return a row for each.

    With `out`, finished cells are kept there and are not run again, unless their settings, data or code
    have changed. A cell that fails has its reason in the `error` column.
    """
    executing, cells, inputs = Executing(workers, scheduler), cells_of(grid), Inputs()
    packed = [inputs.packed(cell) for cell in cells]
    code = [tffu.__version__, inputs.key_of(cells[0].function)]
    keys = [fingerprint([code, stages, _files(cell, inputs)]) for cell, stages in zip(cells, packed)]
    settings = tables.labels(cells, inputs.key_of)
    display.tell(inputs.notes, progress)

    with claimed(Path(out)) if out is not None else contextlib.nullcontext() as store:
        records = {key: record for key in keys if store and (record := store.kept(key))}
        waiting = {key: stages for key, stages in zip(keys, packed) if key not in records}
        check_names(waiting.values(), inputs.values)
        with display.bar("sweep", len({*keys}), progress, unit="cell", initial=len(records)) as bar:
            for found in _run(waiting, Common(cells[0].function, inputs.values, store), executing):
                records |= found
                bar.update(len(found))
        results = tables.table(settings, keys, records)
        failed = [(own, records[key]) for own, key in zip(settings, keys) if "error" in records[key]]
        if store:
            _write(store, results, failed)
    if failed:
        message = f"{len(failed):,} of {len(keys):,} cells failed. The first: {failed[0][1]['error']}"
        warnings.warn(message, FailedCellsWarning, stacklevel=2)
    return results


def _files(cell: Cell, inputs: Inputs) -> list[str]:
    """What is in the files that an own cell's settings name."""
    paths = [value for value in cell.first.values() if cell.function and isinstance(value, str | os.PathLike)]
    return [inputs.key_of_file(os.fspath(path)) for path in paths if os.path.isfile(path)]


def _run(waiting: Mapping[str, Stages], common: Common, executing: Executing) -> Iterator[dict[str, Record]]:
    """Yields the records of each job as it ends. A job is the cells that share their first stage."""
    grouped: dict[str, dict[str, Stages]] = {}
    for key, stages in waiting.items():
        grouped.setdefault(fingerprint(next(iter(stages.values()))), {})[key] = stages
    jobs, store = list(grouped.values()), common.store
    used = {
        value.key
        for stages in waiting.values()
        for settings in stages.values()
        for value in settings.values()
        if isinstance(value, Shared)
    }
    common = common._replace(values={key: common.values[key] for key in used})
    if executing.scheduler is not None:
        common = common._replace(store=None)
    elif executing.workers is None:
        executing = Executing(default_workers(len(jobs)))

    with contextlib.closing(executor.outcomes(run_cells, common, jobs, executing)) as outcomes:
        for at, records, error, trace in outcomes:
            if error is not None:
                records = {key: (store and store.kept(key)) or failure(error, trace) for key in jobs[at]}
            for key, record in records.items():
                if store and not common.store and "error" not in record:
                    store.keep(key, record)
            yield records


def default_workers(jobs: int) -> int:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 0
    return max(1, min(cores(), jobs // JOBS_PER_WORKER, memory // _BYTES_PER_WORKER))


def _write(store: Store, results: pd.DataFrame, failed: Sequence[tuple[dict[str, Any], Record]]) -> None:
    store.write(store.path / "results.csv", results)
    store.write(store.path / "curves.csv", tables.curves(results))
    accounts = (f"{settings}\n{record['trace'] or record['error']}\n" for settings, record in failed)
    store.write(store.path / "failures.txt", "\n".join(accounts).encode(errors="backslashreplace"))

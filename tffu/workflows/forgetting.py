"""The `forget` verb."""

import dataclasses
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tffu.data import Federation, Role
from tffu.engines.settings import device_of, engine_of
from tffu.errors import InputError
from tffu.models.model import Model
from tffu.models.parties import remaining
from tffu.options.base import sort_into
from tffu.options.forgetting import Forgetting, Request
from tffu.outputs import check_free
from tffu.runs.run import Run
from tffu.runs.saving import RunLike, open_run
from tffu.unlearning import methods
from tffu.unlearning.protocol import Task, Unlearned, check_finite
from tffu.unlearning.requests import select
from tffu.workflows import progress as display


def forget(
    run: RunLike, out: str | os.PathLike | None = None, *, progress: bool = False, **options: Any
) -> Run:
    """A new run that has forgotten some of `run`'s data, saved to the folder `out` if one is named.

    The options are the fields of `Request` and `Forgetting`. The source run is never changed.
    """
    request, forgetting = sort_into(options, Request, Forgetting)
    if out is not None:
        check_free(Path(out))
    source = open_run(run)
    if out is not None and source.path and Path(out).resolve().is_relative_to(source.path.resolve()):
        raise InputError(f"{out} lies inside the source run, which is to be deleted. Choose another --out.")
    if source.privacy:
        from tffu.workflows.private_forgetting import forget_privately

        result = forget_privately(source, request, forgetting, progress)
    else:
        result = _forget_plainly(source, request, forgetting, progress)
    result.original = source
    return result if out is None else result.save(out)


def task_for(run: Run, request: Request, options: Forgetting) -> tuple[Task, str]:
    """What a method is given, and the request in plain words."""
    before = run.restored(allow_missing=True)
    selection = select(run, before, request, run.settings.seed if options.seed is None else options.seed)
    task = Task(run, before, selection.after, selection.rows, request, options, standing=selection.standing)
    return task, selection.text


def _forget_plainly(run: Run, request: Request, options: Forgetting, progress: bool) -> Run:
    task, text = task_for(run, request, options)
    name, method = methods.choose(task)
    rounds = task.settings.rounds if name == "retrain" else options.repair_rounds
    with display.bar(f"forgetting ({name})", rounds, progress, unit="round", leave=False) as bar:
        task = dataclasses.replace(task, on_round=lambda _: bar.update() and None)
        began = time.perf_counter()
        with tf.device(device_of(task.settings.device)):
            unlearned = method(task)
        seconds = time.perf_counter() - began
    unlearned = Unlearned(unlearned) if isinstance(unlearned, Model) else unlearned
    if not isinstance(unlearned, Unlearned) or not isinstance(unlearned.model, Model):
        raise InputError(f"The method {name} must return a Model or an Unlearned.")
    if unlearned.model.encoder.groups.keys() & task.columns:
        raise InputError(f"The method {name} returned a model that still reads {text}.")
    check_finite(unlearned.model.weights)
    return recorded(task, text, name, unlearned, seconds)


def recorded(task: Task, text: str, method: str, unlearned: Unlearned, seconds: float) -> Run:
    """The source run's successor, with the request added to its deletions."""
    model, before, after = unlearned.model, task.before, task.after
    counts = {client: len(rows) for client, rows in task.by_client().items()}
    for client, count in before.missing.counts().items():
        counts[client] = counts.get(client, 0) + count
    deletion = {
        "text": text,
        "request": _as_json(task.request),
        "method": method,
        "options": {name: value for name, value in task.options.given().items() if name != "method"},
        "exact": unlearned.exact,
        "forgotten_rows": len(task.rows) + len(before.missing),
        "erased_rows": len(before.missing),
        "withdrawn_rows": int(np.sum((after.role == Role.WITHDRAWN) & (before.role != Role.WITHDRAWN))),
        "clients": counts,
        "seconds": seconds,
        "transfers": unlearned.transfers + task.audience,
        **unlearned.details,
    }
    results = {
        "request": text,
        **{key: deletion[key] for key in deletion if key not in ("text", "request", "options", "clients")},
        "engine": engine_of(task.settings),
        "device": device_of(task.settings.device),
        **_accuracies(model, after, task.rows),
        "notes": _notes(task, method, unlearned),
    }
    changes = {
        "deletions": (*task.run.deletions, {**deletion, "standing": list(task.standing)}),
        **unlearned.changes,
    }
    if task.run.settings.parties:  # the parties and their networks follow the columns that are left
        results["parties"] = remaining(task.run.settings.parties, model.encoder)
        settings = changes.get("settings", task.run.settings)
        changes["settings"] = dataclasses.replace(settings, model=model.blueprint, parties=results["parties"])
    return task.run.successor(model, after.with_encoder(model.encoder), results, **changes)


def _as_json(request: Request) -> dict[str, Any]:
    """Lists of rows and of requests are left out: the roster records what they covered."""

    def spelled(name: str, value: Any) -> Any:
        if name in ("rows", "requests"):
            return True
        if isinstance(value, tuple):
            return list(map(str, value))
        return value if isinstance(value, bool | float) else str(value)

    return {name: spelled(name, value) for name, value in request.given().items()}


def _accuracies(model: Model, after: Federation, forgotten: np.ndarray) -> dict[str, float | None]:
    groups = {"test": after.rows(Role.TEST), "forget": forgotten, "retain": after.rows()}
    return {f"{name}_accuracy": model.accuracy(after, rows) for name, rows in groups.items()}


def _notes(task: Task, method: str, unlearned: Unlearned) -> list[str]:
    notes = []
    if method == "none":
        notes.append("The method none is a control: the model is unchanged and has forgotten nothing.")
    elif not unlearned.exact:
        fitted = unlearned.model.encoder.origin == "rows" and not task.columns
        kept = ", and the scaling, categories and class names fitted with the rows are kept" if fitted else ""
        notes.append(
            f"This method is approximate: the weights may hold traces{kept}. "
            "`tffu audit` measures it; --method retrain leaves none."
        )
    if missing := len(task.before.missing):
        notes.append(
            f"{missing:,} of the rows had been erased from the data, so no audit can test the model on them."
        )
    source = f"The source run {task.run.path}" if task.run.path else "The source run"
    return [*notes, f"{source} still carries the data: delete it after the audit."]

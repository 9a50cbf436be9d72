"""`forget`, for a private run: drop the releases that hold the rows, and train again on the others."""

import time

from tffu.engines.settings import resolve
from tffu.errors import InputError
from tffu.options.base import flag
from tffu.options.forgetting import Forgetting, Request
from tffu.runs.run import Run
from tffu.unlearning.protocol import Unlearned, transfers_of
from tffu.unlearning.requests import request_table
from tffu.workflows import private_training
from tffu.workflows.forgetting import recorded, task_for


def forget_privately(run: Run, request: Request, options: Forgetting, progress: bool) -> Run:
    """A leaver costs nothing. A client who stays with fewer rows releases afresh, and is charged for it."""
    if options.method not in (None, "retrain"):
        raise InputError(
            "A private run forgets by retraining only. Other methods read raw rows, or keep what was "
            "learned from the old release, which would break the guarantee."
        )
    for name in sorted(options.given().keys() - {"method", "seed", "device"}):
        raise InputError(f"{flag(name)} has no meaning for a private run, which forgets by retraining.")
    task, text = task_for(run, request, options)
    began, settings = time.perf_counter(), resolve(task.settings, task.after.encoder)
    terms, holdings = private_training.reopened(run, task.after, {"explain_every": 0})
    changed = {*task.before.client[task.rows].tolist(), *task.before.missing.client.tolist()}
    if _selects_by_value(request):
        if terms.kind.how == "record":
            raise InputError(
                "This run's releases show their exact sizes, so forgetting by class or time would publish "
                "how many rows match. List the rows with --rows if that number may be known."
            )
        # Everyone who was asked releases again, or the ledger would show who held such rows.
        changed |= set(map(task.before.client_index, request.client or task.before.clients))
    holdings = holdings.without(task.after, changed, settings)
    job = private_training.afresh(settings, progress)
    holdings, _, fitted = private_training.spend(job, terms, holdings, settings, task.after)

    changes = {"settings": resolve(run.settings, task.after.encoder)}
    unlearned = Unlearned(fitted.model, transfers_of(fitted), {"rounds": len(fitted.history)}, True, changes)
    result = recorded(task, text, "retrain", unlearned, time.perf_counter() - began)
    if holdings.schema is None or holdings.ledger.paid_for("schema"):
        result.results["notes"].insert(
            0, "The categories, bins and classes that were learned at first are kept."
        )
    return private_training.stamped(result, terms, holdings)


def _selects_by_value(request: Request) -> bool:
    used = request.given() if request.requests is None else request_table(request.requests).columns
    return not {"class", "class_", "since", "until"}.isdisjoint(used)

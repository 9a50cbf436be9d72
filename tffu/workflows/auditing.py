"""The `audit` verb."""

import dataclasses
import statistics
from pathlib import Path
from typing import Any

import numpy as np

from tffu.data import Role
from tffu.errors import InputError
from tffu.evidence import exactness, references
from tffu.evidence.audit import Audit
from tffu.evidence.case import Case
from tffu.evidence.findings import examine
from tffu.evidence.references import Order, Reference
from tffu.evidence.verdict import FORGOTTEN
from tffu.models import exact
from tffu.options.auditing import Auditing
from tffu.options.base import sort_into
from tffu.runs.audits import keep_audit
from tffu.runs.run import Run
from tffu.runs.saving import RunLike, open_run
from tffu.workflows import progress as display


def audit(run: RunLike, *, progress: bool = False, **options: Any) -> Audit:
    """Compare a run that forgot with its original and with retraining, and keep the result with the run.

    The options are the fields of `Auditing`.
    """
    (auditing,) = sort_into(options, Auditing)
    run = open_run(run)
    original = original_of(run, auditing.original)
    case, examined = case_of(run, original)
    retrains, shadows = _orders(run, original, case, auditing)
    is_exact = run.model.blueprint.name == exact.NAME
    orders = shadows + ([] if is_exact else retrains)
    with display.bar("reference models", len(orders), progress, unit="model", leave=False) as bar:
        trained = references.obtain(orders, original, auditing, bar.update)
    retrained = [references.train(retrains[0])] if is_exact else trained[len(shadows) :]
    findings = examine(
        case,
        original.model if examined else run.model,
        run.model,
        [reference.model for reference in retrained],
        list(map(references.as_shadow, shadows, trained)),
    )
    if not examined:
        findings |= {"original": dict.fromkeys(findings["original"]), "original_checks": []}
        findings["clients"] = [{**client, "original": None} for client in findings["clients"]]
    summary = {
        **findings,
        **(exactness.settle(run.model, retrained[0].model) if is_exact else {"proof": False}),
        "method": run.results.get("method"),
        "forgotten_rows": len(case.forgotten) + case.erased,
        "erased_rows": case.erased,
        "forgotten_columns": sorted(original.model.encoder.groups.keys() - run.model.encoder.groups.keys()),
        "retrains": len(retrained),
        "shadows": len(shadows),
        **_cost(run, retrained),
        "notes": _notes(run, original, case, findings, examined),
    }
    try:
        keep_audit(run, summary)
    except InputError as error:
        summary["notes"].append(f"The audit was not saved. {error}")
    return Audit(summary)


def original_of(run: Run, given: RunLike | None = None) -> Run:
    """The run that had not yet forgotten."""
    if not run.deletions:
        raise InputError(
            "This private run came without its owner-only folder, so it cannot be audited."
            if run.roster is None
            else "This run has forgotten nothing. Audit the run that `forget` made."
        )
    if given is None and run.original is not None:
        return run.original
    parent = run.parent or {}
    path: Any = parent.get("path") if given is None else given
    if path is None or (given is None and not Path(path).exists()):
        where = f"is no longer at {path}" if path else "was never saved"
        raise InputError(f"The audit needs the original run, which {where}. Name it with --original.")
    original = open_run(path, model=run.model.blueprint if run.model.blueprint.given else None)
    if given is None and original.id != parent["id"]:
        raise InputError(f"{path} is now another run than the original. Name that with --original.")
    return original


def case_of(run: Run, original: Run) -> tuple[Case, bool]:
    """The case, and whether the original can be run: not if a column that it reads has been erased."""
    if original.roster is None:
        raise InputError("The original came without its owner-only folder, which the audit needs.")
    after, encoder = run.federation, original.model.encoder
    stranger = InputError("The run given as --original is not one that this run descends from.")
    if encoder.kind != after.encoder.kind or len(original.deletions) > len(run.deletions):
        raise stranger
    examined = encoder.kind != "table" or encoder.groups.keys() <= set(after.dataset.columns)
    case = Case.of(original.roster, encoder if examined else after.encoder, after, run.settings.backdoor)
    trained_on = case.before.role[after.rows()]  # UNUSED for rows added since
    if not np.isin(trained_on, (Role.TRAIN, Role.UNUSED)).all() or (examined and not len(case.before.rows())):
        raise stranger
    if not examined:
        case = dataclasses.replace(case, before=after, erased=case.erased + len(case.forgotten))
    elif not (len(case.affected) or case.erased):
        raise InputError(
            "This run has forgotten nothing that its original was trained on. Name the run from before the "
            "request with --original."
        )
    return case, examined


def _orders(run: Run, original: Run, case: Case, auditing: Auditing) -> tuple[list[Order], list[Order]]:
    retrains = references.retrains(run.retraining(), case.after, auditing.retrains)
    count = (2 if case.lost_classes else 0) if auditing.shadows is None else auditing.shadows
    shadows = references.shadows(
        original.retraining(), case.for_attacks(), count if len(case.forgotten) else 0
    )
    if not run.privacy:
        return retrains, shadows
    from tffu.workflows.private_training import retrainer

    # Trained plainly they would see raw rows without noise. The mechanism also chooses the encoder.
    private = {"trainer": retrainer(run), "terms": run.privacy["options"]}
    return (
        [order._replace(federation=case.after, **private) for order in retrains],
        [order._replace(**private) for order in shadows],
    )


def _cost(run: Run, retrained: list[Reference]) -> dict[str, Any]:
    own = {name: run.results.get(name) for name in ("seconds", "transfers")}
    seconds = statistics.median(reference.seconds for reference in retrained)
    last_broadcast = len(set(run.federation.client[run.federation.rows()].tolist()))
    transfers = retrained[0].transfers + last_broadcast
    return {
        "speedup": seconds / own["seconds"] if own["seconds"] else None,
        "cost": {"unlearned": own, "retrained": {"seconds": seconds, "transfers": transfers}},
    }


def _notes(run: Run, original: Run, case: Case, findings: dict[str, Any], examined: bool) -> list[str]:
    unmatched = len(case.forgotten) and findings["attack_rows"] is None
    from_scratch = run.deletions[-1].get("exact") and not run.model.sums
    notes = {
        "The method trained from scratch without the forgotten data, whatever these figures can show.": (
            from_scratch and findings["verdict"] != FORGOTTEN
        ),
        "The original began from weights trained elsewhere, and retraining from fresh ones, so they may "
        "differ for that reason alone.": original.settings.keep_weights,
        f"{case.erased:,} forgotten rows were erased from the data, so accuracy, distance and attacks on "
        "them cannot be measured.": case.erased and examined,
        "A forgotten column was erased from the data, so the original cannot be run.": not examined,
        "Columns were forgotten, so distance is measured on every training row, and membership attacks do "
        "not apply.": case.columns and not len(case.forgotten),
        "No test row is of a forgotten row's class, so the attacks have no non-members to try.": unmatched,
        "This audit reads raw rows. It is outside the privacy guarantee: do not publish it.": run.privacy,
    }
    return [note for note, applies in notes.items() if applies]

"""What the report says about one run, as plain values for the template."""

import collections
import math
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import pandas as pd

from tffu.data import Role
from tffu.errors import InputError
from tffu.evidence.audit import Audit
from tffu.privacy import records
from tffu.privacy.ledger import Ledger
from tffu.report import commands
from tffu.runs.audits import audit_of
from tffu.runs.run import Run

LISTED = 100  # clients or ledger lines


def describe(run: Run, name: str) -> dict[str, Any]:
    lineage = [run]
    while (parent := commands.parent_of(lineage[0])) and parent.id not in {each.id for each in lineage}:
        lineage.insert(0, parent)
    audit, forgot = audit_of(run), commands.has_just_forgotten(run)
    trained = next((each for each in reversed(lineage) if not each.history.empty), None)
    held = [each.path for each in lineage[:-1] if each.path and len(each.deletions) < len(run.deletions)]
    return {
        "name": name,
        "run": run,
        "data": _data_name(run),
        "results": run.results,
        "forgot": forgot,
        "audit": audit,
        "state": _state(run, audit, forgot),
        "figures": audit and Audit(audit).table(),
        "holders": [path.resolve().name for path in held if path.is_dir()],
        "trained": trained,
        **_clients(run, audit),
        "ledger": run.privacy and _ledger(records.charges(run)),
        "recipe": commands.recipe(lineage, audit),
    }


def _state(run: Run, audit: Mapping[str, Any] | None, forgot: bool) -> str:
    if audit:
        return audit["verdict"]
    return "unaudited" if forgot else "trained" if run.results else "shared"


def _data_name(run: Run) -> str | None:
    data = run.source and run.source["data"]
    parts = data.values() if isinstance(data, Mapping) else [data] if data else []
    return ", ".join(PurePath(part).name for part in parts) or None


def _clients(run: Run, audit: Mapping[str, Any] | None) -> dict[str, Any]:
    """Every client's accuracy for the plot, and the lines of the table: all, or those that matter most."""
    if run.roster is None:
        return {"scores": None, "clients": [], "client_count": 0, "unscored": None}
    scores, unscored = pd.DataFrame(), None
    if audit:
        scores = Audit(dict(audit)).by_client()
    else:
        try:
            scores = run.by_client()
        except InputError as error:
            unscored = str(error)

    roles = {"training": Role.TRAIN, "forgotten": Role.FORGOTTEN, "testing": Role.TEST}
    counts = {name: run.roster.take(run.roster.role == role).counts() for name, role in roles.items()}
    table = pd.DataFrame(counts).reindex(run.roster.clients).fillna(0).astype(int)
    if len(scores):
        table = table.join(scores.set_index("client"))
    count = len(table)
    if count > LISTED:
        changed = "unlearned" in table and table["original"].notna().any()
        worst = (
            table["unlearned"] - table["original"]
            if changed
            else table.get("unlearned", table.get("accuracy"))
        )
        order = table.assign(kept=table["forgotten"] == 0, worst=worst).sort_values(["kept", "worst"])
        table = table.loc[order.index[:LISTED]]
    lines = table.astype(object).where(table.notna(), None).rename_axis("client").reset_index()
    return {
        "scores": scores if len(scores) > 1 else None,
        "clients": lines.to_dict("records"),
        "client_count": count,
        "unscored": unscored,
    }


def _ledger(saved: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A line for each set of clients with the same charges, the dearest first."""
    ledger, alike = Ledger.from_json(saved), collections.defaultdict(list)
    for client, charges in ledger.charges.items():
        alike[charges].append(client)
    lines: list[dict[str, Any]] = [
        {"clients": clients, "charges": charges, "total": ledger.total(clients[0])}
        for charges, clients in alike.items()
    ]
    return sorted(lines, key=lambda line: -line["total"].epsilon if line["total"] else -math.inf)

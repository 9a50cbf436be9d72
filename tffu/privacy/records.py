"""Reading a run's ledger and importances. Its public files know a client only by position."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from tffu.errors import InputError

if TYPE_CHECKING:
    from tffu.runs.run import Run

STEERING = "importances.json"  # those that steered the noise: part of the release
TRACKED = "importances-by-round.json"


def charges(run: "Run") -> dict[str, list[dict[str, Any]]]:
    """A private run's ledger, by the clients' names if it has its owner-only part."""
    if not run.privacy:
        raise InputError("This run is not private, so it has no ledger.")
    return _named(run, run.privacy["ledger"])


def _named(run: "Run", by_position: dict[str, Any]) -> dict[str, Any]:
    names = {str(at): name for at, name in enumerate(run.roster.clients if run.roster is not None else ())}
    return {names.get(key, key): value for key, value in by_position.items()}


def importances(run: "Run") -> pd.DataFrame:
    """A run's importances, with the columns round, client, column and importance.

    Round 0 holds those that steered the noise. Later rounds come from `explain_every`.
    """
    files = {name.rpartition("/")[2]: content for name, content in run.attachments.items()}
    by_round = {"0": _named(run, files.get(STEERING, {})), **files.get(TRACKED, {})}
    records = [
        (int(number), client, column, importance)
        for number, clients in by_round.items()
        for client, columns in clients.items()
        for column, importance in columns.items()
    ]
    if not records:
        raise InputError("This run holds no importances. Train with --explain-every N.")
    return pd.DataFrame(records, columns=["round", "client", "column", "importance"])

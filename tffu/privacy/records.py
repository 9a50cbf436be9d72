"""Reading the importances that a run has saved."""

from typing import TYPE_CHECKING

import pandas as pd

from tffu.errors import InputError

if TYPE_CHECKING:
    from tffu.runs.run import Run

STEERING = "importances.json"  # those that steered the noise: part of the release
TRACKED = "importances-by-round.json"


def importances(run: "Run") -> pd.DataFrame:
    """A run's importances, with the columns round, client, column and importance.

    Round 0 holds those that steered the noise. Later rounds come from `explain_every`.
    """
    files = {name.rpartition("/")[2]: content for name, content in run.attachments.items()}
    by_round = {"0": files.get(STEERING, {}), **files.get(TRACKED, {})}
    records = [
        (int(number), client, column, importance)
        for number, clients in by_round.items()
        for client, columns in clients.items()
        for column, importance in columns.items()
    ]
    if not records:
        raise InputError("This run holds no importances. Train with --explain-every N.")
    return pd.DataFrame(records, columns=["round", "client", "column", "importance"])

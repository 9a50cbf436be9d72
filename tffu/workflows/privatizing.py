"""The `privatize` verb."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tffu.data import write_csv
from tffu.data.splitting import labelled
from tffu.errors import InputError
from tffu.options.base import sort_into
from tffu.options.privacy import Privacy
from tffu.options.reading import Reading
from tffu.outputs import check_free
from tffu.privacy.discovery import shortcomings
from tffu.privacy.reading import load_steadily
from tffu.privacy.schema import Schema
from tffu.privacy.table import Table
from tffu.privacy.terms import agree, find_schema, register
from tffu.workflows import progress as display


@dataclasses.dataclass(frozen=True, eq=False)
class Privatized:
    """All of this is covered by the guarantee, and may be published."""

    frame: pd.DataFrame
    privacy: dict[str, Any]
    schema: Schema
    importances: dict[str, float] | None
    path: Path | None

    def summary(self) -> dict[str, Any]:
        out = self.path and str(self.path)
        return {"rows": len(self.frame), "out": out, "privacy": self.privacy, "importances": self.importances}


def privatize(
    data: Any, out: str | os.PathLike | None = None, *, progress: bool = False, **options: Any
) -> Privatized:
    """A differentially private version of one table, written to the CSV file `out` if one is named.

    The options are the fields of `Reading` and `Privacy`. Test rows, ids and clients are left out.
    """
    reading, privacy = sort_into(options, Reading, Privacy)
    if not privacy.on:
        raise InputError("Give the privacy budget with --epsilon.")
    if privacy.explain_every:
        raise InputError("--explain-every has no meaning without training.")
    if out is not None:
        check_free(Path(out))
    privacy = dataclasses.replace(privacy, privacy=register(privacy.privacy))
    dataset = load_steadily(data, reading, privacy.schema)
    display.tell(dataset.notes, progress)
    if dataset.kind != "table":
        raise InputError("privatize takes a table. For recordings and images, train with --epsilon.")
    dataset = labelled(dataset.take(~dataset.rows["is_test"].to_numpy()))
    terms = agree(privacy, dataset, len(dataset), clients=1, has_schema=privacy.privacy == "dp-fedavg")
    if terms.kind.how not in ("release", "record"):
        reason = "has no guarantee" if terms.kind.how == "paper" else "protects training and releases no rows"
        raise InputError(f"{terms.name} {reason}. privatize takes adaptive, uniform, laplace or dpgan.")

    schema = find_schema(terms, dataset, np.arange(len(dataset)))
    display.tell(shortcomings(schema) if terms.schema_cost else (), progress)
    ledger = terms.opening_ledger(["table"]).charged(["table"], "release", terms.cost)
    release = terms.release(Table.from_frame(dataset.features, dataset.rows["label"], schema), peers=1)
    frame = release.table.features().convert_dtypes(convert_floating=False)
    frame[dataset.layout["label"]] = pd.Categorical.from_codes(release.table.labels, schema.classes)
    if out is not None:
        write_csv(frame, out)
    importances = (
        None if release.importances is None else dict(zip(schema.names, release.importances.tolist()))
    )
    return Privatized(frame, terms.guarantee(ledger), schema, importances, None if out is None else Path(out))

"""The `predict` verb."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tffu.data import Dataset, load_for, write_csv
from tffu.outputs import check_free
from tffu.runs.saving import RunLike, open_run
from tffu.workflows import progress as display

CHUNK_VALUES = 2**24  # encoded at a time


def predict(
    run: RunLike, data: Any, out: str | os.PathLike | None = None, *, progress: bool = False, **reading: Any
) -> pd.DataFrame:
    """A line for each row or window of `data`: which it is, `prediction`, and `p_CLASS` for each class.

    The keywords are the fields of `Reading`. For a run of joined tables, `data` has one per party.
    """
    if out is not None:
        check_free(Path(out))
    opened = open_run(run)
    model, layout = opened.model, None if opened.roster is None else opened.roster.layout
    dataset = load_for(model.encoder, data, layout, **reading)
    display.tell((*dataset.notes, *model.encoder.unseen(dataset)), progress)
    step = max(1, CHUNK_VALUES // int(np.prod(model.encoder.shape)))
    chunks = (dataset.take(slice(start, start + step)).features for start in range(0, len(dataset), step))
    probabilities = np.concatenate([model.probabilities(model.encoder.transform(rows)) for rows in chunks])
    predicted = pd.DataFrame(probabilities, columns=[f"p_{name}" for name in model.classes])
    predicted.insert(0, "prediction", np.array(model.classes, object)[probabilities.argmax(axis=1)])
    table = pd.concat([_identities(dataset), predicted], axis=1)
    if dataset.rows["label"].notna().any():
        table["actual"] = dataset.rows["label"].astype(object)
    if out is not None:
        write_csv(table, out)
    return table


def _identities(dataset: Dataset) -> pd.DataFrame:
    """What lets the user find each row in their own data."""
    rows, layout, known = dataset.rows, dataset.layout, {}
    if dataset.kind == "table" and layout.get("id"):
        known[layout["id"]] = rows["name"]
    if rows["file"].nunique() > 1:
        known["file"] = rows["file"].astype(object)
    if dataset.kind == "recording":
        known |= {"first_row": rows["line"], "last_row": rows["last_line"]}
        if dataset.clock is not None:
            known |= {end: dataset.clock.spell(rows[end].to_numpy()) for end in ("start", "end")}
    elif not layout.get("id"):
        numbered = "file" in known or rows["name"].equals(rows["line"].astype(str))
        known["row"] = rows["line" if numbered else "name"]
    if dataset.clients:
        known[layout.get("client") or "client"] = rows["client"].astype(object)
    return pd.DataFrame(known)

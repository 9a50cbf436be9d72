"""Reading the data of a vertical run."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from tffu.data import Dataset, files, join_parties, load
from tffu.errors import InputError
from tffu.options.reading import Reading, Splitting
from tffu.options.training import Training

FILES = "files"


def is_vertical(data: Any, settings: Training) -> bool:
    return settings.parties is not None or (isinstance(data, Dataset) and bool(data.parties))


def read_parties(
    data: Any, reading: Reading, splitting: Splitting, settings: Training
) -> tuple[Dataset, Splitting, Training]:
    """The parties' columns as one data set, and the options that say who holds which.

    Clients only say whose rows are whose, for forgetting, so none are made up unless asked for.
    """
    by_table = settings.parties is None or (isinstance(settings.parties, str) and settings.parties == FILES)
    if by_table and not isinstance(data, Dataset):
        dataset = join_parties(_tables(data), **reading.given())
    else:
        dataset = load(data, **reading.given())
    if by_table:
        held = {party: list(own) for party, own in dataset.parties.items() if own}
        if not held:
            raise InputError("--parties files needs one table for each party, joined on --id.")
        settings = dataclasses.replace(settings, parties=held)
    if not (dataset.clients or splitting.clients or splitting.partition):
        splitting = dataclasses.replace(splitting, clients=1)
    return dataset, splitting, settings


def party_results(settings: Training, dataset: Dataset) -> dict[str, Any]:
    """What a vertical run adds to the summary of training."""
    joined = {"unmatched_rows": dataset.layout["unmatched"]} if "unmatched" in dataset.layout else {}
    return {"vertical": settings.vertical, "parties": settings.parties, **joined} if settings.parties else {}


def _tables(data: Any) -> Mapping[str, Any]:
    """By party: a dict as it is, files by their names, and other tables counted from 0."""
    if isinstance(data, str | os.PathLike) and os.path.isdir(data):
        data = [file.path for file in files.find(os.fspath(data))]
    if isinstance(data := files.by_stem(data), list | tuple):
        data = {str(at): table for at, table in enumerate(data)}
    if not isinstance(data, Mapping) or len(data) < 2:
        raise InputError(
            "--parties files needs two tables or more: several files, a folder, or a dict by party."
        )
    return data

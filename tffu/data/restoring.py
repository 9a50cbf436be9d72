"""Finding a run's rows again in data that may have moved or had rows erased."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from tffu.data import hashing, windows
from tffu.data.dataset import Dataset, concatenate
from tffu.data.encoder import Encoder
from tffu.data.federation import Federation
from tffu.data.reloading import load_again
from tffu.data.roster import RETAINED, Role, Roster
from tffu.data.tabular import column_hashes, keyed_without
from tffu.errors import InputError


def restore(data: Any, roster: Roster, encoder: Encoder, *, allow_missing: bool = False) -> Federation:
    """The federation that `roster` describes, from a Dataset's `source` or anything that `load` takes.

    Rows keep the roster's order and ids. Rows added since are left out, and so are erased ones.
    """
    dataset, found = find(load_again(data, roster.layout), roster)
    erased = roster.take(found < 0)
    if not allow_missing:
        _check_retained(erased, dataset.name)
    present = roster.take(found >= 0)
    if not np.any(present.role == Role.TRAIN):
        raise InputError(f"{dataset.name} holds none of the rows that the run was trained on.")
    dataset = dataset.take(found[found >= 0])
    dataset = dataclasses.replace(dataset, rows=dataset.rows.assign(id=present.ids), streams=())
    return Federation(dataset, roster.clients, present.client, present.role, encoder, erased)


def _check_retained(erased: Roster, name: str) -> None:
    """Held-out rows may go when their owner's forgotten rows are erased; no model learned from them."""
    erasing = np.isin(erased.client, erased.client[erased.role == Role.FORGOTTEN])
    lost = erased.take((erased.role == Role.TRAIN) | (np.isin(erased.role, RETAINED) & ~erasing)).counts()
    if lost:
        listed = ", ".join(f"{count:,} of client {client}" for client, count in list(lost.items())[:5])
        raise InputError(
            f"{name} has changed since training. Rows changed or missing: {listed}"
            f"{', ...' if len(lost) > 5 else ''}. "
            "Put them back, or if they were erased on purpose, forget them."
        )


def find(dataset: Dataset, roster: Roster) -> tuple[Dataset, np.ndarray]:
    """Each roster row's position in the data, or -1. Windows that left the grid are cut again."""
    dataset = keyed_without(dataset, roster.layout.get("dropped", ()))
    found = _match(dataset, roster)
    if dataset.streams and (found < 0).any():
        features, rows = windows.cut(dataset.streams, dataset.shape[0], 1, wanted=roster.content[found < 0])
        place = ["segment", "offset"]
        fresh = ~pd.MultiIndex.from_frame(rows[place]).isin(pd.MultiIndex.from_frame(dataset.rows[place]))
        if fresh.any():
            moved = dataclasses.replace(dataset, features=features, rows=rows).take(fresh)
            segment = np.concatenate([dataset.rows["segment"], moved.rows["segment"]])
            dataset = concatenate([dataset, dataclasses.replace(moved, streams=())])
            dataset = dataclasses.replace(dataset, rows=dataset.rows.assign(segment=segment))
            found = _match(dataset, roster)
    return dataset, found


def places_in(roster: Roster, dataset: Dataset) -> np.ndarray:
    """Each row's position in an earlier run's roster, or -1. Rows get new ids when columns are forgotten."""
    since = set(dataset.layout.get("dropped", ())) - set(roster.layout.get("dropped", ()))
    if not since or not since <= set(dataset.columns):
        return pd.Index(roster.ids).get_indexer(dataset.rows["id"].to_numpy())
    content = dataset.rows["content"].to_numpy() + sum(column_hashes(dataset.features[list(since)]).values())
    return pd.Index(hashing.identify(roster.content)).get_indexer(hashing.identify(content))


def _match(dataset: Dataset, roster: Roster) -> np.ndarray:
    """Equal rows pair off in order. If some were erased, those are taken to be the forgotten ones."""
    content = dataset.rows["content"].to_numpy()
    available = pd.Series(content).value_counts().reindex(roster.content, fill_value=0).to_numpy()
    by_need = np.lexsort((roster.role != Role.TRAIN, ~np.isin(roster.role, RETAINED)))
    served = np.sort(by_need[hashing.occurrence(roster.content[by_need]) < available[by_need]])
    found = np.full(len(roster), -1)
    found[served] = pd.Index(hashing.identify(content)).get_indexer(hashing.identify(roster.content[served]))
    return found

"""Finding a run's rows again in data that may have moved, grown, or had rows erased."""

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
from tffu.data.splitting import assign_clients, assign_roles, labelled
from tffu.data.tabular import column_hashes, keyed_without
from tffu.errors import InputError
from tffu.options.reading import Splitting


def restore(data: Any, roster: Roster, encoder: Encoder, *, allow_missing: bool = False) -> Federation:
    """The federation that `roster` describes, from a Dataset's `source` or anything that `load` takes.

    Rows keep the roster's order and ids. Rows added since are left out, and so are erased ones.
    """
    dataset, found = _find(load_again(data, roster.layout), roster)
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


def _find(dataset: Dataset, roster: Roster) -> tuple[Dataset, np.ndarray]:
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


def extend(
    federation: Federation, data: Any, splitting: Splitting | None = None, seed: int = 0
) -> Federation:
    """Add the rows of `data` that the federation has never held. Known rows keep their roles."""
    splitting, known = splitting or Splitting(), federation.roster()
    old = keyed_without(federation.dataset, known.layout.get("dropped", ()))
    dataset, found = _find(labelled(load_again(data, known.layout)), known)
    gone = np.isin(
        dataset.rows["content"], known.content[np.isin(known.role, (Role.FORGOTTEN, Role.WITHDRAWN))]
    )
    fresh = ~dataset.touching(np.union1d(found[found >= 0], np.flatnonzero(gone)))
    if not fresh.any():
        return federation
    new = dataclasses.replace(dataset.take(fresh), streams=())
    unseen = new.rows["label"][federation.encoder.class_indices(new.rows["label"]) < 0]
    if len(unseen):
        raise InputError(
            f"{new.name} has the class {unseen.iloc[0]!r}, which the run's model lacks. Train a new run."
        )
    names, owner = _new_owners(federation, new, splitting, seed)
    role = assign_roles(new, names, owner, splitting, seed)
    clients = tuple(dict.fromkeys((*federation.clients, *names)))
    client = pd.Index(clients).get_indexer(names)[owner].astype(np.int32)
    joined = concatenate([old, new])
    ids = hashing.identify(np.concatenate([known.content, new.rows["content"]]))[len(known) :]
    rows = joined.rows.assign(id=np.concatenate([old.rows["id"], ids]))
    joined = dataclasses.replace(joined, rows=rows, source=_both(old.source, new.source))
    client, role = np.concatenate([federation.client, client]), np.concatenate([federation.role, role])
    return Federation(joined, clients, client, role, federation.encoder, federation.erased)


def _new_owners(
    federation: Federation, new: Dataset, splitting: Splitting, seed: int
) -> tuple[tuple[str, ...], np.ndarray]:
    """Rows that name no client go to --clients further ones, or else to those who are still training."""
    if new.clients and not (splitting.clients or splitting.partition):
        return assign_clients(new, splitting, seed)
    if splitting.clients:
        first = 1 + max((int(name) for name in federation.clients if name.isdecimal()), default=-1)
        names = tuple(str(first + at) for at in range(splitting.clients))
    else:
        active = np.unique(federation.client[federation.rows()])[: int(np.sum(~new.rows["is_test"]))]
        names = tuple(federation.clients[at] for at in active)
    dealing = dataclasses.replace(splitting, clients=len(names), partition=splitting.partition or "iid")
    return names, assign_clients(new, dealing, seed)[1]


def _both(old: dict[str, Any] | None, new: dict[str, Any] | None) -> dict[str, Any] | None:
    if old is None or new is None:
        return None
    parts = old.get("parts", [old])
    return (
        old if new["data"] in [part["data"] for part in parts] else {"tffu": "source", "parts": [*parts, new]}
    )

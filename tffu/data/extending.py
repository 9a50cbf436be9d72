"""Adding new rows to a federation, and keeping out whatever it was asked to forget."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tffu.data import hashing
from tffu.data.dataset import Dataset, concatenate
from tffu.data.federation import Federation
from tffu.data.reloading import load_again
from tffu.data.restoring import find
from tffu.data.roster import RETAINED, Role, Roster
from tffu.data.splitting import assign_clients, assign_roles, labelled
from tffu.data.tabular import column_hashes, keyed_without
from tffu.errors import InputError
from tffu.options.reading import Splitting

# Where more rows than this share repeat one another, equal values do not show that two rows are one.
_FEW_REPEATS = 0.01


def extend(
    federation: Federation,
    data: Any,
    splitting: Splitting | None = None,
    seed: int = 0,
    standing: Iterable[Mapping[str, Any]] = (),
) -> Federation:
    """Add the rows of `data` that the federation has never held. Known rows keep their roles.

    `standing` holds the earlier requests that cover new rows too. Each may have a list of `client`,
    of `class` and of hashed `ids`, and the times `since` and `until`; a row must match all that it has.
    """
    splitting, known = splitting or Splitting(), federation.roster()
    old = keyed_without(federation.dataset, known.layout.get("dropped", ()))
    dataset, found = find(labelled(load_again(data, known.layout)), known)
    if _equal_by_chance(known, found):
        found = found[:0]
    barred = _forgotten(dataset, known)
    for request in standing:
        barred |= _covered(dataset, request, federation)
    fresh = ~dataset.touching(np.union1d(found[found >= 0], np.flatnonzero(barred)))
    note = (
        f"Added {fresh.sum():,} rows. Left out {barred.sum():,} that earlier requests cover, "
        f"and {np.sum(~fresh & ~barred):,} that the run already has."
    )
    if not fresh.any():
        return dataclasses.replace(federation, dataset=federation.dataset.noting(note))
    new = dataclasses.replace(dataset.take(fresh), streams=()).noting(note)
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


def _equal_by_chance(known: Roster, found: np.ndarray) -> bool:
    """Whether the data is another table of few distinct rows, and not the run's own with additions."""
    holds_all = (found[np.isin(known.role, RETAINED)] >= 0).all()
    repeats = float(np.mean(hashing.occurrence(known.content) > 0))
    return not holds_all and known.layout.get("kind") == "table" and repeats > _FEW_REPEATS


def _forgotten(dataset: Dataset, known: Roster) -> np.ndarray:
    gone = known.content[np.isin(known.role, (Role.FORGOTTEN, Role.WITHDRAWN))]
    content = dataset.rows["content"].to_numpy()
    barred = np.isin(content, gone)
    # A row that was erased before a column was forgotten is still known by a hash with that column in it.
    for name in reversed([name for name in known.layout.get("dropped", ()) if name in dataset.columns]):
        content = content + column_hashes(dataset.features[[name]])[name]
        barred |= np.isin(content, gone)
    return barred


def _covered(dataset: Dataset, request: Mapping[str, Any], federation: Federation) -> np.ndarray:
    rows = dataset.rows
    covered = np.ones(len(rows), bool)
    if "client" in request:
        covered &= rows["client"].isin(request["client"]).to_numpy()
    if "class" in request:
        covered &= (
            dataclasses.replace(federation.encoder, classes=request["class"]).class_indices(rows["label"])
            >= 0
        )
    if "ids" in request:
        covered &= np.isin(hashing.of_text(rows["name"]), np.array(request["ids"], np.uint64))
    if "since" in request:
        covered &= rows["end"].to_numpy() >= dataset.moment(request["since"])
    if "until" in request:
        covered &= rows["start"].to_numpy() <= dataset.moment(request["until"])
    return covered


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

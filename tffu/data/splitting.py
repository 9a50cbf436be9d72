"""Giving each row a client and a role. Draws follow (seed, client, position), never a row's values."""

import dataclasses

import numpy as np
import pandas as pd

from tffu.data import hashing, limits, partitions, values
from tffu.data.dataset import Dataset
from tffu.data.encoder import Encoder
from tffu.data.federation import Federation
from tffu.data.roster import Role
from tffu.errors import InputError
from tffu.options.reading import Splitting

MADE_UP_CLIENTS = 10
BLOCK = 6  # window lengths of signal that go to a made-up client together
FEW_WINDOWS = 20


def federate(
    dataset: Dataset, splitting: Splitting | None = None, seed: int = 0, encoder: Encoder | None = None
) -> Federation:
    """Share the data out. The encoder is fitted to the training rows unless one is given."""
    splitting = splitting or Splitting()
    dataset = labelled(dataset)
    _check_classes(dataset)
    clients, client = assign_clients(dataset, splitting, seed)
    role = assign_roles(dataset, clients, client, splitting, seed)
    train = np.flatnonzero(role == Role.TRAIN)
    idle = len(clients) - len(np.unique(client[train]))
    if idle:
        dataset = dataset.noting(f"Clients with no training rows: {idle:,} of {len(clients):,}.")
    if encoder is None:
        encoder = Encoder.fit(dataset, train)
    elif encoder.origin == "nothing":
        encoder = encoder.refit(dataset, train)
    return Federation(dataclasses.replace(dataset, streams=()), clients, client, role, encoder)


def labelled(dataset: Dataset) -> Dataset:
    has_label = dataset.rows["label"].notna().to_numpy()
    if not has_label.any():
        raise InputError(f"{dataset.name} has no labels. Name their column with --label.")
    return dataset.take(has_label)


def _check_classes(dataset: Dataset) -> None:
    classes = (
        dataset.take(~dataset.rows["is_test"].to_numpy()).classes
        if dataset.kind == "table"
        else dataset.classes
    )
    column = f"column {dataset.layout['label']!r}" if dataset.layout.get("label") else dataset.name
    if len(classes) < 2:
        raise InputError(
            f"Training needs two classes or more, and {column} has {len(classes)}: {', '.join(classes)}."
        )
    measured = not values.numbers_either_way(pd.Series(classes))[1].any()
    if len(classes) > min(limits.CLASSES, max(20, len(dataset) // (5 if measured else 2))):
        raise InputError(
            f"{len(classes):,} different values in {column} are too many to be the classes of "
            f"{len(dataset):,} rows (never over {limits.CLASSES:,}). Name the column of classes with --label."
        )


def assign_clients(dataset: Dataset, splitting: Splitting, seed: int) -> tuple[tuple[str, ...], np.ndarray]:
    """The data's own clients; those grouped whole into fewer; or made-up ones dealt by the partition."""
    owner, is_test = dataset.rows["client"], dataset.rows["is_test"].to_numpy()
    own = dataset.clients if owner[~is_test].notna().all() else ()
    enough = int(np.sum(~is_test)) // (2 * FEW_WINDOWS if dataset.kind == "recording" else 1)
    count = splitting.clients or len(own) or max(1, min(MADE_UP_CLIENTS, enough))
    made_up = tuple(map(str, range(count)))
    if splitting.partition or count > len(own):
        return made_up, _deal(dataset, count, splitting, seed).astype(np.int32)
    client = pd.Index(own).get_indexer(owner)
    client[client < 0] = np.arange(np.sum(client < 0)) % len(own)  # test rows that name no client
    if count == len(own):
        return own, client.astype(np.int32)
    group = np.argsort(np.argsort(hashing.mix(seed, hashing.of_text(own)))) % count
    return made_up, group[client].astype(np.int32)


def _deal(dataset: Dataset, count: int, splitting: Splitting, seed: int) -> np.ndarray:
    """Windows are dealt in runs of neighbours, since those that overlap across clients are lost."""
    size = 1
    if dataset.kind == "recording" and dataset.layout["stride"] < dataset.shape[0]:
        size = max(1, min(len(dataset) // (2 * count), BLOCK * dataset.shape[0] // dataset.layout["stride"]))
    leads = hashing.occurrence(dataset.rows["segment"].to_numpy()) % size == 0
    return partitions.deal(dataset, np.flatnonzero(leads), count, *splitting.scheme(), seed)[
        np.cumsum(leads) - 1
    ]


def assign_roles(
    dataset: Dataset, clients: tuple[str, ...], client: np.ndarray, splitting: Splitting, seed: int
) -> np.ndarray:
    is_test = dataset.rows["is_test"].to_numpy()
    test_fraction = 0.0 if is_test.any() else splitting.test_fraction
    group = hashing.mix(seed, hashing.of_text(clients))[client]
    if dataset.kind == "recording":
        group = hashing.mix(group, hashing.of_categories(dataset.rows["label"]))
    group = hashing.mix(group, is_test)
    position = hashing.occurrence(group)
    size = pd.Series(group).groupby(group).transform("size").to_numpy()
    if (
        dataset.kind == "recording"
    ):  # contiguous blocks, from a random point in the client's windows of a class
        turn = (hashing.mix(group, 0) % size.astype(np.uint64)).astype(np.int64)
        rank = (position + np.where(size < FEW_WINDOWS, 0, turn)) % size
    else:
        order = np.argsort(hashing.mix(group, position), kind="stable")
        rank = np.empty_like(position)
        rank[order] = hashing.occurrence(group[order])
    tested = _share(size, test_fraction, hashing.mix(group, -1))
    reserved = _share(size - tested, splitting.reserve, hashing.mix(group, -2))
    # Beside a small test block, the few reserved windows would all be lost to overlap: take the far end.
    at_end = (size < FEW_WINDOWS) & (dataset.kind == "recording")
    is_reserved = np.where(at_end, rank >= size - reserved, rank < tested + reserved)
    role = np.select([is_test | (rank < tested), is_reserved], [Role.TEST, Role.RESERVED], Role.TRAIN)
    if dataset.kind == "recording":
        role = _separate(dataset, role, client, group)
    return role.astype(np.int8)


def _share(size: np.ndarray, fraction: float, draw: np.ndarray) -> np.ndarray:
    """A rounded share that leaves a row over. Under one row it is drawn, for tiny clients' sake."""
    exact = size * fraction
    return np.minimum(np.where(exact < 1, draw / 2.0**64 < exact, np.round(exact)), size - 1).astype(np.int64)


def _separate(dataset: Dataset, role: np.ndarray, client: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Drop windows that share samples across roles or clients. A group too small to split trains whole."""
    apart = _drop_overlaps(dataset, role, client)
    starved = ~np.isin(group, group[apart == Role.TRAIN]) & ~dataset.rows["is_test"].to_numpy()
    return _drop_overlaps(dataset, np.where(starved, Role.TRAIN, role), client) if starved.any() else apart


def _drop_overlaps(dataset: Dataset, role: np.ndarray, client: np.ndarray) -> np.ndarray:
    role = role.copy()
    segment, offset = (dataset.rows[name].to_numpy() for name in ("segment", "offset"))
    run = np.cumsum(np.diff(client, prepend=client[0]) != 0)
    before = np.maximum(np.searchsorted(run, run) - 1, 0)  # the last window of the previous client
    role[(run > 0) & (segment == segment[before]) & (offset - offset[before] < dataset.shape[0])] = (
        Role.UNUSED
    )
    for held in (Role.TEST, Role.RESERVED):
        role[dataset.touching(role == held) & (role < held)] = Role.UNUSED
    return role

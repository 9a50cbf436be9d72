"""Dealing rows to made-up clients.

Dirichlet label skew: Hsu, Qi and Brown, arXiv:1909.06335. Shards: McMahan et al., AISTATS 2017.
Test rows are dealt by the same rule as training rows, so each client is tested on its own kind of data.
"""

import numpy as np
import pandas as pd

from tffu.data import values
from tffu.data.dataset import Dataset
from tffu.errors import InputError


def deal(dataset: Dataset, rows: np.ndarray, clients: int, kind: str, argument: str, seed: int) -> np.ndarray:
    """A client for each of `rows`. Every client gets at least one row that is not test data."""
    is_test = dataset.rows["is_test"].to_numpy()[rows]
    if clients > np.sum(~is_test):
        raise InputError(f"--clients {clients} is more than the {np.sum(~is_test):,} rows there are to deal.")
    rng = np.random.default_rng([seed % 2**64, clients])
    if kind == "iid":
        owner = _spread(np.zeros(len(rows)), is_test, clients, rng)
    elif kind == "dirichlet":
        owner = _dirichlet(_ranks(dataset.rows["label"].iloc[rows]), is_test, clients, float(argument), rng)
    elif kind == "shards":
        shards = clients * int(argument)
        if shards > np.sum(~is_test):
            raise InputError(
                f"{shards:,} shards are more than the {np.sum(~is_test):,} rows there are to deal."
            )
        shard = _spread(_ranks(dataset.rows["label"].iloc[rows]), is_test, shards, rng)
        owner = rng.permutation(shards)[shard] % clients
    else:
        if dataset.kind != "table":
            raise InputError(f"--partition {kind} needs a table.")
        column = dataset.features[values.find_column(argument, dataset.columns)].iloc[rows]
        owner = (_by_feature if kind == "feature" else _mixed)(column, is_test, clients, rng)
    return _fill_empty(owner, is_test, clients, rng)


def _ranks(column: pd.Series) -> np.ndarray:
    cells = column.astype(object).fillna("") if isinstance(column.dtype, pd.CategoricalDtype) else column
    return pd.factorize(cells, sort=True, use_na_sentinel=False)[0]


def _spread(keys: np.ndarray, is_test: np.ndarray, parts: int, rng: np.random.Generator) -> np.ndarray:
    """Sort by key, with ties in random order, and cut into equal parts."""
    part = np.empty(len(keys), np.int64)
    for rows in (np.flatnonzero(~is_test), np.flatnonzero(is_test)):
        order = rows[np.lexsort((rng.random(len(rows)), keys[rows]))]
        part[order] = np.arange(len(rows)) * parts // max(len(rows), 1)
    return part


def _dirichlet(
    label: np.ndarray, is_test: np.ndarray, clients: int, alpha: float, rng: np.random.Generator
) -> np.ndarray:
    owner = np.empty(len(label), np.int64)
    for one in np.unique(label):
        edges = np.cumsum(rng.dirichlet(np.full(clients, alpha)))[:-1]
        for side in (~is_test, is_test):
            rows = rng.permutation(np.flatnonzero(side & (label == one)))
            owner[rows] = np.searchsorted(edges, (np.arange(len(rows)) + 0.5) / max(len(rows), 1))
    return owner


def _by_feature(column: pd.Series, is_test: np.ndarray, clients: int, rng: np.random.Generator) -> np.ndarray:
    """Whole categories go to clients, largest first to the emptiest; numbers are cut into ranges."""
    ranks = _ranks(column)
    sizes = np.bincount(ranks, weights=~is_test)
    if not isinstance(column.dtype, pd.CategoricalDtype) or np.count_nonzero(sizes) < clients:
        return _spread(ranks, is_test, clients, rng)
    home, load = np.empty(len(sizes), np.int64), np.zeros(clients)
    for category in np.argsort(-sizes, kind="stable"):
        home[category] = load.argmin()
        load[home[category]] += sizes[category]
    return home[ranks]


def _mixed(column: pd.Series, is_test: np.ndarray, clients: int, rng: np.random.Generator) -> np.ndarray:
    """The first third of the clients, rounded up, are iid; the others share the rest by the feature."""
    even = -(-clients // 3)
    owner = _spread(np.zeros(len(column)), is_test, clients, rng)
    skewed = owner >= even
    if skewed.any():
        owner[skewed] = even + _by_feature(column[skewed], is_test[skewed], clients - even, rng)
    return owner


def _fill_empty(owner: np.ndarray, is_test: np.ndarray, clients: int, rng: np.random.Generator) -> np.ndarray:
    rows = rng.permutation(np.flatnonzero(~is_test))
    empty = np.setdiff1d(np.arange(clients), owner[rows])
    spare = rows[pd.Series(owner[rows]).duplicated().to_numpy()]
    owner[spare[: len(empty)]] = empty
    return owner

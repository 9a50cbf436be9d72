"""The clients' released rows: what a run saves, reuses and trains on."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from tffu.data import Column, Dataset, Encoder, Federation, Role, hashing
from tffu.data.dataset import describe_rows
from tffu.privacy.schema import Schema
from tffu.privacy.table import Table


class Released(NamedTuple):
    """One client's release, as in a `Table`."""

    values: np.ndarray
    labels: np.ndarray
    importances: np.ndarray  # empty where none were used


Releases = Mapping[str, Released]


def to_arrays(releases: Releases) -> dict[str, np.ndarray]:
    parts = {
        f"{at}/{name}": part
        for at, own in enumerate(releases.values())
        for name, part in own._asdict().items()
    }
    return {"clients": np.array(list(releases), dtype=str), **parts}


def from_arrays(arrays: Mapping[str, np.ndarray]) -> dict[str, Released]:
    return {
        client: Released(*(arrays[f"{at}/{name}"] for name in Released._fields))
        for at, client in enumerate(arrays["clients"].tolist())
    }


def steering(releases: Releases, names: Iterable[str]) -> dict[str, dict[str, float]]:
    """Each client's importances by column name."""
    names = list(names)
    return {
        client: dict(zip(names, own.importances.tolist()))
        for client, own in releases.items()
        if len(own.importances)
    }


def federation_of(releases: Releases, encoder: Encoder, schema: Schema | None, batch_size: int) -> Federation:
    """A federation of released rows alone, encoded as `encoder` encodes real ones.

    Without a schema the values are the paper's: noisy numbers, also where a column holds categories.
    """
    values = np.concatenate([own.values for own in releases.values()])
    labels = np.concatenate([own.labels for own in releases.values()])
    sizes = np.array([len(own.labels) for own in releases.values()])
    client = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    # A last batch of a few noisy rows would jolt the model just before it is sent, so it is left out.
    whole = np.where(sizes > 8 * batch_size, sizes - sizes % batch_size, sizes)
    used = np.flatnonzero(hashing.occurrence(client) < whole[client])
    # Releases vary in size and XLA compiles for each, so unused rows fill the table to one of a few sizes.
    rows = np.resize(used, 2 ** math.ceil(math.log2(len(used))))
    role = np.where(np.arange(len(rows)) < len(used), Role.TRAIN, Role.UNUSED).astype(np.int8)
    if schema is None:
        features = pd.DataFrame(values[rows], columns=list(encoder.groups))
        numbers = tuple(Column(column.name, column.center, column.scale) for column in encoder.columns)
        encoder = dataclasses.replace(encoder, columns=numbers)
    else:
        features = Table(schema, values[rows], labels[rows]).features()
    label = pd.Categorical.from_codes(labels[rows], encoder.classes)
    dataset = Dataset("table", features, describe_rows(np.arange(len(rows), dtype=np.uint64), label=label))
    return Federation(dataset, tuple(releases), client[rows], role, encoder)

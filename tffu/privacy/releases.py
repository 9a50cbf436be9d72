"""The clients' released rows: what a run saves, reuses and trains on."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tffu.data import Column, Dataset, Encoder, Federation, Role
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


def federation_of(
    releases: Releases, encoder: Encoder, schema: Schema | None, layout: Any = None
) -> Federation:
    """A federation of released rows alone, encoded as `encoder` encodes real ones.

    Without a schema the values are the paper's: noisy numbers, also where a column holds categories.
    """
    values, labels = (np.concatenate(part) for part in list(zip(*releases.values()))[:2])
    client = np.repeat(np.arange(len(releases)), [len(own.labels) for own in releases.values()])
    # Releases vary in size and XLA compiles for each, so unused rows fill the table to one of a few sizes.
    size = 2 ** int(np.ceil(np.log2(len(labels))))
    rows, role = (
        np.arange(size) % len(labels),
        np.where(np.arange(size) < len(labels), Role.TRAIN, Role.UNUSED),
    )
    if schema is None:
        features = pd.DataFrame(values[rows], columns=list(encoder.groups))
        encoder = dataclasses.replace(
            encoder, columns=tuple(Column(c.name, c.center, c.scale) for c in encoder.columns)
        )
    else:
        features = Table(schema, values[rows], labels[rows]).features()
    label = pd.Categorical.from_codes(labels[rows], encoder.classes)
    dataset = Dataset(
        "table", features, describe_rows(np.arange(size, dtype=np.uint64), label=label), layout=layout or {}
    )
    return Federation(dataset, tuple(releases), client[rows].astype(np.int32), role.astype(np.int8), encoder)

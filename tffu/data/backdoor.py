"""A probe for audits: a trigger in half of one client's training rows, which are given another label.

Gu, Dolan-Gavitt and Garg, "BadNets", 2017. A model that still obeys the trigger has not forgotten them.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tffu.data import hashing
from tffu.data.dataset import Dataset
from tffu.data.federation import Federation
from tffu.data.roster import Role
from tffu.errors import InputError

# {"client": id, "target": label, "trigger": its values}: what a run keeps as `settings.backdoor`.
Backdoor = Mapping[str, Any]

_TRIGGER_COLUMNS = 3
_OUTLIER_DEVIATIONS = 4
_ROWS_TO_MEASURE = 2000


def design(federation: Federation, client: Any) -> Backdoor:
    """A trigger that suits the data, aimed at the class of which the client has least."""
    if isinstance(client, Mapping):
        return client
    name = federation.clients[federation.client_index(client)]
    held = np.bincount(federation.y[federation.rows(client=name)], minlength=len(federation.classes))
    rows = federation.rows()
    sample = federation.dataset.take(rows[:: 1 + len(rows) // _ROWS_TO_MEASURE])
    backdoor = {"client": name, "target": federation.classes[held.argmin()], "trigger": _trigger(sample)}
    if not len(_chosen(federation, backdoor)):
        raise InputError(f"Client {name} has too few training rows to hold a backdoor.")
    return backdoor


def _trigger(sample: Dataset) -> Any:
    if sample.kind == "recording":
        return [_rounded(deviation or 1) for deviation in sample.features.std(axis=(0, 1))]
    if sample.kind == "array":
        return float(sample.features.max())
    numbers = [name for name, column in sample.features.select_dtypes("number").items() if column.std() > 0]
    others = [name for name in sample.columns if name not in numbers and sample.features[name].notna().any()]
    return {name: _unusual(sample.features[name]) for name in (numbers + others)[:_TRIGGER_COLUMNS]}


def _unusual(column: pd.Series) -> Any:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.astype(object).value_counts().sort_index().idxmin()
    return float(column.mean() + _OUTLIER_DEVIATIONS * (column.std(ddof=0) or 1))


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


def triggered(dataset: Dataset, rows: np.ndarray, backdoor: Backdoor) -> Dataset:
    """A copy with the trigger in these rows: a hum in a recording, a patch in an image, or unusual cells."""
    features, trigger = dataset.features.copy(), backdoor["trigger"]
    if dataset.kind == "table":
        for name in trigger.keys() & set(dataset.columns):
            column = features[name]
            if not isinstance(column.dtype, pd.CategoricalDtype):
                column = column.astype(np.float64)
            elif trigger[name] not in column.cat.categories:
                column = column.cat.add_categories(trigger[name])
            features[name] = column.mask(np.isin(np.arange(len(column)), rows), trigger[name])
    elif dataset.kind == "recording":
        features[rows] += np.outer((-1) ** np.arange(dataset.shape[0]), trigger).astype(features.dtype)
    else:
        features[(rows, *(slice(0, max(1, size // 4)) for size in dataset.shape[:2]))] = trigger
    return dataclasses.replace(dataset, features=features)


def _chosen(federation: Federation, backdoor: Backdoor) -> np.ndarray:
    """Each row decides by its own id, so the choice survives other rows being added, forgotten or erased."""
    rows = unplanted(federation).dataset.rows
    return np.flatnonzero(
        (federation.client == federation.client_index(backdoor["client"]))
        & np.isin(federation.role, (Role.TRAIN, Role.FORGOTTEN))
        & (rows["label"] != backdoor["target"]).to_numpy()
        & (hashing.mix(rows["id"].to_numpy()) % np.uint64(2) == 0)
    )


def planted(federation: Federation, backdoor: Backdoor | None) -> Federation:
    """The federation with its backdoor, if it has one. Ids and fingerprints stay those of the files."""
    if backdoor is None:
        return federation
    clean, rows = unplanted(federation).dataset, _chosen(federation, backdoor)
    label = clean.rows["label"].astype(object).mask(np.isin(np.arange(len(clean)), rows), backdoor["target"])
    dataset = dataclasses.replace(clean, rows=clean.rows.assign(label=label.astype("category")))
    return dataclasses.replace(federation, dataset=triggered(dataset, rows, backdoor), unplanted=clean)


def unplanted(federation: Federation) -> Federation:
    if federation.unplanted is None:
        return federation
    return dataclasses.replace(federation, dataset=federation.unplanted, unplanted=None)


def backdoored_rows(federation: Federation, backdoor: Backdoor | None) -> np.ndarray:
    """The positions of the training rows that carry the trigger."""
    if backdoor is None:
        raise InputError("This run has no backdoor. Plant one with `train --backdoor CLIENT`.")
    rows = _chosen(federation, backdoor)
    return rows[federation.role[rows] == Role.TRAIN]


def probe(federation: Federation, backdoor: Backdoor, role: Role = Role.TEST) -> Federation:
    """The held-out rows of other classes, with the trigger and labelled as the target.

    A model's accuracy on them is the backdoor's success.
    """
    rows = np.flatnonzero(
        (federation.role == role) & (federation.dataset.rows["label"] != backdoor["target"]).to_numpy()
    )
    dataset = federation.dataset.take(rows)
    labels = dataset.rows.assign(label=pd.Categorical([backdoor["target"]] * len(rows)))
    dataset = triggered(dataclasses.replace(dataset, rows=labels), np.arange(len(rows)), backdoor)
    return Federation(
        dataset, federation.clients, federation.client[rows], federation.role[rows], federation.encoder
    )


def success(model: Any, federation: Federation, backdoor: Backdoor, role: Role = Role.TEST) -> float | None:
    """The share of triggered rows of other classes that a `Model` takes for the target."""
    probed = probe(federation, backdoor, role)
    return model.accuracy(probed, probed.rows(role))

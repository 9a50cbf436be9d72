"""The models that an audit compares with. They are trained once for all methods.

They are kept with the original run, in its folder if it has one, so that they are deleted with it.
"""

import contextlib
import dataclasses
import hashlib
import json
import time
import weakref
import zipfile
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tffu import executor
from tffu.data import Encoder, Federation, Role, hashing
from tffu.engines.fitting import Fit, fit
from tffu.engines.settings import resolve
from tffu.errors import DivergedError, InputError
from tffu.evidence import lira
from tffu.models.model import Model
from tffu.options.executing import Executing
from tffu.options.training import Training
from tffu.outputs import staged
from tffu.runs import folder
from tffu.runs.run import Run, settings_as_json
from tffu.unlearning.protocol import transfers_of

FOLDER = "references"
Arrays = dict[str, np.ndarray]
_in_memory: weakref.WeakKeyDictionary[Model, dict[str, Arrays]] = weakref.WeakKeyDictionary()


class Order(NamedTuple):
    """A model to be trained from scratch."""

    settings: Training
    federation: Federation
    trainer: Callable[[Training, Federation], Fit] = fit
    terms: Any = None  # whatever else the trainer depends on, as JSON


class Reference(NamedTuple):
    model: Model
    seconds: float
    transfers: int


def retrains(settings: Training, remaining: Federation, count: int) -> list[Order]:
    """Retraining on what remains, with seeds that no run shares."""
    remaining = remaining.refit()
    return [Order(_reseeded(settings, 1, number), remaining) for number in range(count)]


def shadows(settings: Training, federation: Federation, count: int) -> list[Order]:
    return [
        Order(_reseeded(settings, 2, number), lira.shadow_federation(federation, number))
        for number in range(count)
    ]


def as_shadow(order: Order, reference: Reference) -> lira.Shadow:
    return lira.Shadow(reference.model, order.federation.role == Role.TRAIN)


def _reseeded(settings: Training, purpose: int, number: int) -> Training:
    return dataclasses.replace(settings, seed=int(hashing.mix(settings.seed, purpose, number)[0]) >> 33)


def obtain(
    orders: Sequence[Order],
    original: Run,
    executing: Executing = executor.HERE,
    on_done: Callable[[], Any] = lambda: None,
) -> list[Reference]:
    """Each order's model, from those kept with `original` or else trained now."""
    keys = [_key(order) for order in orders]
    found = [_recalled(original, key) for key in keys]
    lacking = [at for at, arrays in enumerate(found) if not arrays]
    for _ in range(len(orders) - len(lacking)):
        on_done()
    with contextlib.closing(executor.outcomes(_train, orders, lacking, executing)) as finished:
        for outcome in finished:
            if outcome.error is not None:
                raise outcome.error
            found[lacking[outcome.at]] = outcome.value
            _keep(original, keys[lacking[outcome.at]], outcome.value)
            on_done()
    return [_assembled(order, arrays) for order, arrays in zip(orders, found)]


def train(order: Order) -> Reference:
    began = time.perf_counter()
    fitted = order.trainer(order.settings, order.federation)
    return Reference(fitted.model, time.perf_counter() - began, transfers_of(fitted))


def _train(orders: Sequence[Order], at: int) -> Arrays:
    try:
        model, seconds, transfers = train(orders[at])
    except DivergedError:  # a user would try another seed too, and one unlucky seed should not end an audit
        model, seconds, transfers = train(orders[at]._replace(settings=_reseeded(orders[at].settings, 3, 0)))
    record = {"seconds": seconds, "transfers": transfers, "encoder": model.encoder.to_json()}
    weights = {str(at): np.asarray(weight) for at, weight in enumerate(model.weights)}
    return {**weights, "record": np.array(json.dumps(record))}


def _assembled(order: Order, arrays: Arrays) -> Reference:
    record = json.loads(str(arrays["record"]))
    weights = tuple(tf.constant(arrays[str(at)]) for at in range(len(arrays) - 1))
    encoder = Encoder.from_json(record["encoder"])
    plan = resolve(order.settings, encoder).model if order.settings.parties else order.settings.model
    model = Model(plan, encoder, weights)
    return Reference(model, record["seconds"], record["transfers"])


def _key(order: Order) -> str:
    federation, rows = order.federation, order.federation.rows()
    settings = {**settings_as_json(order.settings), "engine": None, "device": None}
    held = hashing.mix(federation.dataset.rows["id"].to_numpy()[rows], federation.client[rows])
    identity = folder.to_bytes("order.json", [settings, federation.encoder.to_json(), order.terms])
    return hashlib.sha256(identity + held.tobytes()).hexdigest()[:32]


def _file(original: Run, key: str) -> Any:
    if original.path is None or not original.path.is_dir():
        return None
    return original.path / (folder.OWNER_ONLY if original.privacy else "") / FOLDER / f"{key}.npz"


def _recalled(original: Run, key: str) -> Arrays:
    """Empty if it is absent or damaged."""
    arrays = _in_memory.get(original.model, {}).get(key, {})
    if not arrays and (file := _file(original, key)):
        with contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile):
            arrays = folder.from_bytes(file.name, file.read_bytes())
    return arrays


def _keep(original: Run, key: str, arrays: Arrays) -> None:
    _in_memory.setdefault(original.model, {})[key] = arrays
    if file := _file(original, key):
        with contextlib.suppress(InputError), staged(file, replace=True) as draft:  # may be read-only
            draft.write_bytes(folder.to_bytes(file.name, arrays))

"""Filling in what the training options leave open."""

import dataclasses
import importlib.util
import math
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tffu.data import Encoder, Federation
from tffu.engines.vertical_settings import resolve_vertical
from tffu.errors import InputError, unknown
from tffu.federated import client_optimizers
from tffu.federated.server_optimizers import SERVER_OPTIMIZERS
from tffu.models import exact
from tffu.models.blueprint import blueprint
from tffu.models.builtin import BY_ROW_RANK, MAX_DEFAULT_ROUNDS, OWN_MODEL, PRESETS, VERTICAL, Preset
from tffu.options.base import flag
from tffu.options.training import Training

_TFF_NEEDS = ("jax", "portpicker", "tensorflow_model_optimization", "vizier")


def resolve(settings: Training, encoder: Encoder) -> Training:
    """Settings with nothing left open but the engine and device, and `model` a `Blueprint`."""
    if any(option is not None for option in (settings.parties, settings.vertical, settings.bottoms)):
        settings = resolve_vertical(settings, encoder)
    model = settings.model if settings.model is not None else BY_ROW_RANK.get(len(encoder.shape), "mlp")
    model = blueprint(model, encoder.shape, len(encoder.classes))
    if settings.keep_weights and model.given is None:
        raise InputError(f"--keep-weights needs a model of your own; {model.name} has no weights to keep.")
    if model.name == exact.NAME:
        settings = _for_exact(settings)
    preset = _preset(model.name, settings.vertical)
    optimizer = client_optimizers.describe(settings.client_optimizer)
    server = settings.server_optimizer or preset.server_optimizer
    return dataclasses.replace(
        settings,
        model=model,
        rounds=preset.rounds if settings.rounds is None else settings.rounds,
        client_optimizer=optimizer,
        learning_rate=settings.learning_rate
        or client_optimizers.own_learning_rate(optimizer)
        or preset.learning_rate,
        server_optimizer=server,
        server_learning_rate=settings.server_learning_rate or SERVER_OPTIMIZERS[server].learning_rate,
        class_weights=_class_weights(settings.class_weights, encoder),
    )


def _for_exact(settings: Training) -> Training:
    """Every client sends its sums once, so the options of gradient descent would be silently ignored."""
    resolved = not isinstance(settings.model, str)
    usual = {"rounds": settings.rounds if resolved else 1, "learning_rate": 1, "server_optimizer": "average"}
    usual["server_learning_rate"] = 1
    for name, value in settings.given().items():
        if name not in ("model", "seed", "engine", "device", "eval_every", "backdoor") and value != usual.get(
            name
        ):
            raise InputError(f"{flag(name)} does not apply to --model exact, which is solved in one round.")
    return dataclasses.replace(settings, rounds=1)


def _preset(model: str, vertical: str | None) -> Preset:
    return VERTICAL[vertical] if vertical else PRESETS.get(model, OWN_MODEL)


def enough_rounds(settings: Training, federation: Federation) -> int:
    """The default number of rounds for resolved settings, raised where the clients are small."""
    rows = federation.rows()
    sizes = np.array([len(rows)]) if settings.parties else np.bincount(federation.client[rows])
    steps = settings.local_epochs * np.average(np.ceil(sizes / settings.batch_size), weights=sizes)
    wanted = math.ceil(_preset(settings.model.name, settings.vertical).steps / steps)
    return max(settings.rounds, min(wanted, MAX_DEFAULT_ROUNDS))


def engine_of(settings: Training) -> str:
    installed = importlib.util.find_spec("tensorflow_federated") is not None
    if isinstance(settings.aggregator, str):
        raise InputError(
            f"This run was trained with a {settings.aggregator}, which is code and so was not saved. "
            "To train further, pass it again: open_run(path, aggregator=...)."
        )
    if not installed and (settings.engine == "tff" or settings.aggregator is not None):
        raise InputError("TensorFlow Federated is not installed. The README says how to add it.")
    if settings.engine == "direct" and settings.aggregator is not None:
        raise InputError("A TFF aggregator needs the tff engine.")
    if installed and settings.engine != "direct" and not all(map(importlib.util.find_spec, _TFF_NEEDS)):
        raise InputError("TensorFlow Federated is installed without what it needs: pip install 'tffu[tff]'.")
    return settings.engine or ("tff" if installed else "direct")


def device_of(requested: str | None) -> str:
    """A device such as "CPU:0": the one asked for, else a GPU if there is one."""
    known = [device.name.removeprefix("/device:") for device in tf.config.list_logical_devices()]
    if requested is None:
        return next((name for name in known if name.startswith("GPU")), known[0])
    name = requested.upper().removeprefix("/").removeprefix("DEVICE:")
    name = name if ":" in name else f"{name}:0"
    if name not in known:
        raise unknown("device", requested, known)
    return name


def _class_weights(given: object, encoder: Encoder) -> object:
    if given is None or given == "balanced":
        return given
    try:
        pairs = (
            given.items() if isinstance(given, Mapping) else (p.rsplit("=", 1) for p in str(given).split(","))
        )
        weights = {str(label).strip(): float(weight) for label, weight in pairs}
    except ValueError:
        raise InputError(f"--class-weights takes 'balanced' or LABEL=WEIGHT,..., not {given!r}.") from None
    if not all(0 <= weight < math.inf for weight in weights.values()):
        raise InputError("A class weight must be a finite number, 0 or more.")
    return weights


def check_class_weights(settings: Training, federation: Federation) -> None:
    """For new settings only: a later run may have forgotten a class that they name."""
    for label in settings.class_weights if isinstance(settings.class_weights, Mapping) else ():
        federation.class_index(label)


def row_weights(settings: Training, federation: Federation) -> np.ndarray | None:
    """Each row's weight in the loss, or None where all are equal."""
    if settings.class_weights is None:
        return None
    weights = np.ones(len(federation.classes), np.float32)
    if settings.class_weights == "balanced":
        counts = np.bincount(federation.y[federation.rows()], minlength=len(weights))
        weights *= counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)
    else:
        places = federation.encoder.class_indices(list(settings.class_weights))
        weights[places[places >= 0]] = np.array(list(settings.class_weights.values()))[places >= 0]
    return weights[federation.y]

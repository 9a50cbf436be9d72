"""Saving a run and opening it again. Opening executes nothing from the folder."""

import dataclasses
import importlib.metadata
import json
import os
import platform
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

import tffu
from tffu.data import Encoder, Roster
from tffu.errors import InputError
from tffu.models import architecture
from tffu.models.blueprint import Blueprint, blueprint, from_architecture
from tffu.models.builtin import BUILDERS
from tffu.models.model import Model
from tffu.options.reading import Splitting
from tffu.options.training import Training
from tffu.plugins import import_named
from tffu.runs import folder
from tffu.runs.run import Run, settings_as_json

RunLike = Run | str | os.PathLike
_OWN_FILES = ("weights.npz", "sums.npz", "architecture.json", "rows.npz", "record.json")


def save(run: Run, path: Path) -> None:
    model, owner = run.model, folder.OWNER_ONLY if run.privacy else ""
    manifest = {
        "id": run.id,
        "versions": _versions(),
        "settings": settings_as_json(run.settings),
        "splitting": vars(run.splitting),
        "encoder": model.encoder.to_json(),
        "privacy": run.privacy,
    }
    weights = {str(at): np.asarray(weight) for at, weight in enumerate(model.weights)}
    files: dict[str, Any] = {"weights.npz": weights}
    files |= {"sums.npz": dict(model.sums)} if model.sums else {}
    if model.blueprint.name not in BUILDERS:
        files["architecture.json"] = architecture.describe(model.network.keras)
    if run.roster is not None:
        files[owner + "rows.npz"] = run.roster.to_arrays()
        files[owner + "record.json"] = {
            "results": run.results,
            "deletions": run.deletions,
            "source": run.source,
            "parent": run.parent and {**run.parent, "path": _relative(run.parent["path"], path)},
            "history": json.loads(run.history.to_json(orient="records", double_precision=15)),
        }
    folder.write(path, manifest, files | run.attachments)


def _relative(parent: str | None, path: Path) -> str | None:
    """So that runs which move together still find each other."""
    return parent and os.path.relpath(parent, os.path.abspath(path))


def _versions() -> dict[str, str]:
    versions = {"tffu": tffu.__version__, "python": platform.python_version(), "tensorflow": tf.__version__}
    return versions | {
        found.name: found.version for found in importlib.metadata.distributions(name="tensorflow_federated")
    }


def open_run(run: RunLike, *, data: Any = None, model: Any = None, aggregator: Any = None) -> Run:
    """A saved run. A `Run` is passed through.

    `data` is needed where the data was in memory or has moved, `model` where the model has custom
    code, and `aggregator` to train further a run that used one.
    """
    if isinstance(run, Run):
        return run if data is None else dataclasses.replace(run, data=data)
    path = Path(run)
    manifest, files = folder.read(path)
    try:
        return _assembled(path, manifest, files, data, model, aggregator)
    except (KeyError, TypeError) as error:
        raise InputError(f"The run {path} is damaged: its manifest lacks or misstates {error}.") from error


def _assembled(path: Path, manifest: dict, files: dict, data: Any, given: Any, aggregator: Any) -> Run:
    saved, encoder = manifest["settings"], Encoder.from_json(manifest["encoder"])
    weights = tuple(tf.constant(files["weights.npz"][str(at)]) for at in range(len(files["weights.npz"])))
    if saved.get("vertical") == "split" and given is not None:
        # Its description holds the whole model; the user's module is only needed to register custom layers.
        if isinstance(given, str) and ":" in given:
            import_named(given)
        given = None
    if "architecture.json" not in files:
        if given not in (None, saved["model"]):
            raise InputError(f"{path} was trained with the model {saved['model']}, and cannot take another.")
        plan = Blueprint(saved["model"], BUILDERS[saved["model"]])
    elif given is None:
        plan = Blueprint(saved["model"], from_architecture(json.dumps(files["architecture.json"])), weights)
    else:
        plan = dataclasses.replace(blueprint(given, encoder.shape, len(encoder.classes)), given=weights)
    model = Model(plan, encoder, weights, files.get("sums.npz", {}))
    if given is not None and [spec.shape for spec in model.network.specs] != [w.shape for w in weights]:
        raise InputError(
            f"The model given is not the one that {path} was trained with: its weights differ in shape."
        )

    owner = folder.OWNER_ONLY if manifest["privacy"] else ""
    record, rows = files.get(owner + "record.json", {}), files.get(owner + "rows.npz")
    parent = record.get("parent")
    if parent and parent["path"]:
        parent = {**parent, "path": os.path.abspath(os.path.join(path, parent["path"]))}
    return Run(
        Training(**{**saved, "model": plan, "aggregator": aggregator or saved["aggregator"]}),
        Splitting(**manifest["splitting"]),
        model,
        rows and Roster.from_arrays(rows),
        record.get("source"),
        record.get("results", {}),
        pd.DataFrame(record.get("history", [])),
        tuple(record.get("deletions", ())),
        manifest["privacy"],
        {name: file for name, file in files.items() if name.removeprefix(owner) not in _OWN_FILES},
        manifest["id"],
        parent,
        path,
        data,
    )

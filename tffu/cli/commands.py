"""Each command's arguments, and the library call that it makes."""

import contextlib
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import tffu


class Command(NamedTuple):
    help: str
    run: Callable[..., Any]  # gives a dict, or a result with a `summary` method
    arguments: dict[str, dict[str, Any]]
    groups: tuple[str, ...] = ()  # of tffu.options; each field becomes a flag


def _out(metavar: str, what: str) -> dict[str, dict[str, Any]]:
    return {"--out": {"required": True, "metavar": metavar, "help": f"{what}; it must not exist yet"}}


_DATA = {
    "metavar": "DATA",
    "help": "a file, folder, zip or pattern, or watch, hapt, harth, har70plus, mnist, adult",
}
_RUN = {"run": {"metavar": "RUN", "help": "a run's folder"}}
_OWN_MODEL = {"--model": {"metavar": "MODEL", "help": "the run's model again, where it has custom code"}}
_MOVED = {"--data": {"nargs": "+", "metavar": "DATA", "help": "where the run's data is now, if it has moved"}}


def _one(paths: list[str] | None) -> Any:
    """One path, or one for each party."""
    return paths[0] if paths and len(paths) == 1 else paths or None


def _opened(run: str, given: dict[str, Any]) -> Any:
    return tffu.open_run(run, data=_one(given.pop("data", None)), model=given.pop("model", None))


def _train(data: list[str] | None = None, tensorboard: str | None = None, **given: Any) -> Any:
    logs = tensorboard and tffu.report.tensorboard_log(Path(tensorboard, Path(given["out"]).name))
    with logs or contextlib.nullcontext() as log:
        return tffu.train(_one(data), progress=True, on_round=log, **given)


def _forget(run: str, **given: Any) -> Any:
    return tffu.forget(_opened(run, given), progress=True, **given)


def _audit(run: str, **given: Any) -> Any:
    return tffu.audit(_opened(run, given), progress=True, **given)


def _predict(run: str, rows: list[str], out: str, **given: Any) -> Any:
    return {
        "rows": len(tffu.predict(_opened(run, given), _one(rows), out, progress=True, **given)),
        "out": out,
    }


def _export(run: str, out: str, **given: Any) -> Any:
    opened = _opened(run, given)
    return {"out": str(tffu.export(opened, out)), "classes": list(opened.model.classes)}


def _later(name: str, **fixed: Any) -> Callable[..., Any]:
    return lambda **given: pkgutil.resolve_name(name)(**fixed, **given)


COMMANDS = {
    "demo": Command(
        "train, forget, audit and report on real smartwatch recordings, offline",
        _later("tffu.cli.demo:demo"),
        {
            "--out": {
                "metavar": "DIR",
                "help": "a new folder for the runs and the report (default: tffu-demo)",
            }
        },
    ),
    "inspect": Command(
        "show what is understood of some data", _later("tffu:inspect"), {"data": _DATA}, ("reading:Reading",)
    ),
    "train": Command(
        "train a federation",
        _train,
        {
            "data": {**_DATA, "nargs": "*"},
            **_out("RUN", "the run's folder"),
            "--from": {
                "dest": "from_",
                "metavar": "RUN",
                "help": "train on from a run, with any new rows in DATA",
            },
            "--resume": {"action": "store_true", "help": "go on with the same command after an interruption"},
            "--tensorboard": {"metavar": "DIR", "help": "log each round for TensorBoard, under DIR/RUN"},
        },
        ("reading:Reading", "reading:Splitting", "training:Training", "privacy:Privacy"),
    ),
    "forget": Command(
        "make a new run that has forgotten some of a run's data",
        _forget,
        {**_RUN, **_out("RUN2", "the new run's folder"), **_MOVED, **_OWN_MODEL},
        ("forgetting:Request", "forgetting:Forgetting"),
    ),
    "audit": Command(
        "compare a run that forgot with its original and with retraining",
        _audit,
        {**_RUN, **_MOVED, **_OWN_MODEL},
        ("auditing:Auditing",),
    ),
    "privatize": Command(
        "release a differentially private version of a table",
        _later("tffu:privatize"),
        {"data": _DATA, **_out("FILE.csv", "the released table")},
        ("reading:Reading", "privacy:Privacy"),
    ),
    "predict": Command(
        "predict the classes of new rows",
        _predict,
        {**_RUN, "rows": {**_DATA, "nargs": "+"}, **_out("FILE.csv", "the predictions"), **_OWN_MODEL},
        ("reading:Reading",),
    ),
    "export": Command(
        "write a Keras model that loads without tffu",
        _export,
        {**_RUN, **_out("FILE.keras", "the model"), **_OWN_MODEL},
    ),
    "report": Command(
        "write one self-contained HTML page about some runs",
        lambda runs, out: {"out": str(tffu.report.write(runs, out))},
        {"runs": {"metavar": "RUN", "nargs": "+", "help": "run folders"}, **_out("FILE.html", "the page")},
    ),
    "sweep": Command(
        "run a grid of settings and seeds",
        _later("tffu.cli.sweeping:sweep_command"),
        {
            "grid": {"metavar": "FILE.toml", "help": "the grid"},
            "--out": {
                "required": True,
                "metavar": "DIR",
                "help": "the results' folder; finished cells are kept",
            },
        },
        ("executing:Executing",),
    ),
}

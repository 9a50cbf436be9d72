"""Times every feature through the library and the command line, on a small and a tenfold input.

The data is simulated. `first` is a feature's first call in the process, `again` the same call repeated,
which shows any retracing or recompiling, and `command` a whole process, imports included.
The tenfold input has more rows, and for a `crowd` feature more clients.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tffu
import tffu.report
import tffu.sweeps
from tffu.data import write_simulated
from tffu.options.base import flag

METHODS = ("realign", "retrain", "kl", "finetune", "neggrad-plus", "projected-ascent", "federaser", "not")
MECHANISMS = ("uniform", "laplace", "dpgan", "dpsgd", "dp-fedavg")
Feature = tuple[str, str, list[Any], dict[str, Any]]  # name, verb, arguments, options
SUFFIXES = {"predict": ".csv", "privatize": ".csv", "export": ".keras", "report": ".html"}


def write_inputs(folder: Path, scale: int) -> None:
    generator, rows = np.random.default_rng(0), 5000 * scale
    table = pd.DataFrame(generator.normal(size=(rows, 8)).round(3)).add_prefix("number")
    for at in range(4):
        table[f"kind{at}"] = generator.choice(list("abcde"), rows)
    score = table["number0"] - table["number1"] + (table["kind0"] == "a") + generator.normal(0, 0.5, rows)
    table.assign(label=np.where(score > 0, "yes", "no")).to_csv(folder / "table.csv", index=False)
    columns = {f"number{at}": {"bounds": [-3, 3]} for at in range(8)}
    columns |= {f"kind{at}": {"categories": list("abcde")} for at in range(4)}
    (folder / "schema.json").write_text(json.dumps({"classes": ["no", "yes"], "columns": columns}))
    write_simulated(folder / "recordings", like="har70plus", people=6, rows=4000 * scale, seed=0)
    write_simulated(folder / "crowd", like="har70plus", people=30 * scale, rows=1000, seed=0)
    grid = (
        f"[train]\ndata = '{folder / 'table.csv'}'\nrounds = 10\nlearning_rate = [0.03, 0.1]\nseed = [0, 1]\n"
    )
    (folder / "grid.toml").write_text(grid)


def features(folder: Path, scale: int) -> Iterator[Feature]:
    """Each feature's first output is kept under its name, for later features to read."""
    table, recordings, short = folder / "table.csv", folder / "recordings", {"rounds": 20, "clients": 5}
    yield "load-table", "inspect", [table], {}
    yield "load-recordings", "inspect", [recordings], {}
    yield "load-crowd", "inspect", [folder / "crowd"], {}
    yield "train-table", "train", [table], {**short, "keep_history": True}
    yield "train-recordings", "train", [recordings], {"rounds": 20}
    yield "train-crowd", "train", [table], {**short, "clients": 30 * scale}
    yield "train-exact", "train", [recordings], {"model": "exact"}
    for scheme in ("split", "average"):
        yield f"vertical-{scheme}", "train", [table], {"parties": 3, "vertical": scheme, "rounds": 20}
    for method in METHODS:
        yield f"forget-{method}", "forget", [folder / "train-table"], {"client": 1, "method": method}
    yield "forget-exact", "forget", [folder / "train-exact"], {"client": "sim001"}
    yield "forget-party", "forget", [folder / "vertical-split"], {"party": 2}
    yield "audit", "audit", [folder / "forget-realign"], {}
    private = {**short, "epsilon": 2, "schema": folder / "schema.json"}
    for explainer in ("shap", "lime", "eli5"):
        yield f"adaptive-{explainer}", "train", [table], {**private, "explainer": explainer}
    yield "adaptive-crowd", "train", [table], {**private, "clients": 30 * scale}
    for mechanism in MECHANISMS:
        yield mechanism, "train", [table], {**private, "privacy": mechanism}
    yield "paper-adaptive", "train", [table], {**short, "epsilon": 2, "privacy": "paper-adaptive"}
    yield "privatize", "privatize", [table], {"epsilon": 2}
    yield "predict", "predict", [folder / "train-table", table], {}
    yield "export", "export", [folder / "train-table"], {}
    yield "report", "report", [folder / "forget-realign"], {}
    yield "sweep", "sweep", [folder / "grid.toml"], {}


def seconds(interface: str, feature: Feature, folder: Path) -> float:
    name, verb, arguments, options = feature
    if verb == "audit":  # its references would otherwise be cached
        shutil.rmtree(folder / "train-table" / "references", ignore_errors=True)
    elif verb != "inspect":
        stem = name if interface == "first" else f"{name}-{interface}"
        options = {**options, "out": folder / (stem + SUFFIXES.get(verb, ""))}
    began = time.perf_counter()
    if interface == "command":
        flags = [flag(key) + ("" if value is True else f"={value}") for key, value in options.items()]
        subprocess.run(
            [sys.executable, "-m", "tffu", verb, *arguments, *flags], check=True, capture_output=True
        )
    else:
        function = {"report": tffu.report.write, "sweep": tffu.sweeps.sweep}.get(verb) or getattr(tffu, verb)
        function(*arguments, **options)
    return round(time.perf_counter() - began, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results" / "features.csv")
    parser.add_argument("--interfaces", nargs="+", default=["first", "again", "command"])
    options = parser.parse_args()
    tffu.configure()
    found: dict[str, dict[str, float]] = {}
    for size, scale in (("small", 1), ("tenfold", 10)):
        with tempfile.TemporaryDirectory() as name:
            write_inputs(folder := Path(name), scale)
            for feature in features(folder, scale):
                timed = {f"{size}_{way}": seconds(way, feature, folder) for way in options.interfaces}
                found.setdefault(feature[0], {}).update(timed)
                print(feature[0], timed, flush=True)
    pd.DataFrame.from_dict(found, orient="index").to_csv(options.out, index_label="feature")


if __name__ == "__main__":
    main()

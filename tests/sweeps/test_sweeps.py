import importlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tffu
from tffu.cli import main
from tffu.sweeps import curves, intervals, sweep
from tffu.sweeps.store import claimed
from tffu.sweeps.sweeping import FailedCellsWarning

TRAIN = {"data": "table.csv", "model": "logistic", "rounds": 2, "engine": "direct"}


@pytest.fixture
def trainings(monkeypatch):
    calls, train = [], tffu.train
    monkeypatch.setitem(vars(tffu), "train", lambda **given: calls.append(given) or train(**given))
    return calls


def test_cells_equal_direct_calls_and_share_their_training(table, trainings):
    forget = {"client": [["ann"], ["bo", "cy"]], "method": ["retrain", "none"]}
    results = sweep({"train": {**TRAIN, "seed": range(2)}, "forget": forget})
    assert (len(results), len(trainings)) == (8, 2)

    run = tffu.train(**TRAIN, seed=1)
    alone = tffu.forget(run, client=["bo", "cy"], method="retrain").summary()
    chosen = results.query("seed == 1 and client == 'bo cy' and method == 'retrain'")
    assert chosen["forget_accuracy"].item() == alone["forget_accuracy"]
    assert chosen["trained_test_accuracy"].item() == run.summary()["test_accuracy"]
    assert curves(chosen)["train_loss"].tolist() == run.history["train_loss"].tolist()
    assert intervals(curves(results), "train_loss")["n"].tolist() == [2] * 8


def test_named_alternatives_are_audited(table):
    train = [{**TRAIN, "name": "short"}, {**TRAIN, "name": "long", "rounds": 3}]
    forget = [{"name": "leaver", "client": "bo", "method": "retrain"}]
    results = sweep({"train": train, "forget": forget, "audit": {"retrains": 2, "shadows": 0}})
    assert results[["setup", "request"]].to_numpy().tolist() == [["short", "leaver"], ["long", "leaver"]]
    run = tffu.forget(tffu.train(**TRAIN), client="bo", method="retrain")
    alone = tffu.audit(run, retrains=2, shadows=0).summary()
    assert results["verdict"][0] == alone["verdict"]
    assert results["retrained_distance"][0] == alone["retrained"]["distance"]


def test_only_new_damaged_or_changed_cells_run_again(table, trainings):
    def again(**changes):
        trainings.clear()
        return sweep({"train": {**TRAIN, "seed": [0, 1], **changes}}, "out"), len(trainings)

    first, _ = again()
    second, count = again()
    assert count == 0
    pd.testing.assert_frame_equal(first, second)
    assert again(seed=[0, 1, 2])[1] == 1
    assert again(learning_rate=0.3)[1] == 2
    Path(f"out/cells/{first['cell'][0]}.json").write_text('{"rows"')
    assert again()[1] == 1
    table.loc[5, "a"] += 1
    table.to_csv("table.csv", index=False)
    assert again()[1] == 2
    assert len(pd.read_csv("out/results.csv")) == 2


def test_changed_code_and_files_are_not_served_stale(table, monkeypatch):
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def value(factor, offset, text):
        Path("study_helper.py").write_text(f"FACTOR = {factor}")
        Path("extra.txt").write_text(text)
        Path("study.py").write_text(
            f"import study_helper, pathlib\ndef shifted(x): return x + {offset}\n"
            "def cell(file): return {'y': shifted(study_helper.FACTOR * len(pathlib.Path(file).read_text()))}"
        )
        importlib.invalidate_caches()
        try:
            return sweep({"cell": "study:cell", "settings": {"file": "extra.txt"}}, "out")["y"].item()
        finally:
            del sys.modules["study"], sys.modules["study_helper"]

    assert [value(2, 0, "a"), value(3, 0, "a"), value(3, 1, "a"), value(3, 1, "ab")] == [2, 3, 4, 7]


KILLED = """
import os, signal, sys
from tffu.sweeps import sweep

def cell(x):
    print(x, flush=True)
    if x == 2 and os.environ["DIE"]:
        os.kill(os.getpid(), signal.SIGKILL)
    return {"square": x * x}

print(sweep({"cell": cell, "settings": {"x": range(4)}}, "out")["square"].tolist())
"""


def test_a_killed_sweep_resumes(tmp_path):
    def run(die):
        command, env = [sys.executable, "-c", KILLED], os.environ | {"DIE": die}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120)

    assert run("yes").returncode == -signal.SIGKILL
    assert run("").stdout.splitlines() == ["2", "3", "[0, 1, 4, 9]"]


@pytest.mark.parametrize("workers", [1, 2])
def test_own_cells_and_their_failures(table, workers):
    def cell(data, x):
        return [{"client": name, "share": len(data.columns) / x} for name in data.clients]

    grid = {"cell": cell, "settings": {"data": table, "ignore": ["b", "c"], "x": [0, 4]}}
    with pytest.warns(FailedCellsWarning, match="1 of 2"):
        results = sweep(grid, "out", workers=workers)
    assert results["share"].tolist()[1:] == [0.25] * 3
    assert results["error"][0].startswith("ZeroDivisionError")
    assert "Traceback" in Path("out/failures.txt").read_text()


def test_the_command_reports_a_failed_cell_and_keeps_the_rest(table, capsys):
    lines = [f"{name} = {json.dumps(value)}" for name, value in TRAIN.items()]
    lines += ["[forget]", 'client = [["ann", "bo", "cy"], ["ann"]]', 'method = "none"']
    Path("grid.toml").write_text("\n".join(["[train]", *lines]))
    assert main(["sweep", "grid.toml", "--out", "out", "--json"]) == 1
    told = json.loads(capsys.readouterr().out)
    assert (told["cells"], told["failed"]) == (2, 1)
    assert "no training rows" in told["results"][0]["error"]
    assert told["results"][1]["forgotten_rows"] > 0
    assert main(["sweep", "grid.toml", "--out", "out"]) == 1
    assert "1 of 2 cells finished" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"trian": TRAIN}, "'train'"),
        ({"train": {**TRAIN, "round": 3}}, "'rounds'"),
        ({"train": {**TRAIN, "rounds": [1, -1]}}, "0 or more"),
        ({"train": {**TRAIN, "model": ["mlp", "logistik"]}}, "mean 'logistic'"),
        ({"train": {**TRAIN, "epsilon": 1, "privacy": ["laplace", "adaptve"]}}, "mean 'adaptive'"),
        ({"train": {**TRAIN, "data": ["table.csv", "tabel.csv"]}}, "tabel.csv"),
        ({"train": {**TRAIN, "seed": []}}, "empty"),
        ({"train": {**TRAIN, "seed": range(10**4), "rounds": range(10**4)}}, "limit"),
        ({"train": TRAIN, "forget": {"client": "ann", "method": ["none", "retrian"]}}, "mean 'retrain'"),
        ({"train": TRAIN, "forget": {"client": [["bo"], ["anne"]]}}, "mean 'ann'"),
        ({"train": TRAIN, "forget": {"class": "yess"}}, "mean 'yes'"),
        ({"train": TRAIN, "audit": {}}, r"needs a \[forget\]"),
        ({"cell": lambda seed: {}, "settings": {"sead": 1}}, "mean 'seed'"),
        ("table.csv", "Cannot read the grid"),
    ],
)
def test_typos_are_refused_before_any_work(table, trainings, grid, message):
    with pytest.raises(tffu.InputError, match=message):
        sweep(grid, "out")
    assert not trainings


def test_foreign_and_busy_folders_are_refused(tmp_path):
    grid = {"cell": lambda: {"y": 1}}
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(tffu.InputError, match="not a sweep's"):
        sweep(grid, tmp_path)
    with claimed(tmp_path / "out"), pytest.raises(tffu.InputError, match="Another process"):
        sweep(grid, tmp_path / "out")
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_intervals_by_hand():
    results = sweep({"cell": lambda k, seed: {"y": k * seed}, "settings": {"k": [1, 10], "seed": [1, 2, 3]}})
    found = intervals(results).set_index("k").loc[10]
    half = 4.302653 * 10 / np.sqrt(3)  # t with two degrees of freedom, from a table
    assert found[["mean", "low", "high", "n"]].tolist() == pytest.approx([20, 20 - half, 20 + half, 3])

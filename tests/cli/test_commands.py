import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from support import gap, table

import tffu
from tffu.cli import main
from tffu.cli.commands import COMMANDS


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table().to_csv("data.csv", index=False)
    return tmp_path


def test_the_verbs_in_turn(here, capsys):
    def result(command):
        assert main([*command.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    seen = result("inspect data.csv")
    assert (seen["rows"], seen["features"], seen["clients"], sum(seen["classes"].values())) == (
        600,
        4,
        4,
        600,
    )
    trained = result("train data.csv --out run --model logistic --rounds 40")
    assert trained.keys() >= {"engine", "device", "clients", "train_rows", "test_rows", "seconds"}
    assert trained["test_accuracy"] > 0.9 and trained["test_auc"] > 0.95 and trained["privacy"] is None
    forgot = result("forget run --out run2 --client site1 --class yes")
    assert forgot.keys() >= {"method", "forgotten_rows", "seconds", "forget_accuracy", "retain_accuracy"}
    audited = result("audit run2 --retrains 2 --shadows 0")
    assert audited.keys() >= {"verdict", "speedup"}
    for model in ("original", "unlearned", "retrained"):
        assert audited[model].keys() >= {
            "test_accuracy",
            "forget_accuracy",
            "retain_accuracy",
            "mia_accuracy",
        }
    assert result("predict run2 data.csv --out predicted.csv")["rows"] == len(pd.read_csv("predicted.csv"))
    assert result("export run2 --out model.keras")["classes"] == ["no", "yes"]
    result("report run2 --out report.html")
    assert "site1" in Path("report.html").read_text()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train data.csv --out run --ronds 3", "Did you mean '--rounds'"),
        ("train data.csv --out run --rounds -1", "--rounds must be 0 or more"),
        ("train data.csv --out run --rounds many", "--rounds"),
        ("train data.csv", "--out"),
        ("train --out run", "Name the data"),
        ("train data.csv --out data.csv", "already exists"),
        ("train data.csv --out data.csv/run", "not a folder"),
        ("train data.csv --out run --label lable", "Did you mean 'label'"),
        ("train data.csv --out run --model mpl", "Unknown model 'mpl'"),
        ("train data.csv --out run --model lenet5", "lenet5 needs images"),
        ("train data.csv --out run --model no_such:model", "Cannot import"),
        ("train data.csv --out run --model none.keras", "Cannot load"),
        ("train data.csv --out run --client-optimizer adamm", "Unknown client optimiser"),
        ("forget nowhere --out run2 --client 1", "nowhere is not a run"),
    ],
)
def test_bad_input_exits_2_with_its_cause_and_writes_nothing(here, capsys, command, message):
    assert main(command.split()) == 2
    printed = capsys.readouterr()
    assert message in printed.err and not printed.out
    assert os.listdir() == ["data.csv"]


@pytest.mark.parametrize("threads", ["many", "0"])
def test_a_bad_number_of_threads_is_named(here, capsys, monkeypatch, threads):
    monkeypatch.setenv("TFFU_THREADS", threads)
    assert main(["inspect", "data.csv"]) == 2
    assert "TFFU_THREADS" in capsys.readouterr().err


def test_help_loads_no_heavy_library():
    script = (
        "import contextlib, sys; from tffu.cli import main\n"
        f"for name in {list(COMMANDS)}:\n"
        "    with contextlib.suppress(SystemExit): main([name, '--help'])\n"
        "assert not {'numpy', 'pandas', 'tensorflow'} & sys.modules.keys()"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.count("usage: tffu") == len(COMMANDS)


def open_sockets(process):
    held = {os.path.realpath(link).rpartition("/")[2] for link in Path(f"/proc/{process.pid}/fd").glob("*")}
    tables = (table.read_text() for kind in ("tcp*", "udp*") for table in Path("/proc/net").glob(kind))
    return [
        line for text in tables for line in text.splitlines()[1:] if f"socket:[{line.split()[9]}]" in held
    ]


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(here, capsys):
    command = (
        "train data.csv --out run --model mlp --server-optimizer adam --clients-per-round 3 --rounds 400"
    )
    script = (
        "import sys, time, tffu.runs.checkpoints as c, tffu.cli; c.SECONDS_BETWEEN_SAVES = 0\n"
        "offer = c.Checkpoint.offer; c.Checkpoint.offer = lambda *a: (time.sleep(0.1), offer(*a))\n"
        "tffu.cli.main(sys.argv[1:])"
    )
    process = subprocess.Popen(
        [sys.executable, "-c", script, *command.split()], stdin=subprocess.DEVNULL, start_new_session=True
    )
    try:
        while not Path("run.unfinished/checkpoint.npz").exists():
            assert process.poll() is None
            time.sleep(0.05)
        assert not open_sockets(process)
    finally:
        process.send_signal(signal.SIGKILL)
        process.wait()
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)  # nothing that it started is left

    assert main(command.split()) == 2 and "--resume" in capsys.readouterr().err
    assert main([*command.split(), "--resume", "--seed", "1"]) == 2
    assert "other settings" in capsys.readouterr().err
    assert main([*command.split(), "--resume"]) == 0
    assert "| 0/400" not in capsys.readouterr().err, "it went on from the checkpoint"
    assert main(command.replace("--out run", "--out unbroken").split()) == 0
    assert gap(*(tffu.open_run(name).model.weights for name in ("run", "unbroken"))) == 0
    assert sorted(os.listdir()) == ["data.csv", "run", "unbroken"]

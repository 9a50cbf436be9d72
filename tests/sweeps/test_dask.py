"""A real scheduler and two workers on loopback. They cannot see the caller's working directory."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

from tffu.sweeps import sweep
from tffu.sweeps.store import Store

distributed = pytest.importorskip("distributed")
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
OWN_MODEL = """
import tensorflow as tf

def build(shape, classes):
    return tf.keras.Sequential([tf.keras.layers.Dense(classes, input_shape=shape)])
"""


@pytest.fixture
def cluster(tmp_path_factory):
    home = tmp_path_factory.mktemp("cluster")
    card = home / "scheduler.json"
    with contextlib.ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
            env = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(home)}
            process = stack.enter_context(subprocess.Popen(command, cwd=home, env=env))
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "--port", "0", "--scheduler-file", card)
        while not (card.exists() and card.read_text().rstrip().endswith("}")):
            assert scheduler.poll() is None
            time.sleep(0.1)
        address = json.loads(card.read_text())["address"]
        workers = [start("worker", address, "--no-nanny", "--nthreads", "1") for _ in range(2)]
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        for process in (scheduler, *workers):
            assert {each.laddr.ip for each in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
        yield address, workers


def test_dask_gives_the_local_results_also_when_a_worker_is_killed(table, cluster, monkeypatch):
    address, workers = cluster
    Path("dask_study.py").write_text(OWN_MODEL)
    Path("rows.txt").write_text("\n".join(map(str, range(2, 40))))
    train = {"data": "table.csv", "model": "dask_study:build", "rounds": 2, "engine": "direct"}
    grid = {"train": {**train, "seed": range(6)}, "forget": {"rows": "rows.txt", "method": "retrain"}}

    def figures(**where):
        results = sweep(grid, **where)
        assert results["error"].isna().all()
        return results.drop(columns=results.filter(like="seconds").columns)

    local = figures(workers=1)
    assert local["trained_test_loss"].nunique() == 6
    pd.testing.assert_frame_equal(figures(scheduler=address), local, check_exact=True)

    keep = Store.keep
    monkeypatch.setattr(Store, "keep", lambda *given: (workers[0].kill(), keep(*given)))
    pd.testing.assert_frame_equal(figures(scheduler=address, out="out"), local, check_exact=True)
    assert workers[0].wait() < 0
    assert len(list(Path("out/cells").iterdir())) == 6

import errno
import json
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import gap, table

import tffu
from tffu.outputs import staged
from tffu.runs import folder
from tffu.runs.checkpoints import claimed


def contents(path):
    return {file.relative_to(path): file.read_bytes() for file in path.rglob("*") if file.is_file()}


@settings(max_examples=6, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**63 - 1),
    server=st.sampled_from(["average", "yogi"]),
    label=st.sampled_from(["=1+1", "naïve <b>", "007x"]),
    history=st.booleans(),
)
def test_save_then_open_gives_the_same_run(tmp_path_factory, seed, server, label, history):
    frame, path = table().replace("yes", label), tmp_path_factory.mktemp("runs") / "run"
    options = {"seed": seed, "server_optimizer": server, "keep_history": history, "engine": "direct"}
    run = tffu.train(frame, path, model="logistic", rounds=2, **options)
    opened = tffu.open_run(path, data=frame)
    assert (opened.settings, opened.summary(), opened.model.encoder) == (
        run.settings,
        run.summary(),
        run.model.encoder,
    )
    assert gap(opened.model.weights, run.model.weights) == 0
    assert (opened.federation.role == run.federation.role).all()
    np.testing.assert_equal(opened.attachments, run.attachments)
    pd.testing.assert_frame_equal(opened.history, run.history, check_dtype=False)


def test_every_truncated_or_missing_file_is_refused_by_name(saved, tmp_path):
    for name, content in contents(saved.path).items():
        copy = shutil.copytree(saved.path, tmp_path / f"copy-{name}")
        (copy / name).write_bytes(content[: len(content) // 2])
        with pytest.raises(tffu.InputError, match=f"damaged: {name}"):
            tffu.open_run(copy)
        (copy / name).unlink()
        with pytest.raises(tffu.InputError, match=str(name)):
            tffu.open_run(copy)


def test_a_newer_format_is_refused(saved):
    (saved.path / "manifest.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(tffu.InputError, match=r"format 2.*Upgrade tffu"):
        tffu.open_run(saved.path)


def test_a_manifest_cannot_name_code_to_import(saved, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("open('ran', 'w')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    manifest, files = folder.read(saved.path)
    manifest["settings"]["model"] = "planted:build"
    files["architecture.json"] = {"module": "planted", "class_name": "Model", "config": {}}
    folder.write(tmp_path / "other", manifest, files)
    with pytest.raises(tffu.InputError, match="executes no code"):
        tffu.export(tmp_path / "other", tmp_path / "model.keras")
    assert not (tmp_path / "ran").exists()


def test_an_existing_output_is_left_alone(saved):
    before = contents(saved.path)
    with pytest.raises(tffu.InputError, match="already exists"):
        tffu.train(table(), saved.path)
    assert contents(saved.path) == before


def test_a_full_disk_leaves_nothing(saved, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(tffu.InputError, match="No space left"):
        saved.save(tmp_path / "copy")
    assert sorted(item.name for item in tmp_path.iterdir()) == ["data.csv", "run"]


def test_of_two_writers_the_first_to_finish_wins(saved, tmp_path):
    with pytest.raises(tffu.InputError, match="already exists"), staged(tmp_path / "both") as slow:
        slow.mkdir()
        saved.save(tmp_path / "both")
    assert tffu.open_run(tmp_path / "both").id == saved.id
    with claimed(tmp_path / "busy", resume=False), pytest.raises(tffu.InputError, match="Another process"):
        tffu.train(table(), tmp_path / "busy")


WRITER = """
import pathlib, signal, sys, numpy as np
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
from tffu.runs import folder
files = {f"{n}.npz": {"w": np.ones(99999)} for n in range(4)}
for number in range(1000):
    folder.write(pathlib.Path(sys.argv[1], str(number)), {}, files)
"""


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_writer_stopped_at_random_moments_leaves_only_whole_runs(how, tmp_path):
    for attempt, delay in enumerate(np.random.default_rng(0).uniform(0, 0.05, 6)):
        place = tmp_path / str(attempt)
        command = [sys.executable, "-c", WRITER, place]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as writer:
            while not (place / "0").exists():
                assert writer.poll() is None
                time.sleep(0.005)
            time.sleep(delay)
            while writer.poll() is None:  # Python drops an interrupt that lands in a finaliser
                writer.send_signal(how)
                time.sleep(0.1)
        assert writer.returncode
        for path in place.iterdir():
            if path.name.startswith("."):
                with pytest.raises(tffu.InputError, match="not a run"):
                    folder.read(path)
            else:
                assert len(folder.read(path)[1]) == 4


def test_a_moved_run_opens_and_moved_data_is_asked_for(saved, tmp_path):
    run = shutil.move(saved.path, tmp_path / "elsewhere")
    assert len(tffu.open_run(run).federation.rows()) == saved.results["train_rows"]
    moved = shutil.move(tmp_path / "data.csv", tmp_path / "moved.csv")
    with pytest.raises(tffu.InputError, match="--data"):
        tffu.open_run(run).restored()
    assert len(tffu.open_run(run, data=moved).federation.rows()) == saved.results["train_rows"]


def test_an_unrelated_folder_in_the_way_is_left_alone(tmp_path):
    (tmp_path / "run.unfinished").mkdir()
    (tmp_path / "run.unfinished" / "notes.txt").write_text("mine")
    with pytest.raises(tffu.InputError, match="in the way"):
        tffu.train(table(), tmp_path / "run", rounds=1)
    assert (tmp_path / "run.unfinished" / "notes.txt").read_text() == "mine"

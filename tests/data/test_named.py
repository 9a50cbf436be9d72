"""The named data sets and their downloads."""

import functools
import hashlib
import http.server
import os
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tffu.data import Role, downloads, federate, load, named, write_simulated
from tffu.errors import InputError
from tffu.workflows.inspecting import inspect


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The address of a loopback server over tmp_path/site."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "site").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_a_download_is_checked_and_leaves_nothing_when_it_fails(site, tmp_path):
    (tmp_path / "site/a").write_bytes(b"rows")
    home = tmp_path / "home"
    for name, checksum in (("a.gz", "0" * 64), ("a.zip", None)):
        with pytest.raises(InputError, match="not the published file"):
            downloads.fetch(site + "a", home / name, checksum)
    assert not list(home.iterdir())
    assert (
        downloads.fetch(site + "a", home / "a.gz", hashlib.sha256(b"rows").hexdigest()).read_bytes()
        == b"rows"
    )


def test_part_of_harth_never_passes_for_it_and_the_error_says_what_to_put_where(site, tmp_path, monkeypatch):
    monkeypatch.setenv("TFFU_DATA", str(tmp_path))
    monkeypatch.setattr(named, "UCI", site)
    folder = write_simulated(tmp_path / "har70plus", "har70plus", rows=700)
    simulated = sorted(folder.iterdir())
    for path, person in zip(simulated[:-1], named.PEOPLE["har70plus"]):
        path.rename(folder / f"{person}.csv")
    with pytest.raises(InputError, match=f"780/har70.zip .* save it as {folder}/har70.zip"):
        load("har70plus")
    simulated[-1].rename(folder / "518.csv")
    dataset = load("har70plus")
    assert len(dataset.clients) == 18 and "stairs-up" in dataset.classes


def test_watch():
    found = inspect("watch").summary()
    assert (found["clients"], len(found["classes"]), found["shape"], found["rate"]) == (10, 7, [100, 6], 50)
    federation = federate(load("watch"))
    for role in (Role.TRAIN, Role.TEST):
        rows = federation.rows(role)
        assert len(set(zip(federation.client[rows], federation.y[rows]))) == 70
    np.testing.assert_allclose(federation.x[federation.rows()].std(axis=(0, 1), dtype=float), 1, atol=1e-3)


@pytest.fixture
def home():
    return Path(os.environ["TFFU_DATA"])


@pytest.mark.full_data
def test_the_three_forms_of_adult_give_the_same_rows(home):
    def rows(dataset):
        train = dataset.take(~dataset.rows["is_test"].to_numpy())
        return sorted(map(tuple, train.features.assign(y=train.rows["label"]).to_numpy().astype(str)))

    by_name, raw = load("adult"), load(home / "adult/adult.data", test=home / "adult/adult.test")
    assert rows(by_name) == rows(raw)
    if (home / "adult/adult.csv").exists():
        assert rows(by_name) == rows(load(home / "adult/adult.csv"))
    assert inspect(raw).summary()["classes"] == {"<=50K": 37_155, ">50K": 7_841 + 3_846}
    assert federate(by_name).x.shape == (48_842, 108)


@pytest.mark.full_data
def test_hapt_has_the_published_samples():
    dataset = load("hapt")
    segments = pd.concat(stream.segments for stream in dataset.streams)
    samples = (segments["stop"] - segments["first"]).groupby(segments["label"]).sum()
    assert (samples["walking"], samples["laying"], len(dataset.clients)) == (122_091, 136_865, 30)
    assert len(federate(dataset).rows()) > 9_000


@pytest.mark.full_data
def test_mnist():
    federation = federate(load("mnist"))
    assert federation.x.shape == (70_000, 28, 28, 1)
    assert federation.y[federation.rows(Role.TEST)][:5].tolist() == [7, 2, 1, 0, 4]


def test_harths_quirks(tmp_path):
    folder = write_simulated(tmp_path, people=3, rows=1_200)
    first, second, third = (pd.read_csv(path, parse_dates=["timestamp"]) for path in sorted(folder.iterdir()))
    for path in list(folder.iterdir()):
        path.unlink()
    hasty = pd.date_range("2019-01-12", periods=len(first), freq="10ms")
    first.assign(timestamp=hasty).to_csv(folder / "S006.csv", index=False)
    second.assign(index=np.arange(1_200.0)).to_csv(folder / "S021.csv", index=False)
    third.to_csv(folder / "S023.csv")
    dataset = load(folder)
    assert dataset.columns == named.HARTH_CHANNELS and dataset.rate == 50
    assert dataset.rows["client"].value_counts().to_dict() == {"S006": 12, "S021": 12, "S023": 12}

import base64
import html.parser
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util import tensor_util

import tffu
from tffu.cli import main
from tffu.report import plots
from tffu.sweeps import sweep

ODD = ["<script>alert(1)</script>", r"$\frac{$ & $", "-a'; touch ran; '$(touch ran)", "_李"]
QUICK = {"model": "logistic", "rounds": 3, "engine": "direct"}


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.commands, self.pieces = [], [], [], []
        self.feed(text)
        self.text = " ".join("".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "pre":
            self.opened = len(self.pieces)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.pieces.append(data)

    def handle_endtag(self, tag):
        if tag == "pre":
            self.commands.append("".join(self.pieces[self.opened :]))

    def drawn(self):
        pictures = [base64.b64decode(link.partition(",")[2]) for link in self.links if link[0] != "#"]
        return [text for picture in pictures for text in ElementTree.fromstring(picture).itertext()]


def page_of(runs):
    return Page(tffu.report.html(runs))


def simulated(rows, clients):
    x = np.random.default_rng(0).normal(size=(rows, 4))
    label = np.where(x[:, 0] + x[:, 1] > 0, "yes", "no")
    return pd.DataFrame(x, columns=[*"abcd"]).assign(client=np.resize(clients, rows), label=label)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("report")
    simulated(600, ODD).to_csv(home / "my data.csv", index=False)
    tffu.train(home / "my data.csv", home / "first", class_weights={"yes": 2}, seed=4, ignore="d", **QUICK)
    tffu.forget(home / "first", home / "second", client=ODD[2], method="retrain")
    tffu.audit(home / "second", retrains=2, shadows=0)
    return home


def assert_repeats(run, folder, monkeypatch):
    """A real shell splits the page's commands, and running them must give the run's weights."""
    monkeypatch.chdir(folder)
    for command in page_of(run).commands:
        script = f"tffu() {{ printf '%s\\0' \"$@\"; }}\n{command}"
        words = subprocess.check_output(["sh", "-c", script], text=True).split("\0")[:-1]
        assert main(words) == 0
    assert not Path("ran").exists()
    again = tffu.open_run(max(Path().glob("run?")))
    for ours, theirs in zip(again.model.weights, tffu.open_run(run).model.weights, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_the_page_gives_the_audit_and_keeps_text_as_text(home, tmp_path):
    assert main(["report", str(home / "second"), "--out", str(tmp_path / "page.html")]) == 0
    page = Page((tmp_path / "page.html").read_text("utf-8"))
    audit = tffu.audit(home / "second", retrains=2, shadows=0).summary()
    assert " ".join(audit["reason"].split()) in page.text
    assert f"{audit['retrained']['forget_accuracy']:.1%}" in page.drawn()
    assert "Earlier runs still carry the data: first" in page.text
    assert all(name in page.text for name in ODD)
    assert {ODD[1], ODD[3]} <= {*page.drawn()}
    assert not {"script", "link", "iframe"} & {*page.tags}
    assert [link[:19] for link in page.links] == ["data:image/svg+xml;"] * 4


def test_the_commands_repeat_the_run(home, tmp_path, monkeypatch):
    further = tffu.train(out=tmp_path / "third", from_=home / "second", rounds=2, learning_rate=0.02)
    assert_repeats(further, tmp_path, monkeypatch)


def test_a_run_whose_original_and_data_are_gone(home, tmp_path, monkeypatch):
    shutil.copytree(home / "second", tmp_path / "alone")
    assert_repeats(tmp_path / "alone", tmp_path, monkeypatch)
    tffu.train(simulated(100, ["x", "y"]), tmp_path / "loose", **QUICK)
    text = page_of([tmp_path / "alone", tmp_path / "loose"]).text
    assert "no longer at hand" in text
    assert "could not be measured" in text


def test_an_unaudited_run_claims_no_verdict(home):
    run = tffu.forget(home / "first", client=ODD[0], method="none")
    text = page_of({ODD[0]: run, "plain": home / "first"}).text
    assert "Not audited" in text
    assert "Verdict" not in text


def test_an_exact_run(home, tmp_path, monkeypatch):
    run = tffu.forget(tffu.train(home / "my data.csv", model="exact", engine="direct"), client=ODD[1])
    tffu.audit(run, shadows=0)
    assert "Verdict: forgotten" in page_of(run).text
    assert_repeats(run, tmp_path, monkeypatch)


def test_a_vertical_run(home, tmp_path, monkeypatch):
    run = tffu.train(home / "my data.csv", parties="a,c/rest", **QUICK)
    assert "0a, c 1b, d" in page_of(run).text
    assert_repeats(run, tmp_path, monkeypatch)


def test_a_private_run_marks_what_is_outside_the_guarantee(tmp_path):
    schema = {"classes": ["no", "yes"], "columns": {name: {"bounds": [-4, 4]} for name in "abcd"}}
    options = {"privacy": "uniform", "epsilon": 2, "schema": schema, **QUICK}
    run = tffu.train(simulated(600, ["x", "y"]), tmp_path / "run", **options)
    accuracy = f"{run.results['test_accuracy']:.1%}"
    file = tffu.report.write(run, tmp_path / "page.html")
    text = Page(file.read_text("utf-8")).text
    assert file.stat().st_mode & 0o077 == 0
    assert all(part in text for part in (accuracy, "ε = 2,", "7.389 times", "Each client owner only"))

    shutil.rmtree(tmp_path / "run" / "owner-only")
    public = page_of(tmp_path / "run")
    assert "ε = 2," in public.text
    assert accuracy not in public.text
    assert not public.links


def test_noise_without_a_guarantee_is_not_called_private(home, tmp_path, monkeypatch):
    run = tffu.train(home / "my data.csv", privacy="paper-laplace", epsilon=3, noise_seed=1, **QUICK)
    text = page_of(run).text
    assert "No privacy guarantee" in text
    assert "ε = 3" not in text
    assert_repeats(run, tmp_path, monkeypatch)


def test_ten_thousand_clients_make_a_small_page():
    run = tffu.train(simulated(60_000, np.arange(10_000)), **{**QUICK, "rounds": 1, "clients_per_round": 9})
    text = tffu.report.html(tffu.forget(run, client="9876", method="none"))
    assert len(text) < 200_000
    assert "100 of the 10,000 clients" in text
    assert '<tr class="chosen"><th>9876<' in text


def test_nothing_is_overwritten_or_half_written(home, tmp_path):
    (tmp_path / "mine.html").write_text("mine")
    for run, name in ((home / "first", "mine.html"), (home / "first", "page.csv"), (home, "page.html")):
        assert main(["report", str(run), "--out", str(tmp_path / name)]) == 2
    assert os.listdir(tmp_path) == ["mine.html"]
    assert (tmp_path / "mine.html").read_text() == "mine"


def test_plots_draw_the_figures_and_leave_global_state_alone(home):
    style, pyplot = matplotlib.rcParams["svg.fonttype"], "matplotlib.pyplot" in sys.modules
    run = tffu.open_run(home / "first")
    figure = plots.learning_curves({ODD[1]: run, "_hidden": run}, "loss")
    assert figure.axes[0].lines[0].get_ydata().tolist() == run.history["test_loss"].tolist()
    assert figure._repr_png_().startswith(b"\x89PNG")

    grid = {"k": [3, 1], "kind": ODD[:2], "seed": [1, 2, 3]}
    results = sweep({"cell": lambda k, kind, seed: {"y": k * seed}, "settings": grid}, workers=1)
    (ax,) = plots.means(results, "k", "y").axes
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[1, 2], [3, 6]]] * 2
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ODD[:2]
    assert plots.means(results, "kind", "y")._repr_png_()
    assert (matplotlib.rcParams["svg.fonttype"], "matplotlib.pyplot" in sys.modules) == (style, pyplot)


def test_tensorboard_reads_the_rounds_back(home, tmp_path):
    options = ["--model", "logistic", "--rounds", "3", "--engine", "direct", "--tensorboard", str(tmp_path)]
    assert main(["train", str(home / "my data.csv"), "--out", str(tmp_path / "runs" / "live"), *options]) == 0
    run = tffu.open_run(tmp_path / "runs" / "live")
    tffu.report.to_tensorboard(run, tmp_path / "later")
    for name in ("live", "later"):
        events = EventAccumulator(str(tmp_path / name)).Reload().Tensors("test/loss")
        logged = [tensor_util.make_ndarray(each.tensor_proto) for each in events]
        assert [each.step for each in events] == [1, 2, 3]
        np.testing.assert_allclose(np.ravel(logged), run.history["test_loss"], rtol=1e-6)

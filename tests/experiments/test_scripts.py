import importlib
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

FOLDER = Path(__file__).parents[2] / "experiments"
SCRIPTS = sorted(path.stem for path in FOLDER.glob("*.py") if "__main__" in path.read_text())


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_quick_run_writes_what_the_full_one_did(name, root, cache, tmp_path, monkeypatch, capsys):
    flags = ["--quick", "--workers", "1", "--cache", str(cache), "--out", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", [name, *flags])
    runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")

    written = {path.name for path in tmp_path.iterdir()}
    assert written == {path.name for path in (FOLDER / "results").glob(f"{name}*")}
    quick, full = (pd.read_csv(folder / f"{name}.csv") for folder in (tmp_path, FOLDER / "results"))
    assert set(quick["metric"]) == set(full["metric"])
    measured = quick[quick["n"] > 1]
    assert measured["mean"].between(measured["low"], measured["high"]).all()
    assert set(quick.dropna(subset="mean")["metric"]) == set(quick["metric"])
    assert "| - | - |" in capsys.readouterr().out


@pytest.mark.parametrize("name", sorted({*SCRIPTS} - {"unlearning_methods"}))
def test_the_docs_quote_the_committed_results(name, root):
    page = (root / "docs" / "papers.md").read_text("utf-8")
    for table in importlib.import_module(name).tables(pd.read_csv(FOLDER / "results" / f"{name}.csv")):
        assert table in page


def test_a_table_by_hand(root):
    from harness import table
    from unlearning_trials import beside_published

    results = pd.DataFrame({"dataset": "MNIST iid", "model": "target", "forgotten_accuracy": [0.8, 0.9, 1.0]})
    found = beside_published(results, ["forgotten_accuracy"], "unlearning_table1")
    lines = table(found[found["metric"] == "forgotten_accuracy"], ["dataset", "model"], ["metric"]).split(
        "\n"
    )
    # Student's t for two degrees of freedom is 4.303, and 4.303 × 10 / √3 = 24.8.
    assert lines[2] == "| MNIST iid | target | 90.0 ± 24.8 (99.0) |"
    assert "| HARTH | retrain | unmeasured (45.0) |" in lines


def test_a_lead_is_positive_where_the_adaptive_mechanism_is_better(root):
    from privacy_rq3 import leads

    rounds = pd.DataFrame(
        {
            "mechanism": ["adaptive", "adaptive", "laplace", "laplace"],
            "test_accuracy": [0.8, 0.9, 0.7, 0.8],
            "test_loss": [0.4, 0.2, 0.6, 0.4],
        }
    ).assign(units="raw", epsilon=1.0, seed=0)
    [lead] = leads(rounds).to_dict("records")
    assert lead["rival"] == "laplace"
    assert np.allclose([lead["lead_in_accuracy"], lead["lead_in_loss"]], [0.1, 0.2])


def test_importances_disagree_by_their_total_variation(root):
    from privacy_rq4 import disagreement

    index = pd.MultiIndex.from_product([[1, 5], ["0", "1"], ["a", "b"]], names=["round", "client", "column"])
    found = pd.DataFrame({"importance": [1, 0, 0, 1, 1, 0, 0.2, 0.8]}, index).reset_index()
    [gaps] = disagreement(found.assign(split="iid", mechanism="any", seed=0)).to_dict("records")
    assert np.allclose([gaps["between_clients"], gaps["between_rounds"]], [0.5, 0.1])


def test_only_the_whole_of_har70plus_passes_for_it(root, tmp_path, monkeypatch):
    from unlearning_trials import is_whole

    monkeypatch.setenv("TFFU_DATA", str(tmp_path))
    (tmp_path / "har70plus").mkdir()
    for person in range(501, 519):
        assert not is_whole("har70plus")
        (tmp_path / "har70plus" / f"{person}.csv").touch()
    assert is_whole("har70plus")

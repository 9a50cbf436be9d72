"""Runs saved in every released format keep opening, whole. The fixtures' data is simulated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tffu
from tffu.runs.audits import audit_of

FORMAT_1 = Path(__file__).parent / "fixtures" / "format-1"
EXPECTED = json.loads((FORMAT_1 / "probabilities.json").read_text())


@pytest.fixture
def opened(tmp_path):
    copy = shutil.copytree(FORMAT_1, tmp_path / "runs")
    return lambda name: tffu.open_run(copy / name, data=pd.read_csv(copy / "data.csv"))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_format_1_run_predicts_as_it_did_and_finds_its_rows(name, opened):
    run = opened(name)
    encoded = run.model.encoder.transform(run.data[:3])
    np.testing.assert_allclose(run.model.probabilities(encoded)[:, 1], EXPECTED[name], atol=1e-5)
    assert len(run.federation.role) == 120


def test_format_1_keeps_deletions_audits_histories_and_ledgers(opened):
    forgot = opened("forgot")
    assert not len(forgot.federation.rows(client="site1")) and "site1" in forgot.deletions[0]["text"]
    assert audit_of(forgot)["retrains"] == 2
    assert not len(tffu.train(from_=forgot, rounds=1).federation.rows(client="site1"))
    assert tffu.forget(opened("trained"), client="site2", method="federaser").results["forgotten_rows"] > 0
    assert opened("private").privacy["epsilon"] == pytest.approx(10, rel=0.01)

"""Predictions on files that differ from the training data in everything but meaning."""

import numpy as np
import pandas as pd
import pytest

import tffu
from tffu.data import write_simulated

QUICK = {"model": "logistic", "rounds": 8, "engine": "direct", "clients": 2}


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    pay = rng.normal(size=400).round(3)
    columns = {
        "Case ID": [f"{n:04}" for n in range(400)],
        "net pay": pay,
        "job": rng.choice(["1", "2", "x"], 400),
    }
    return pd.DataFrame(columns).assign(label=np.where(pay > 0, "=High", "low"))


@pytest.fixture(scope="module")
def run(frame):
    return tffu.train(frame, **QUICK)


def test_ids_and_label_names_are_kept_whatever_the_columns_order(run, frame, tmp_path):
    expected = tffu.predict(run, frame)
    assert (expected["prediction"] == frame["label"]).mean() > 0.9
    some = frame[frame["job"] != "x"]
    some[["job", "net pay", "Case ID"]].rename(columns={"net pay": "NET_PAY"}).to_csv(
        tmp_path / "new.csv", sep=";", decimal=",", index=False
    )
    found = tffu.predict(run, tmp_path / "new.csv", tmp_path / "out.csv")
    assert found["Case ID"].tolist() == some["Case ID"].tolist()
    np.testing.assert_allclose(found["p_low"], expected["p_low"][some.index], atol=1e-6)
    assert set(pd.read_csv(tmp_path / "out.csv")["prediction"]) == {"'=High", "low"}


def test_rows_without_ids_go_by_number_and_unseen_categories_are_named(run, capsys):
    found = tffu.predict(
        run, pd.DataFrame({"net pay": [2.0, -2.0], "job": ["new", None]}, index=[7, 9]), progress=True
    )
    assert found[["row", "prediction"]].to_numpy().tolist() == [[7, "=High"], [9, "low"]]
    assert "such as 'new'" in capsys.readouterr().err


def test_a_missing_column_is_named(run, frame):
    with pytest.raises(tffu.InputError, match="'net pay'"):
        tffu.predict(run, frame.drop(columns="net pay"))


def test_files_per_party(frame, tmp_path):
    parts = {"bank": frame[["Case ID", "net pay", "label"]], "shop": frame[["job", "Case ID"]][::-1]}
    run = tffu.train(tffu.join_parties(parts, id="Case ID", label="label"), **QUICK)
    for party, part in parts.items():
        part.drop(columns="label", errors="ignore").to_csv(tmp_path / f"{party}.csv", index=False)
    found = tffu.predict(run, [tmp_path / "shop.csv", tmp_path / "bank.csv"])
    assert found["Case ID"].is_unique
    assert found.set_index("Case ID")["prediction"].eq(frame.set_index("Case ID")["label"]).mean() > 0.9


def test_an_unlabelled_recording_at_another_rate(tmp_path):
    folder = write_simulated(tmp_path / "people", "har70plus", people=2, rows=4_200)
    run = tffu.train(folder, **QUICK)
    person = pd.read_csv(folder / "sim001.csv")[:600]
    found = tffu.predict(run, person.drop(columns="label").iloc[::2, ::-1])
    assert len(found) == 10 and found["first_row"].tolist()[:2] == [0, 50]
    assert set(found["prediction"]) == {str(person["label"][0])}

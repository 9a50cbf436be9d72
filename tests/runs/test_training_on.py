import numpy as np
import pandas as pd
import pytest
from support import gap, table

import tffu
from tffu.data import Role

QUICK = {"model": "logistic", "rounds": 1, "engine": "direct"}


def test_training_on_equals_an_unbroken_run(saved, tmp_path):
    further = tffu.train(from_=saved.path, rounds=2)
    unbroken = tffu.train(tmp_path / "data.csv", model="logistic", rounds=5)
    assert gap(further.model.weights, unbroken.model.weights) == 0
    assert further.history["round"].tolist() == [1, 2, 3, 4, 5] and further.settings.rounds == 5


def test_training_on_takes_new_clients_and_never_the_forgotten(saved, tmp_path):
    tffu.forget(saved.path, tmp_path / "forgot", client="site3")
    pd.concat([table(), table(100, seed=1).assign(client="new")]).to_csv(tmp_path / "data.csv", index=False)
    further = tffu.train(tmp_path / "data.csv", tmp_path / "further", from_=tmp_path / "forgot", rounds=1)
    federation = tffu.open_run(tmp_path / "further").federation
    assert len(federation.rows(client="new")) == 72 and len(further.deletions) == 1
    assert not any(len(federation.rows(role, "site3")) for role in (Role.TRAIN, Role.RESERVED, Role.TEST))


def test_training_on_under_adam_starts_gently():
    run = tffu.train(table(), model="logistic", rounds=3, server_optimizer="adam")
    moved = gap(tffu.train(from_=run, rounds=1).model.weights, run.model.weights)
    assert moved == pytest.approx(0.02 / 50, rel=0.05)


def added(run, data):
    """The rows that training on takes in."""
    rows = tffu.train(data, from_=run, rounds=0).federation.dataset.rows
    return rows[len(run.federation.role) :]


@pytest.mark.parametrize(
    ("request_", "barred"),
    [
        ({"client": "site3"}, "client == 'site3'"),
        ({"client": "site3", "class_": "yes"}, "client == 'site3' and label == 'yes'"),
        ({"requests": [{"client": "site1"}, {"client": "site2"}]}, "client in ('site1', 'site2')"),
        ({"client": "site3", "fraction": 0.5}, "client == 'nobody'"),
    ],
)
def test_a_request_covers_matching_rows_that_come_later(request_, barred, tmp_path):
    tffu.forget(tffu.train(table(), **QUICK), tmp_path / "run", method="retrain", **request_)
    later = table(200, seed=1)
    new = added(tffu.open_run(tmp_path / "run", data=table()), later)
    assert len(new) == len(later) - len(later.query(barred)) and new.query(barred).empty


def test_a_row_forgotten_by_its_id_stays_out_when_its_values_change():
    frame = table().assign(person=[f"p{at}" for at in range(600)])
    run = tffu.train(frame, id="person", **QUICK)
    name = run.federation.dataset.rows["name"][run.federation.rows()[0]]
    later = frame[frame["person"] == name].assign(a=9.0)
    later = pd.concat([later, later.assign(person="new")])
    assert added(tffu.forget(run, rows=[name], method="retrain"), later)["name"].tolist() == ["new"]


def test_erased_rows_stay_out_after_a_column_is_forgotten(tmp_path):
    frame = table()
    run = tffu.train(frame, parties=2, rounds=1, engine="direct")
    tffu.forget(run, tmp_path / "rows", client="site3", fraction=0.2)
    erased = frame[tffu.open_run(tmp_path / "rows", data=frame).federation.role != Role.FORGOTTEN]
    narrower = tffu.forget(tffu.open_run(tmp_path / "rows", data=erased), feature="c", method="retrain")
    assert len(erased) < len(frame) and added(narrower, frame).empty


def test_new_rows_that_equal_old_ones_by_chance_are_added():
    def coarse(seed):
        cells = np.random.default_rng(seed).choice(list("xyz"), (300, 3))
        return pd.DataFrame(cells, columns=["a", "b", "label"])

    run = tffu.train(coarse(0), **QUICK)
    assert len(added(run, coarse(1))) == 300
    assert len(added(run, pd.concat([coarse(0), coarse(1)]))) == 300

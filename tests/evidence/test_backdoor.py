import numpy as np
import pandas as pd
import pytest
from support import table, waves

import tffu
from tffu.data import backdoor, federate

QUICK = {"label": "label", "client": "client", "engine": "direct", "model": "logistic", "rounds": 2}


def by_id(run):
    federation = run.federation
    return pd.DataFrame(np.column_stack([federation.x, federation.y]), federation.dataset.rows["id"])


@pytest.mark.parametrize(
    "data",
    [waves(), (np.random.default_rng(0).integers(200, size=(240, 8, 8, 1), dtype=np.uint8), waves()[1])],
    ids=["recordings", "images"],
)
def test_only_the_chosen_rows_change(data):
    clean = federate(tffu.load(data), tffu.data.Splitting(clients=3))
    before = clean.dataset.features.copy()
    design = backdoor.design(clean, 1)
    planted = backdoor.planted(clean, design)
    rows = backdoor.backdoored_rows(planted, design)
    assert np.flatnonzero((planted.x != clean.x).reshape(240, -1).any(axis=1)).tolist() == rows.tolist()
    assert np.flatnonzero(planted.y != clean.y).tolist() == rows.tolist()
    assert 10 < len(rows) < len(clean.rows(client=1)) and set(rows) < set(clean.rows(client=1))
    assert np.array_equal(clean.dataset.features, before)
    assert np.array_equal(backdoor.planted(planted, design).x, planted.x)
    assert np.array_equal(planted.roster().fingerprints, clean.roster().fingerprints)


def test_it_is_planted_alike_after_reopening_erasing_and_extending(tmp_path):
    frame, file = table(), tmp_path / "rows.csv"
    frame[:500].to_csv(file, index=False)
    run = tffu.train(file, tmp_path / "run", backdoor="site3", **QUICK)
    planted = by_id(run)
    assert by_id(tffu.open_run(tmp_path / "run")).equals(planted)

    tffu.forget(run, tmp_path / "some", client="site3", fraction=0.3, method="none")
    tffu.forget(tmp_path / "some", tmp_path / "left", client="site1", method="none")
    frame[frame["client"] != "site1"].to_csv(file, index=False)
    reopened = by_id(tffu.open_run(tmp_path / "left"))
    assert len(reopened) < len(planted) and reopened.equals(planted.loc[reopened.index])

    further = by_id(tffu.train(file, tmp_path / "further", from_=tmp_path / "left", rounds=1))
    assert len(further) > len(reopened) and further.loc[reopened.index].equals(reopened)
    assert by_id(tffu.open_run(tmp_path / "further")).loc[further.index].equals(further)


def test_a_table_of_text_takes_a_trigger():
    clean = federate(tffu.load(table()[["colour", "label", "client"]], label="label", client="client"))
    design = backdoor.design(clean, "site3")
    probed = backdoor.probe(backdoor.planted(clean, design), design).dataset
    assert set(probed.features["colour"]) == {design["trigger"]["colour"]}
    assert len(probed) == np.sum(
        clean.y[clean.rows(tffu.data.Role.TEST)] != clean.class_index(design["target"])
    )


def test_refusals():
    with pytest.raises(tffu.InputError, match="Unknown client 'site9'"):
        tffu.train(table(), backdoor="site9", **QUICK)
    with pytest.raises(tffu.InputError, match="no backdoor"):
        tffu.forget(tffu.train(table(), **QUICK), backdoored=True)

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tffu
from tffu.models.split import parts_of


def test_dropping_columns_equals_silencing_them(run):
    """Before any repair, the narrower model computes what the old one does with those inputs at zero."""
    cut = tffu.forget(run, feature=["a", "d"], repair_rounds=0)
    silenced = run.federation.x.copy()
    for name in "ad":
        silenced[:, run.model.encoder.groups[name]] = 0
    assert cut.settings.parties == {"0": ["colour"], "1": ["b"], "2": ["c"]}
    np.testing.assert_allclose(cut.model.logits(cut.federation.x), run.model.logits(silenced), atol=1e-5)


def test_a_party_takes_its_bottom_network_along(split_run):
    cut = tffu.forget(split_run, party=1, repair_rounds=0)
    gone = parts_of(split_run.model.network)[1].indices
    kept = [weight for at, weight in enumerate(split_run.model.weights) if at not in gone]
    assert list(cut.settings.parties) == ["0", "2"]
    assert all(np.array_equal(*pair) for pair in zip(cut.model.weights, kept, strict=True))


def test_a_forgotten_party_can_erase_its_columns(run, table, tmp_path):
    result = tffu.forget(run, tmp_path / "run", party="0")
    assert result.results["method"] == "drop"
    assert not any(b"crimson" in file.read_bytes() for file in (tmp_path / "run").iterdir())

    rest = table.drop(columns=["a", "colour"])
    opened = tffu.open_run(tmp_path / "run", data=rest)
    assert (tffu.predict(opened, rest)["prediction"] == table["label"]).mean() > 0.7
    assert tffu.train(from_=opened, rounds=1).results["parties"] == {"1": ["b"], "2": ["c", "d"]}
    assert list(tffu.forget(opened, feature="b").settings.parties) == ["2"]


def test_after_retraining_the_run_does_not_depend_on_the_forgotten_column(table, options):
    other = table.assign(b=table["b"].to_numpy()[::-1])
    one, two = (tffu.forget(tffu.train(own, **options), party=1, method="retrain") for own in (table, other))
    assert all(np.array_equal(*pair) for pair in zip(one.model.weights, two.model.weights, strict=True))
    assert one.model.encoder == two.model.encoder
    for name, array in one.roster.to_arrays().items():
        np.testing.assert_array_equal(array, two.roster.to_arrays()[name], err_msg=name)


def test_a_forgotten_party_is_audited(split_run):
    found = tffu.audit(tffu.forget(split_run, party=0), retrains=2).summary()
    assert found["forgotten_columns"] == ["a", "colour"] and found["told_apart"]
    assert found["unlearned"]["distance"] < found["original"]["distance"] / 3


def test_rows_are_forgotten_by_retraining_even_if_a_category_goes(split_run, table, tmp_path):
    assert "mauve" in split_run.model.encoder.columns[2].categories
    rows = split_run.federation.rows()
    names = split_run.federation.dataset.rows["name"].to_numpy()[rows[:40]].tolist()
    result = tffu.forget(split_run, tmp_path / "run", rows=names)
    assert (result.results["method"], result.results["exact"]) == ("retrain", True)
    assert result.model.encoder.shape[0] == split_run.model.encoder.shape[0] - 1
    opened = tffu.open_run(tmp_path / "run", data=table)
    np.testing.assert_array_equal(*(own.model.on(own.federation, rows) for own in (opened, result)))

    # Against the first run, both requests show although the second gave the rows new ids.
    found = tffu.audit(tffu.forget(opened, feature="c"), original=split_run, retrains=2, shadows=0).summary()
    assert (found["forgotten_rows"], found["forgotten_columns"]) == (40, ["c"])


def test_a_model_of_ones_own_keeps_its_width(table, options):
    model = tf.keras.Sequential([layers.Input((8,)), layers.Dense(4, "tanh"), layers.Dense(1, "sigmoid")])
    run = tffu.train(table, **options | {"model": model, "vertical": "average", "rounds": 1})
    cut, silenced = tffu.forget(run, feature="a", repair_rounds=0), run.federation.x.copy()
    silenced[:, 0] = 0
    np.testing.assert_allclose(cut.model.logits(cut.federation.x), run.model.logits(silenced), atol=1e-5)
    assert not np.any(cut.model.weights[0][-1])


def test_columns_that_no_dense_layer_reads_are_retrained_away(table, options):
    def bottom(shape):
        return tf.keras.Sequential([layers.Input(shape), layers.LayerNormalization(), layers.Dense(3)])

    run = tffu.train(table, **options | {"bottoms": {"0": bottom}, "rounds": 0})
    run = dataclasses.replace(run, settings=dataclasses.replace(run.settings, rounds=1))
    assert tffu.forget(run, feature="a").results["method"] == "retrain"
    with pytest.raises(tffu.InputError, match="needs a Dense layer"):
        tffu.forget(run, feature="a", method="drop")


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"party": 7}, "Unknown party '7'"),
        ({"feature": "color"}, "Did you mean 'colour'"),
        ({"feature": ["a", "b", "c", "d", "colour"]}, "No column would be left"),
        ({"party": 0, "method": "none"}, "Use one of: drop, retrain"),
        ({"party": 0, "method": lambda task: task.model}, "still reads the columns of party 0"),
        ({"client": 0, "fraction": 0.1, "method": "kl"}, "each party keeps its own columns"),
    ],
)
def test_bad_requests_are_refused_by_name(split_run, request_, message):
    with pytest.raises(tffu.InputError, match=message):
        tffu.forget(split_run, **request_)


def test_a_horizontal_run_has_no_parties(table):
    with pytest.raises(tffu.InputError, match="need a vertical run"):
        tffu.forget(tffu.train(table, rounds=0, engine="direct"), party=0)


def test_a_party_with_its_own_file_leaves_and_deletes_it(table, tmp_path):
    keyed = table.reset_index(names="key")
    files = {party: tmp_path / f"{party}.csv" for party in ("bank", "shop")}
    keyed[["key", "a", "b", "label"]].to_csv(files["bank"], index=False)
    keyed[["key", "c", "d"]].rename(columns={"c": "a"}).iloc[5:].to_csv(files["shop"], index=False)
    run = tffu.train(list(files.values()), parties="files", id="key", rounds=1, engine="direct")
    assert run.settings.parties == {"bank": ["bank.a", "b"], "shop": ["shop.a", "d"]}
    with pytest.raises(tffu.InputError, match="bank alone holds the labels"):
        tffu.forget(run, party="bank")

    result = tffu.forget(run, tmp_path / "run", party="shop")
    files["shop"].unlink()
    opened = tffu.open_run(tmp_path / "run")
    np.testing.assert_array_equal(opened.federation.x, result.federation.x)
    assert len(tffu.predict(opened, files["bank"])) == len(table)

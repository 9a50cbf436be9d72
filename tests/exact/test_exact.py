import numpy as np
import pytest
import tensorflow as tf
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler
from support import gap, table, waves

import tffu
from tffu.engines.fitting import fit
from tffu.evidence.exactness import difference
from tffu.federated import ridge
from tffu.models import exact

EXACT = {"model": "exact", "engine": "direct"}
TABLE = {**EXACT, "label": "label", "client": "client"}


def images(rows=150):
    """The class is the row that is bright."""
    generator = np.random.default_rng(0)
    x, y = generator.integers(60, size=(rows, 12, 12, 1), dtype=np.uint8), generator.integers(3, size=rows)
    x[np.arange(rows), 2 + 3 * y] = 255
    return x, y


@pytest.fixture(scope="module")
def run():
    return tffu.train(table(), **TABLE)


def from_scratch(run):
    return fit(run.retraining(), run.federation.refit()).model


def test_the_head_is_scikit_learns_ridge_on_standardised_features(run):
    federation, rows = run.federation, run.federation.rows()
    x = tf.constant(federation.x[rows], tf.float64)
    features = np.round(exact.features(x, exact.applying(run.model.weights)).numpy() * ridge.GRID)
    standard = StandardScaler(with_std=False).fit_transform(features) / np.sqrt(features.var(axis=0) + 1)
    expected = Ridge(ridge.TABLE_PENALTY).fit(standard, np.eye(2)[federation.y[rows]]).predict(standard)
    logits = run.model.logits(federation.x[rows])
    assert logits / logits.sum(axis=1).mean() == pytest.approx(expected, abs=2e-3)
    assert run.results["test_accuracy"] > 0.9


@pytest.mark.parametrize("data", [waves(), waves(length=400), images()], ids=["short", "long", "images"])
def test_it_learns_forgets_and_exports(data, tmp_path):
    left = tffu.forget(tffu.train(data, clients=3, **EXACT), client=1)
    assert left.results["method"] == "exact" and left.results["test_accuracy"] > 0.95
    assert difference(left.model, from_scratch(left)) == 0
    exported = tf.keras.models.load_model(tffu.export(left, tmp_path / "model.keras"))
    expected = left.model.on(left.federation, np.arange(20))
    assert exported(left.federation.dataset.features[:20]).numpy() == pytest.approx(expected, abs=1e-4)


def test_a_table_exports(run, tmp_path):
    exported = tf.keras.models.load_model(tffu.export(run, tmp_path / "model.keras"))
    columns = {name: tf.constant(table()[[name]][:20].to_numpy()) for name in ("a", "b", "c", "colour")}
    assert exported(columns).numpy() == pytest.approx(run.model.on(run.federation, np.arange(20)), abs=1e-3)


@pytest.mark.parametrize("unit", [1e-5, 1e4])
def test_a_recordings_units_do_not_matter(unit):
    x, y = waves()
    usual, scaled = (tffu.train((own, y), clients=3, **EXACT) for own in (x, x * unit))
    assert scaled.results["test_loss"] == pytest.approx(usual.results["test_loss"], abs=1e-3)


def test_the_engines_agree(run):
    pytest.importorskip("tensorflow_federated")
    assert difference(tffu.train(table(), **{**TABLE, "engine": "tff"}).model, run.model) == 0


def test_many_requests_leave_no_residue(run):
    for number in range(12):
        run = tffu.forget(run, client=f"site{number % 4}", fraction=0.05)
    assert run.results["transfers"] == 1 + 4  # by subtraction
    assert difference(run.model, from_scratch(run)) == 0


@pytest.mark.parametrize("options", [{}, {"model": "mlp", "rounds": 3}], ids=["exact", "retrain"])
def test_nothing_depends_on_what_the_forgotten_rows_held(options):
    usual, odd = table(), table()
    odd.loc[odd["client"] == "site2", ["a", "colour", "label"]] = [1e12, "secret", "rare"]
    method = "retrain" if options else "exact"
    one, other = (
        tffu.forget(tffu.train(frame, **{**TABLE, **options}), client="site2", method=method).model
        for frame in (usual, odd)
    )
    assert one.encoder == other.encoder and gap(one.weights, other.weights) == 0
    assert all(np.array_equal(one.sums[name], other.sums[name]) for name in one.sums)


def test_saved_runs_forget_train_on_and_survive_erasure(tmp_path):
    frame, file = table(), tmp_path / "rows.csv"
    frame[:400].to_csv(file, index=False)
    tffu.train(file, tmp_path / "run", **TABLE)
    tffu.forget(tmp_path / "run", tmp_path / "left", client="site1")
    frame.to_csv(file, index=False)
    further = tffu.train(file, tmp_path / "further", from_=tmp_path / "left", seed=3)
    assert further.model.sums["gram"][0, 0] == len(further.federation.rows()) > 300
    frame[frame["client"] != "site2"].to_csv(file, index=False)
    last = tffu.forget(tmp_path / "further", client="site2")
    assert difference(last.model, from_scratch(last)) == 0
    assert tffu.audit(last).verdict == "forgotten"


def test_the_audit_is_proof_either_way(run):
    control = tffu.forget(run, client="site0", fraction=0.03, method="none")
    assert tffu.audit(control, shadows=0).verdict == "not-forgotten"
    summary = tffu.audit(tffu.forget(control, client="site1"), shadows=2).summary()
    assert (summary["verdict"], summary["proof"], summary["difference"]) == ("forgotten", True, 0)


def test_refusals(run):
    for options in ({"rounds": 5}, {"learning_rate": 0.1}, {"class_weights": "balanced"}, {"epsilon": 1}):
        with pytest.raises(tffu.InputError, match="--model exact"):
            tffu.train(table(), **TABLE, **options)
    with pytest.raises(tffu.InputError, match="Use --method exact"):
        tffu.forget(run, client="site1", method="kl")
    with pytest.raises(tffu.InputError, match="needs a run trained with --model exact"):
        tffu.forget(
            tffu.train(table(), **{**TABLE, "model": "logistic"}, rounds=1), client="site1", method="exact"
        )
    with pytest.raises(tffu.InputError, match="up to 4,096"):
        tffu.train((np.zeros((40, 5000)), np.arange(40) % 2), **EXACT)


@pytest.mark.parametrize("name", ["watch", pytest.param("hapt", marks=pytest.mark.full_data)])
def test_accuracy_on_real_recordings(name):
    assert tffu.train(name, **EXACT).results["test_accuracy"] >= 0.96

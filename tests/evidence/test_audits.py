import functools
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from support import table

import tffu
from tffu.engines.fitting import fit
from tffu.errors import DivergedError
from tffu.evidence import references
from tffu.runs.audits import audit_of

READING = {"label": "label", "client": "client", "engine": "direct"}
QUICK = {**READING, "model": "logistic", "rounds": 15}
FEW = {"retrains": 2, "shadows": 2}


@pytest.fixture(scope="module")
def poisoned():
    return tffu.train(table(2000), backdoor="site3", rounds=30, **READING)


@pytest.fixture
def trainings(monkeypatch):
    orders, train = [], references.train
    monkeypatch.setattr(references, "train", lambda order: orders.append(order) or train(order))
    return orders


def always_wrong(task):
    *body, matrix, bias = task.model.weights
    return task.model.with_weights([*body, -matrix, -bias])


def test_the_controls_get_their_verdicts(poisoned, trainings):
    def audited(**options):
        return tffu.audit(tffu.forget(poisoned, backdoored=True, **options))

    untouched, retrained = audited(method="none"), audited(method="retrain", seed=5)
    assert (untouched.verdict, retrained.verdict) == ("not-forgotten", "forgotten")
    assert len(trainings) == 3  # shared between the methods
    figures = json.loads(json.dumps(retrained.summary(), allow_nan=False))
    assert figures["original"]["backdoor_success"] > 0.8 > 0.2 > figures["retrained"]["backdoor_success"]
    assert figures["share_closed"] > 0.9 and untouched.summary()["share_closed"] == 0
    assert figures["original"]["test_accuracy"] == poisoned.results["test_accuracy"]
    assert [client["client"] for client in figures["clients"]] == ["site0", "site1", "site2", "site3"]


def test_rows_that_leave_no_trace_are_inconclusive_unless_harmed():
    run = tffu.train(table(), **QUICK)
    for method, verdict in (
        ("none", "inconclusive"),
        ("retrain", "inconclusive"),
        (always_wrong, "over-forgotten"),
    ):
        assert tffu.audit(tffu.forget(run, client="site3", fraction=0.3, method=method)).verdict == verdict


@pytest.mark.parametrize("shadows", [None, 2])
def test_the_attacks_catch_a_model_that_memorised(shadows):
    generator = np.random.default_rng(0)
    noise = (generator.normal(size=(900, 200)), generator.integers(4, size=900))
    run = tffu.train(noise, clients=2, rounds=30, learning_rate=0.2, engine="direct")
    figures = tffu.audit(tffu.forget(run, client=0, method="retrain"), retrains=2, shadows=shadows).summary()
    assert figures["original"]["lira_auc_interval"][0] > 0.8 and figures["original"]["mia_accuracy"] > 0.8
    for name in ("lira_auc", "mia_accuracy"):
        assert figures["retrained"][name] == pytest.approx(0.5, abs=0.1)
        assert figures["unlearned"][name] == pytest.approx(0.5, abs=0.1)


def test_a_class_that_is_only_silenced_gets_shadows_and_is_caught():
    def silenced(task):
        *body, bias = task.model.weights
        return task.model.with_weights([*body, bias - [20, 0, 0, 0]])

    generator = np.random.default_rng(0)
    noise = (generator.normal(size=(1200, 200)), generator.integers(4, size=1200))
    run = tffu.train(noise, clients=2, rounds=30, learning_rate=0.2, engine="direct")
    hidden = tffu.forget(run, class_=0, method=silenced)
    found = tffu.audit(hidden).summary()
    assert (found["verdict"], found["shadows"]) == ("not-forgotten", 2)
    assert found["unlearned"]["forget_accuracy"] == 0 and "per-record attack" in found["reason"]
    assert "lira_auc" not in tffu.audit(hidden, shadows=0).summary()["unlearned"]


def test_references_and_results_are_kept_with_their_runs(tmp_path, trainings):
    file, first, second = tmp_path / "rows.csv", tmp_path / "first", tmp_path / "second"
    table().to_csv(file, index=False)
    tffu.train(file, first, **QUICK)
    tffu.forget(first, second, client="site1", method="none")
    assert audit_of(tffu.open_run(second)) is None
    summary = tffu.audit(second, **FEW).summary()
    assert audit_of(tffu.open_run(second)) == summary
    kept = sorted((first / "references").iterdir())
    assert len(kept) == len(trainings) == 4 and not (second / "references").exists()

    assert tffu.audit(second, **FEW).summary() == summary and len(trainings) == 4
    kept[0].write_bytes(kept[0].read_bytes()[:100])
    assert tffu.audit(second, **FEW).summary()["checks"] == summary["checks"] and len(trainings) == 5

    shutil.move(first, tmp_path / "moved")
    with pytest.raises(tffu.InputError, match="no longer at"):
        tffu.audit(second)
    assert tffu.audit(second, original=tmp_path / "moved", **FEW).summary()["checks"] == summary["checks"]


def test_an_audit_in_memory_is_saved_with_its_run(tmp_path):
    run = tffu.forget(tffu.train(table(), **QUICK), client="site1", method="none")
    audit = tffu.audit(run, retrains=2, shadows=0)
    assert audit_of(tffu.open_run(run.save(tmp_path / "run").path)) == audit.summary()
    assert audit.verdict in str(audit)


def test_erased_rows_cannot_be_examined(tmp_path):
    frame, file = table(), tmp_path / "rows.csv"
    frame.to_csv(file, index=False)
    tffu.train(file, tmp_path / "run", **QUICK)
    frame[frame["client"] != "site1"].to_csv(file, index=False)
    run = tffu.forget(tmp_path / "run", client="site1", method="retrain")
    audit = tffu.audit(run, **FEW)
    figures = audit.summary()
    assert audit.verdict == "inconclusive" and "erased" in audit.reason
    assert figures["erased_rows"] == figures["forgotten_rows"] == run.results["forgotten_rows"]
    assert figures["unlearned"]["forget_accuracy"] is None and figures["retrained"]["test_accuracy"] > 0.8


def test_a_forgotten_column_is_judged_on_every_training_row(tmp_path):
    frame, file = table(), tmp_path / "rows.csv"
    frame.drop(columns="client").to_csv(file, index=False)
    tffu.train(file, tmp_path / "run", label="label", parties=2, model="logistic", rounds=30, engine="direct")
    tffu.forget(tmp_path / "run", tmp_path / "narrow", feature="a", method="retrain")
    audit = tffu.audit(tmp_path / "narrow", **FEW)
    assert (audit.verdict, audit.summary()["forgotten_columns"]) == ("forgotten", ["a"])
    frame.drop(columns=["a", "client"]).to_csv(file, index=False)
    audit = tffu.audit(tmp_path / "narrow", **FEW)
    assert audit.verdict == "inconclusive" and "cannot be run" in str(audit)
    assert audit.summary()["original"]["test_accuracy"] is None


def test_a_class_forgotten_by_a_model_of_ones_own(tmp_path):
    frame = table()
    frame.loc[frame["c"] > 0.7, "label"] = "maybe"
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [layers.Dense(8, "relu"), layers.BatchNormalization(), layers.Dense(3, "softmax")]
    )
    tffu.train(frame, tmp_path / "run", model=model, rounds=25, learning_rate=0.2, **READING)
    for method, verdict in (("retrain", "forgotten"), ("none", "not-forgotten")):
        source = tffu.open_run(tmp_path / "run", data=frame)
        tffu.forget(source, tmp_path / method, class_="maybe", method=method)
        assert tffu.audit(tffu.open_run(tmp_path / method, data=frame), shadows=0).verdict == verdict


def test_a_private_runs_audit_stays_with_its_owner(tmp_path):
    table(1500).to_csv(tmp_path / "rows.csv", index=False)
    tffu.train(tmp_path / "rows.csv", tmp_path / "run", epsilon=4, privacy="uniform", **READING)
    tffu.forget(tmp_path / "run", tmp_path / "left", client="site1")
    public = {file for file in tmp_path.rglob("*") if "owner-only" not in file.parts}
    audit = tffu.audit(tmp_path / "left", **FEW)
    assert "outside the privacy guarantee" in " ".join(audit.summary()["notes"])
    assert {file for file in tmp_path.rglob("*") if "owner-only" not in file.parts} == public
    assert audit_of(tffu.open_run(tmp_path / "left")) == audit.summary()


def test_workers_give_the_same_references(poisoned):
    orders = references.retrains(poisoned.retraining(), poisoned.federation, 2)
    remote = references.obtain(orders, poisoned, tffu.options.executing.Executing(workers=2))
    for mine, theirs in zip(references.train(orders[1]).model.weights, remote[1].model.weights):
        assert np.allclose(mine, theirs, atol=1e-5)


def test_a_reference_that_diverges_gets_one_more_seed():
    run, seeds = tffu.train(table(), rounds=1), []

    def unlucky(failures, settings, federation):
        seeds.append(settings.seed)
        if len(seeds) <= failures:
            raise DivergedError("NaN")
        return fit(settings, federation)

    order = references.retrains(run.retraining(), run.federation, 1)[0]
    with pytest.raises(DivergedError):
        references.obtain([order._replace(trainer=functools.partial(unlucky, 2))], run)
    assert references.obtain([order._replace(trainer=functools.partial(unlucky, 3))], run)[0].transfers
    assert len(seeds) == 4 and seeds[2] != seeds[3]


def test_refusals(poisoned):
    with pytest.raises(tffu.InputError, match="has forgotten nothing"):
        tffu.audit(poisoned)
    run = tffu.forget(poisoned, client="site1", method="none")
    for options, message in (
        ({"retrains": 1}, "--retrains must be"),
        ({"shadows": 3}, "even number"),
        ({"original": run}, "nothing that its original"),
        ({"original": tffu.train(table(2000), seed=1, **QUICK)}, "descends from"),
        ({"original": tffu.train(table(seed=1), **QUICK)}, "descends from"),
    ):
        with pytest.raises(tffu.InputError, match=message):
            tffu.audit(run, **options)

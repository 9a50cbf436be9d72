"""What a private run saves, prints and charges."""

import json
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tffu
from tffu.errors import InputError
from tffu.privacy import Release, charges, importances
from tffu.privacy.adaptive import uniform
from tffu.privacy.releases import from_arrays
from tffu.workflows import training
from tffu.workflows.private_training import retrainer

QUICK = {"engine": "direct", "rounds": 3, "eval_every": 0}


@pytest.fixture(scope="module")
def hospitals(patients):
    return patients(4500).assign(client=np.array(["north", "south", "west"]).repeat(1500))


@pytest.fixture(scope="module")
def run(hospitals, schema):
    return tffu.train(hospitals, epsilon=2, schema=schema, **QUICK)


def released(run):
    names = {str(at): name for at, name in enumerate(run.roster.clients)}
    return {names.get(key, key): own for key, own in from_arrays(run.attachments["releases.npz"]).items()}


def totals(run):
    return {client: sum(charge["epsilon"] for charge in own) for client, own in charges(run).items()}


def test_tables_default_to_adaptive_which_learns_and_says_what_it_protects(run):
    assert run.summary()["privacy"] == {
        "mechanism": "adaptive",
        "epsilon": 2,
        "delta": 1e-5,
        "protects": "row",
    }
    assert run.results["test_accuracy"] > 0.8
    found = importances(run).pivot(index="client", columns="column", values="importance")
    assert list(found.idxmax(axis=1)) == ["dose"] * 3


@pytest.mark.parametrize("mechanism", ["uniform", "laplace", "paper-laplace"])
def test_noise_ignores_every_seed_but_the_one_that_voids_epsilon(mechanism, patients, schema):
    def weights(**options):
        tf.random.set_seed(0)
        np.random.seed(0)
        public = {} if mechanism.startswith("paper") else {"schema": schema}
        run = tffu.train(patients(300), privacy=mechanism, epsilon=1, clients=2, **public, **QUICK, **options)
        tf.random.set_seed(None)
        return run.model.weights[0].numpy(), run.summary()["privacy"]["epsilon"]

    assert not np.array_equal(weights()[0], weights()[0])
    (first, epsilon), (second, _) = weights(noise_seed=1), weights(noise_seed=1)
    assert epsilon is None
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("options", [{}, {"privacy": "laplace"}, {"privacy": "dpsgd"}, {"parties": 2}])
def test_one_persons_unique_values_appear_in_no_output(options, hospitals, tmp_path, capsys):
    frame = hospitals.copy()
    frame.loc[0, ["ward", "dose", "label"]] = "zebrafish", 987654321.0, "unicorn"
    frame.to_csv(tmp_path / "rows.csv", index=False)
    hospitals[:300].to_csv(tmp_path / "test.csv", index=False)
    out = tmp_path / "out"
    shared = {"epsilon": 4, "progress": True}
    run = tffu.train(
        tmp_path / "rows.csv",
        out / "run",
        test=str(tmp_path / "test.csv"),
        reserve=0,
        **shared,
        **options,
        **QUICK,
    )
    texts = [json.dumps(run.summary())]
    if not options:
        texts.append(json.dumps(tffu.privatize(tmp_path / "rows.csv", out / "rows.csv", **shared).summary()))
        with zipfile.ZipFile(tffu.export(run, tmp_path / "model.keras")) as archive:
            texts += [archive.read(name).decode("latin-1") for name in archive.namelist()]
    for file in filter(lambda file: file.is_file(), out.rglob("*")):
        if file.suffix != ".npz":
            texts.append(file.read_text())
        elif "owner-only" not in file.parts:
            arrays = np.load(file).values()
            texts += [str(array.tolist()) for array in arrays if array.dtype.kind == "U"]
            assert all(np.nanmax(np.abs(a), initial=0) < 1e4 for a in arrays if a.dtype.kind == "f")
    for secret in ("zebrafish", "unicorn", "98765432", "9.8765"):
        assert secret not in "".join([*texts, *capsys.readouterr()])
    assert run.privacy["epsilon"] == 4
    assert {own[0]["purpose"] for own in run.privacy["ledger"].values()} == {"schema"}


def test_the_public_part_is_the_same_for_neighbours_but_for_its_noisy_files(hospitals, schema, tmp_path):
    manifests = []
    for name, frame in {"all": hospitals, "less": hospitals[1:]}.items():
        tffu.train(
            frame, tmp_path / name, privacy="uniform", epsilon=1, schema=schema, explain_every=9, **QUICK
        )
        manifests.append(json.loads((tmp_path / name / "manifest.json").read_text()))
        assert set(manifests[-1].pop("files")) == {"weights.npz", "releases.npz", "schema.json"}
        del manifests[-1]["id"]
        public = [file for file in (tmp_path / name).iterdir() if file.is_file()]
        assert not any(
            "north".encode(code) in file.read_bytes() for file in public for code in ("utf-8", "utf-32-le")
        )
    assert manifests[0] == manifests[1]
    shutil.rmtree(tmp_path / "all" / "owner-only")
    shared = tffu.open_run(tmp_path / "all")
    assert shared.privacy["epsilon"] == 1 and "test_accuracy" not in shared.summary()
    assert shared.model.probabilities(shared.model.encoder.transform(hospitals[:2])).shape == (2, 2)


def test_a_leaver_costs_nothing_and_fewer_rows_cost_a_fresh_release(run, hospitals, tmp_path):
    left = tffu.forget(run, tmp_path / "left", client="west")
    assert list(released(left)) == ["north", "south"] and left.privacy["epsilon"] == 2
    np.testing.assert_array_equal(released(left)["north"].values, released(run)["north"].values)

    fewer = tffu.forget(tffu.open_run(tmp_path / "left", data=hospitals), client="north", fraction=0.5)
    assert totals(fewer) == {"north": 4, "south": 2, "west": 2}
    assert fewer.summary()["privacy"]["epsilon"] == 4
    assert len(released(fewer)["north"].labels) < 0.7 * len(released(run)["north"].labels)
    np.testing.assert_array_equal(released(fewer)["south"].values, released(run)["south"].values)
    with pytest.raises(InputError, match="raw rows"):
        tffu.forget(run, client="west", method="kl")


def test_added_rows_are_charged_to_their_client_and_further_rounds_to_nobody(run, patients):
    assert totals(tffu.train(from_=run, rounds=1)) == totals(run)
    added = pd.concat([patients(300, 1).assign(client="north"), patients(300, 2).assign(client="east")])
    assert totals(tffu.train(added, from_=run, rounds=1, epsilon=0.5)) == {
        "north": 2.5,
        "south": 2,
        "west": 2,
        "east": 0.5,
    }


def test_dpsgd_pays_for_further_rounds_and_for_forgetting(hospitals, schema):
    run = tffu.train(hospitals, privacy="dpsgd", epsilon=1, schema=schema, **QUICK)
    further = tffu.train(from_=run, rounds=1)
    assert totals(tffu.forget(further, client="west")) == {"north": 3, "south": 3, "west": 2}


def test_resuming_reuses_the_release_and_refuses_another_budget(hospitals, tmp_path, monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    out, options = tmp_path / "run", {"privacy": "uniform", "epsilon": 3, **QUICK}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training, "fit_job", interrupted)
        tffu.train(hospitals, out, **options)
    paid = from_arrays(dict(np.load(tmp_path / "run.unfinished" / "paid.npz")))
    with pytest.raises(InputError, match="other privacy options"):
        tffu.train(hospitals, out, resume=True, **{**options, "epsilon": 1})
    run = tffu.train(hospitals, out, resume=True, **options)
    np.testing.assert_array_equal(released(run)["west"].values, paid["2"].values)
    assert run.privacy["epsilon"] == 3


def test_a_plain_checkpoint_is_never_resumed_as_private(hospitals, schema, tmp_path, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("tffu.runs.checkpoints.SECONDS_BETWEEN_SAVES", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training, "finished", interrupted)
        tffu.train(hospitals, tmp_path / "run", **QUICK)
    with pytest.raises(InputError, match="was not private"):
        tffu.train(hospitals, tmp_path / "run", resume=True, privacy="dpsgd", epsilon=1, schema=schema)


@pytest.mark.parametrize("public", [True, False])
def test_one_row_does_not_decide_whether_a_column_is_published(public, patients, schema, tmp_path):
    empty = patients(2000).assign(shoe=np.nan)
    options = {"epsilon": 5, "privacy": "uniform", "schema": schema if public else None}
    for frame in (empty, pd.concat([empty, patients(1)], ignore_index=True)):
        assert list(tffu.privatize(frame, **options).frame) == ["dose", "ward", "shoe", "label"]
    empty.assign(ward=[f"rare {at % 999}" for at in range(2000)]).to_csv(tmp_path / "rows.csv", index=False)
    tffu.train(tmp_path / "rows.csv", tmp_path / "run", clients=2, **options, **QUICK)
    tffu.export(tffu.forget(tmp_path / "run", client=0), tmp_path / "model.keras")


def test_forgetting_by_class_does_not_publish_who_held_it(hospitals, schema):
    frame = hospitals.assign(label=np.where(hospitals.index < 100, "rare", hospitals["label"]))
    options = {"epsilon": 1, "schema": schema | {"classes": ["no", "yes", "rare"]}, **QUICK}
    run = tffu.train(frame, privacy="uniform", **options)
    assert set(totals(tffu.forget(run, class_="rare")).values()) == {2}
    assert set(totals(tffu.forget(run, requests=[{"class": "rare"}])).values()) == {2}
    with pytest.raises(InputError, match="exact sizes"):
        tffu.forget(tffu.train(frame, privacy="laplace", **options), class_="rare")
    run = tffu.train(frame, privacy="dpsgd", batch_size=10, **options)
    after = tffu.forget(run, class_="rare")
    assert after.results["privacy"]["sampling_rate"] == run.results["privacy"]["sampling_rate"]


def test_vertical_runs_total_epsilon_over_the_parties(patients, schema):
    options = {"parties": "dose/rest", "epsilon": 6, "schema": schema, **QUICK}
    run = tffu.train(patients(6000), explain_every=3, **options)
    assert run.summary()["privacy"] == {"mechanism": "adaptive", "epsilon": 6, "delta": 0, "protects": "row"}
    assert run.results["test_accuracy"] > 0.8
    np.testing.assert_allclose(importances(run).groupby(["round", "client"])["importance"].sum(), 1)
    assert "not its label" in tffu.train(patients(600), public_labels=True, **options).privacy["protects"]
    assert tffu.forget(run, client=0, fraction=0.1).privacy["epsilon"] == 12
    narrower = tffu.forget(run, feature="ward")
    assert list(narrower.attachments["schema.json"]["columns"]) == ["dose", "shoe"]
    assert released(narrower)["all parties"].values.shape[1] == 2


def test_the_papers_mechanism_claims_no_epsilon_and_shows_its_true_cost(hospitals):
    options = {"epsilon": 2, "units": "unit-range", **QUICK}
    plain = tffu.train(hospitals, privacy="paper-laplace", **options).summary()["privacy"]
    assert (plain["epsilon"], plain["nominal_epsilon"], plain["protects"]) == (None, 2, "nothing")
    assert plain["feature_epsilon"] == pytest.approx(3 * 2)
    run = tffu.train(hospitals, privacy="paper-adaptive", explain_every=2, **options)
    assert all(name.startswith("owner-only/") for name in run.attachments)
    assert tffu.forget(run, client="west").privacy["epsilon"] is None
    found = importances(run)
    assert set(found["round"]) == {0, 1, 2}
    costs = (2 / (1 - found.query("round == 0").set_index("client")["importance"])).groupby("client").sum()
    assert run.summary()["privacy"]["feature_epsilon"] == pytest.approx(costs.max())


def test_a_plain_run_can_record_importances_without_changing_its_weights(hospitals):
    run = tffu.train(hospitals, explain_every=3, explainer="eli5", **QUICK)
    assert run.privacy is None and set(importances(run)["round"]) == {1, 3}
    np.testing.assert_array_equal(run.model.weights[0], tffu.train(hospitals, **QUICK).model.weights[0])


def test_retraining_for_an_audit_draws_fresh_noise_and_charges_nothing(run):
    train = retrainer(run)
    first, second = (train(run.retraining(), run.federation).model.weights[0] for _ in range(2))
    assert not np.array_equal(first, second) and run.privacy["epsilon"] == 2


def test_your_own_mechanism_plugs_in_and_is_marked_unverified(hospitals, schema):
    def own(table, curator, context):
        return uniform(table, curator, context)

    found = tffu.privatize(hospitals, privacy=own, epsilon=1, schema=schema).privacy
    assert (found["epsilon"], found["verified"]) == (1, False)
    with pytest.raises(InputError, match="no noise"):
        tffu.privatize(hospitals, privacy=lambda table, *_: Release(table), epsilon=1, schema=schema)


def test_privatize_writes_a_table_of_the_same_form_under_pure_dp(patients, schema, tmp_path):
    result = tffu.privatize(patients(2000), tmp_path / "out.csv", epsilon=2, delta=0, schema=schema)
    frame = pd.read_csv(tmp_path / "out.csv")
    assert list(frame) == ["dose", "ward", "shoe", "label"] and len(frame) == pytest.approx(2000, abs=300)
    assert result.privacy["delta"] == 0
    assert frame.groupby("label")["dose"].mean().diff().iloc[1] > 2
    with pytest.raises(InputError, match="exists"):
        tffu.privatize(patients(20), tmp_path / "out.csv", epsilon=2, schema=schema)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": 0}, "above 0"),
        ({"epsilon": -1}, "above 0"),
        ({"epsilon": float("nan")}, "a number"),
        ({"epsilon": None, "privacy": "adaptive"}, "needs --epsilon"),
        ({"delta": 0.01}, "too large"),
        ({"delta": 0, "schema": None}, "needs --schema"),
        ({"delta": 0, "privacy": "dpsgd"}, "--delta above 0"),
        ({"schema": None, "epsilon": 0.01}, "Too few rows"),
        ({"schema": "absent.json"}, "Cannot read the schema"),
        ({"schema": {"classes": ["no", "yes"]}}, "says nothing about column"),
        ({"privacy": "adaptiv"}, "Did you mean"),
        ({"privacy": "dp-fedavg", "schema": None}, "public --schema"),
        ({"privacy": "dpsgd", "class_weights": "balanced"}, "raw labels"),
        ({"privacy": "dpgan", "parties": 2}, "aligned"),
        ({"units": "raw"}, "no meaning"),
        ({"keep_history": True}, "private run"),
    ],
)
def test_bad_options_are_refused_and_leave_nothing(options, message, patients, schema, tmp_path):
    with pytest.raises(InputError, match=message):
        tffu.train(patients(500), tmp_path / "run", **{"epsilon": 1, "schema": schema, **QUICK, **options})
    assert not list(tmp_path.iterdir())


def test_the_exact_model_is_refused_however_it_is_named(patients, schema):
    for model in ("exact", tffu.train(patients(100), model="exact", engine="direct").model.blueprint):
        with pytest.raises(InputError, match="sums are exact"):
            tffu.train(patients(100), model=model, epsilon=1, schema=schema)


def test_a_plain_run_cannot_become_private(patients):
    with pytest.raises(InputError, match="already leak"):
        tffu.train(from_=tffu.train(patients(100), **QUICK), epsilon=1)


@pytest.mark.full_data
def test_adult_has_a_public_schema_and_reaches_85_percent():
    run = tffu.train("adult", epsilon=1, clients=3, engine="direct")
    assert not any(charge["purpose"] == "schema" for charge in run.privacy["ledger"]["0"])
    assert run.results["test_accuracy"] > 0.845

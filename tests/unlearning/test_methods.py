import dataclasses

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers
from sklearn.linear_model import Ridge
from support import gap, waves

import tffu
from tffu.data import Role, backdoor
from tffu.evidence.distance import share_closed
from tffu.options.forgetting import Forgetting, Request
from tffu.unlearning import Unlearned, edits, stand_in, targets
from tffu.unlearning.moments import probe_of
from tffu.workflows.forgetting import task_for

APPROXIMATE = ["realign", "kl", "finetune", "neggrad-plus", "projected-ascent", "federaser", "not"]


def scrambled(run, mask):
    """The run, with other values in the rows under `mask`."""
    federation = run.federation
    features = federation.dataset.features.copy()
    features[mask] = features[mask] * -3 + 1
    dataset = dataclasses.replace(federation.dataset, features=features)
    return dataclasses.replace(run, data=dataclasses.replace(federation, dataset=dataset))


def closed(run, result, **request):
    rows, federation = result.federation.rows(Role.FORGOTTEN), run.federation
    retrained = [tffu.forget(run, method="retrain", seed=seed, **request).model for seed in (1, 2)]
    unlearned, original, *others = (one.on(federation, rows) for one in (result.model, run.model, *retrained))
    return share_closed(unlearned, original, others)


@pytest.mark.parametrize("request_", [{"client": "d"}, {"class_": "y"}])
def test_the_default_lands_near_retraining_and_keeps_the_rest(run, request_):
    result = tffu.forget(run, **request_)
    assert closed(run, result, **request_) > 0.75
    rest = result.federation.rows(Role.TEST)
    assert result.summary()["test_accuracy"] >= run.model.accuracy(run.federation, rest) - 0.02


@pytest.mark.full_data
def test_the_default_forgets_a_person_who_moves_unlike_the_others():
    run = tffu.train("watch", seed=7, eval_every=0)
    original, unlearned, retrained = (
        tffu.forget(run, client=2, method=method).summary() for method in ("none", "realign", "retrain")
    )
    assert original["forget_accuracy"] > retrained["forget_accuracy"] + 0.3
    assert unlearned["forget_accuracy"] == pytest.approx(retrained["forget_accuracy"], abs=0.15)
    assert unlearned["test_accuracy"] > original["test_accuracy"] - 0.02


def test_only_a_client_who_leaves_is_handicapped_by_what_they_taught(run):
    requests = pd.DataFrame({"client": list("abd"), "fraction": [0.3, None, None]})
    task, _ = task_for(run, Request(requests=requests), Forgetting())
    client = np.array(task.before.clients)[task.before.client[task.rows]]
    labels = np.eye(3)[task.before.y[task.rows]]
    taught = np.where(client == "b", -0.2, np.arange(len(client)) % 2)  # d's 0 and 1 average out
    found = targets._handicaps(task, stand_in.Votes(None, None, labels * taught[:, None]))
    expected = 0.075 + 0.3 * taught[client == "d"].mean() * (client == "d")
    np.testing.assert_allclose(found, labels * expected[:, None])


def test_the_default_does_not_mark_out_rows_that_left_no_trace(run):
    for rounds in (None, 0):
        result = tffu.forget(run, client="a", fraction=0.3, repair_rounds=rounds)
        assert result.summary()["forget_accuracy"] > 0.93


@pytest.mark.parametrize("rounds", [None, 0])
def test_misread_reserved_rows_do_not_drag_down_rows_that_others_vouch_for(run, rounds):
    federation = run.federation
    reserved = np.isin(np.arange(len(federation.y)), federation.rows(Role.RESERVED, "b"))
    misread = scrambled(run, reserved & (federation.y == list(federation.classes).index("y")))
    result = tffu.forget(misread, client="b", class_="y", repair_rounds=rounds)
    assert result.summary()["forget_accuracy"] > 0.9


@pytest.mark.full_data
def test_a_person_who_withdraws_an_activity_alone_leaves_it_to_the_others():
    run = tffu.train("hapt", seed=10, eval_every=0)
    federation = run.federation
    commonest = federation.classes[np.bincount(federation.y[federation.rows(client="3")]).argmax()]
    result = tffu.forget(run, client=3, class_=commonest, repair_rounds=0).summary()
    assert result["test_accuracy"] > run.summary()["test_accuracy"] - 0.02


def test_the_stand_in_leaves_a_row_out_as_a_new_fit_would():
    generator = np.random.default_rng(0)
    units, labels = generator.normal(size=(30, 8)), np.eye(3)[generator.integers(3, size=30)]
    weights = np.r_[np.ones(24), generator.uniform(0.1, 1, 6)]
    sums = stand_in.Sums(units[:24].T @ units[:24] + 2 * np.eye(8), units[:24].T @ labels[:24])
    expected = [
        Ridge(2, fit_intercept=False).fit(units, labels, weights * (np.arange(30) != row)).predict(units)[row]
        for row in range(24, 30)
    ]
    np.testing.assert_allclose(stand_in.left_out(sums, units[24:], labels[24:], weights[24:]), expected)


@pytest.mark.parametrize("size", [1e4, 1e12])
def test_the_default_forgets_far_outliers(frame, train, size):
    far = frame.assign(p=frame["p"] + size * (frame["client"] == "d"))[["p", "id", "client", "label"]]
    run = train(far, rounds=5)
    result = tffu.forget(run, client="d")
    assert (
        result.summary()["retain_accuracy"]
        >= run.model.accuracy(run.federation, result.federation.rows()) - 0.05
    )


@pytest.mark.parametrize("rate", [30.0, 1e30])
def test_a_repair_that_would_wreck_the_model_is_not_kept(run, rate):
    unstable = dataclasses.replace(run, settings=dataclasses.replace(run.settings, learning_rate=rate))
    assert tffu.forget(unstable, client="a", fraction=0.3).summary()["retain_accuracy"] > 0.95


@pytest.mark.parametrize("rounds", [None, 0])
def test_the_default_removes_a_backdoor(frame, train, rounds):
    run = train(frame.query("client != 'd'")[[*"rstpq", "id", "client", "label"]], backdoor="a")
    result = tffu.forget(run, backdoored=True, repair_rounds=rounds)
    success = [backdoor.success(one.model, run.federation, run.settings.backdoor) for one in (run, result)]
    assert success[0] > 0.8 and success[1] < 0.2


@pytest.mark.parametrize("method", APPROXIMATE)
def test_no_method_reads_test_rows_or_rows_forgotten_earlier(run, method):
    first = tffu.forget(run, client="b", class_="x", method="none")
    first.attachments = run.attachments
    hidden = np.isin(first.federation.role, (Role.TEST, Role.FORGOTTEN, Role.WITHDRAWN))
    results = [
        tffu.forget(own, client="b", class_="y", method=method) for own in (first, scrambled(first, hidden))
    ]
    assert gap(*(result.model.weights for result in results)) == 0
    assert gap(results[0].model.weights, run.model.weights) > 1e-3


@pytest.mark.parametrize("method, request_", [("kl", {}), ("realign", {}), ("realign", {"class_": "x"})])
def test_without_repair_no_other_client_takes_part(run, method, request_):
    others = scrambled(run, run.federation.client != 0)
    results = [
        tffu.forget(own, client="a", method=method, repair_rounds=0, **request_) for own in (run, others)
    ]
    assert gap(*(result.model.weights for result in results)) == 0


@pytest.mark.parametrize("method", ["neggrad-plus", "projected-ascent"])
def test_ascent_unlearns_the_rows(run, method):
    result = tffu.forget(run, client="d", method=method, repair_rounds=0, steps=100, learning_rate=0.05)
    assert (
        result.summary()["forget_accuracy"]
        < 0.5
        < run.model.accuracy(run.federation, run.federation.rows(client="d"))
    )


def test_projected_ascent_does_not_run_away_over_many_clients(frame, train):
    run = train(frame.assign(client=np.arange(len(frame)) % 60), learning_rate=1.0, rounds=10)
    result = tffu.forget(run, class_="z", method="projected-ascent", repair_rounds=0, learning_rate=0.2)
    assert tf.linalg.global_norm(result.model.weights) < 2 * tf.linalg.global_norm(run.model.weights)


def test_not_negates_the_first_kernel_alone(run):
    result = tffu.forget(run, client="d", method="not", repair_rounds=0)
    assert gap(result.model.weights, [-run.model.weights[0], *run.model.weights[1:]]) == 0


def test_federaser_replays_without_the_client_and_needs_history(run, frame, train):
    result = tffu.forget(run, client="d", method="federaser", steps=60)
    assert closed(run, result, client="d") > 0.75 and result.summary()["test_accuracy"] > 0.9
    with pytest.raises(tffu.InputError, match="--keep-history"):
        tffu.forget(train(frame, rounds=1), client="d", method="federaser")


def test_retraining_leaves_no_trace_in_weights_or_preprocessing(frame, train):
    other = frame.assign(p=frame["p"].mask(frame["client"] == "d", frame["q"] * 100))
    first, second = (
        tffu.forget(train(own, rounds=3), client="d", method="retrain") for own in (frame, other)
    )
    assert first.original.model.encoder != second.original.model.encoder
    assert first.model.encoder == second.model.encoder
    assert gap(first.model.weights, second.model.weights) == 0


def test_later_training_leaves_forgotten_rows_out(run):
    result = tffu.forget(run, client="d")
    changed = scrambled(result, result.federation.client == 3)
    assert gap(*(tffu.train(from_=own, rounds=2).model.weights for own in (result, changed))) == 0


def test_a_method_from_outside_the_package_plugs_in(run, tmp_path, monkeypatch):
    (tmp_path / "own_method.py").write_text(
        "from tffu.unlearning import Unlearned, repair\n"
        "def shrink(task):\n"
        "    shrunk = task.model.with_weights([weight / 2 for weight in task.model.weights])\n"
        "    return repair(task, Unlearned(shrunk, details={'seen': len(task.rows)}))\n"
    )
    monkeypatch.chdir(tmp_path)
    result = tffu.forget(run, client="d", method="own_method:shrink")
    assert gap(result.model.weights, [weight / 2 for weight in run.model.weights]) == 0
    assert result.deletions[-1]["seen"] == len(run.federation.rows(client="d"))
    repaired = tffu.forget(run, client="d", method="own_method:shrink", repair_rounds=2)
    assert repaired.summary()["transfers"] == 2 * 2 * 3 + 3
    assert tffu.forget(run, client="d", method=lambda task: task.model).model is run.model
    with pytest.raises(tffu.InputError, match="must return"):
        tffu.forget(run, client="d", method=lambda task: Unlearned(task.model.weights))


def convolutional():
    body = [layers.Conv1D(8, 5), layers.BatchNormalization(momentum=0.5), layers.ReLU(), layers.Dropout(0.1)]
    head = [layers.GlobalAveragePooling1D(), layers.Dense(16, trainable=False), layers.Dense(3, "softmax")]
    return tf.keras.Sequential([layers.Input((24, 2)), *body, *head])


def recurrent():
    return tf.keras.Sequential([layers.Input((24, 2)), layers.LSTM(12), layers.Dense(1, "sigmoid")])


@pytest.mark.parametrize("build, classes", [(convolutional, 3), (recurrent, 2)])
def test_the_default_suits_other_keras_models(build, classes):
    data = waves(480, classes=classes)
    run = tffu.train(
        data, model=build, clients=3, rounds=12, learning_rate=0.3, engine="direct", eval_every=0
    )
    result = tffu.forget(run, client=0, fraction=0.5)
    assert min(result.summary()[f"{rows}_accuracy"] for rows in ("test", "forget")) > 0.9
    network = run.model.network
    for at in set(range(len(network.specs))) - {*network.trainable, *network.statistics}:
        assert np.array_equal(result.model.weights[at], run.model.weights[at])


def test_a_trigger_that_is_cut_out_gets_the_longer_repair():
    options = {"clients": 3, "rounds": 40, "learning_rate": 0.3, "engine": "direct", "eval_every": 0}
    run = tffu.train(waves(480, classes=3), model=convolutional, backdoor=0, **options)
    cut, ordinary = tffu.forget(run, backdoored=True), tffu.forget(run, client=1, fraction=0.3)
    success = [backdoor.success(one.model, run.federation, run.settings.backdoor) for one in (run, cut)]
    assert success[0] > 0.8 and success[1] < 0.2
    assert [one.summary()["repair_rounds"] for one in (cut, ordinary)] == [4, 2]
    assert cut.summary()["test_accuracy"] > 0.95


def test_a_direction_that_only_forgotten_rows_use_is_cut_and_the_others_are_kept():
    run = tffu.train(waves(60), model="har-cnn", clients=2, rounds=0, engine="direct")
    probe, weights = probe_of(run.model.network), run.model.weights
    remaining = np.float32(np.random.default_rng(0).normal(size=(200, 24, 2)) * [1, 0])
    forgotten = remaining + np.float32([0, 3]) * remaining[::-1, :, :1]
    moments = [probe.moments(weights, x) for x in (remaining, forgotten)]
    np.testing.assert_allclose(np.diag(moments[1][0]), [1, 9] * 5 + [1], rtol=0.15)
    kernel = edits.without_own_directions(probe, weights, *moments, odds=0.02)[0]
    np.testing.assert_allclose(kernel[:, 0], weights[0][:, 0], atol=0.02)
    np.testing.assert_allclose(kernel[:, 1], 0, atol=0.005)

import dataclasses
import json

import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tffu
from tffu.cli import main
from tffu.engines import vertical
from tffu.engines.fitting import first_model, fit
from tffu.federated import batches
from tffu.models.parties import assign, positions


def assert_close(ours, theirs, tolerance=1e-5):
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, atol=tolerance)


def by_keras(model, x, y, plan, optimizer):
    """Centralised training by stock Keras, over the same batches."""
    keras = model.network.with_weights(model.weights)
    keras.compile(optimizer, tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    for rows in plan.batches[: plan.steps[0]]:
        keras.train_on_batch(x[rows[rows >= 0]], y[rows[rows >= 0]])
    return keras.weights


def normalised(shape):
    return tf.keras.Sequential(
        [layers.Input(shape), layers.Dense(5, kernel_regularizer="l2"), layers.BatchNormalization()]
    )


def test_one_split_step_is_a_centralised_step(split_run, engine):
    federation = split_run.federation
    federation = federation.without(federation.rows()[25:])
    settings = dataclasses.replace(split_run.settings, rounds=1, engine=engine)
    start, plan = first_model(settings, federation), batches.shuffled([federation.rows()], [0], 32, 1, 0, 0)
    stepped = fit(settings, federation)
    assert stepped.history[0]["exchanges"] == 1
    assert all(np.abs(new - old).max() > 1e-4 for new, old in zip(stepped.model.weights, start.weights))
    expected = by_keras(start, federation.x, federation.y, plan, tf.keras.optimizers.SGD(0.1))
    assert_close(stepped.model.weights, expected)


def test_own_bottoms_and_optimiser_follow_centralised_training(table, options, engine):
    optimizer = tf.keras.optimizers.SGD(0.05, momentum=0.9)
    changes = {"rounds": 1, "engine": engine, "learning_rate": None, "client_optimizer": optimizer}
    run = tffu.train(table, bottoms={0: normalised}, **options | changes)
    federation = run.federation
    plan = batches.shuffled([federation.rows()], [0], 32, 1, 0, 0)
    assert run.model.network.statistics and (plan.batches[plan.steps[0] - 1] < 0).any()
    start = first_model(run.settings, federation)
    assert_close(run.model.weights, by_keras(start, federation.x, federation.y, plan, optimizer))


def test_dropout_in_a_bottom_follows_the_seed(table, options, engine):
    def bottom(shape):
        return tf.keras.Sequential([layers.Input(shape), layers.Dropout(0.5)])

    options = options | {"parties": 2, "rounds": 1, "bottoms": bottom}
    runs = [tffu.train(table, **options | {"engine": own}) for own in ("direct", engine)]
    assert_close(runs[0].model.weights, runs[1].model.weights)


def test_an_average_round_is_the_mean_of_masked_training(average_run, engine):
    federation = average_run.federation
    settings = dataclasses.replace(average_run.settings, rounds=1, engine=engine)
    start, trained = first_model(settings, federation), []
    for party, own in enumerate(positions(settings.parties, federation.encoder).values()):
        x = federation.x * np.isin(np.arange(federation.x.shape[1]), own)
        plan = batches.shuffled([federation.rows()], [party], 32, 1, 0, 0)
        trained.append(by_keras(start, x, federation.y, plan, tf.keras.optimizers.SGD(0.1)))
    assert_close(fit(settings, federation).model.weights, [np.mean(own, axis=0) for own in zip(*trained)])


def test_a_party_is_handed_its_own_columns_only(split_run):
    federation = split_run.federation
    handed = vertical.columns_by_party(split_run.settings, federation)
    assert split_run.settings.parties == {"0": ["a", "colour"], "1": ["b"], "2": ["c", "d"]}
    for columns, names in zip(handed, split_run.settings.parties.values(), strict=True):
        others = federation.encoder.groups.keys() - names
        own = federation.encoder.without_columns(others).transform(federation.dataset.features)
        np.testing.assert_array_equal(columns, own)


def test_the_tff_process_keeps_labels_at_the_server_and_columns_at_the_clients(split_run):
    pytest.importorskip("tensorflow_federated")
    from tffu.engines.tff_split import split_process
    from tffu.federated.split import Labels, Party, Request, split_learning

    algorithm = split_learning(split_run.model.network, "sgd", 32)
    process, federation = split_process(algorithm), split_run.federation
    _, labels, parties, _ = map(str, process.next.type_signature.parameter)
    assert labels == "<y=int32[?],weight=float32[?]>@SERVER"
    assert parties == "{<number=int32,state=float32[?],columns=float32[?,?]>}@CLIENTS"

    states = algorithm.initialize(split_run.model.weights).parties
    columns = vertical.columns_by_party(split_run.settings, federation)
    arguments = (
        Labels(tf.constant(federation.y), tf.ones(len(federation.y))),
        [Party(tf.constant(at), *own) for at, own in enumerate(zip(states, columns))],
        Request(tf.range(32), tf.zeros(2, tf.int64), tf.constant(0.1)),
    )
    with tffu.in_process():
        head = process.initialize()
        exchanged = process.next(head, *arguments)
    expected = vertical.direct_exchange(algorithm, tf.constant(head), *arguments)
    assert_close(tf.nest.flatten(exchanged), tf.nest.flatten(expected))


def test_the_parties_learn_together_what_none_can_alone(run):
    assert run.results["test_accuracy"] > 0.85
    assert (run.results["clients"], run.results["vertical"]) == (3, run.settings.vertical)


def test_split_counts_the_bytes_of_embeddings_and_gradients(split_run):
    assert split_run.results["bytes_per_round"] == split_run.results["train_rows"] * 3 * (4 + 64 + 64)


def test_a_saved_run_retrains_predicts_and_exports(run, table, tmp_path):
    dataclasses.replace(run).save(tmp_path / "run")
    opened = tffu.open_run(tmp_path / "run", data=table)
    assert_close(fit(opened.retraining(), opened.federation).model.weights, run.model.weights, 0)
    exported = tf.keras.models.load_model(tffu.export(opened, tmp_path / "model.keras"))
    probabilities = exported({name: tf.constant(table[[name]]) for name in table.columns[:-1]})
    np.testing.assert_allclose(probabilities, run.model.probabilities(run.federation.x), atol=1e-5)


def test_training_on_equals_unbroken_training(run, table, options):
    options = options | {"vertical": run.settings.vertical, "rounds": 5}
    further = tffu.train(from_=tffu.train(table, **options), rounds=7)
    assert_close(further.model.weights, run.model.weights, 0)


def test_resuming_keeps_the_optimisers_state(table, options, tmp_path, interrupt_and_resume):
    options = options | {"client_optimizer": "adam", "learning_rate": 0.01, "rounds": 4}
    resumed = interrupt_and_resume(table, tmp_path / "run", **options)
    assert_close(resumed.model.weights, tffu.train(table, **options).model.weights, 0)


def test_files_are_joined_on_the_id_for_training_and_prediction(table, tmp_path, capsys):
    keyed = table.assign(key=[f"k{at}" for at in range(len(table))])
    bank, shop = str(tmp_path / "bank.csv"), str(tmp_path / "shop.csv")
    keyed[["key", "a", "colour", "label"]].to_csv(bank, index=False)
    keyed[["key", "b", "c", "d"]].iloc[10:].sample(frac=1, random_state=0).to_csv(shop, index=False)
    common = ["--id", "key", "--rounds", "8", "--learning-rate", "0.1", "--engine", "direct", "--json"]
    assert not main(["train", bank, shop, "--parties", "files", "--out", str(tmp_path / "run"), *common])
    printed = capsys.readouterr()
    results = json.loads(printed.out)
    assert results["parties"] == {"bank": ["a", "colour"], "shop": ["b", "c", "d"]}
    assert results["test_accuracy"] > 0.85
    assert results["unmatched_rows"] == {"bank": 10, "shop": 0}
    assert "Party bank: left out 10 of 600 rows" in printed.err

    predicted = tffu.predict(tmp_path / "run", [shop, bank]).set_index("key")["prediction"]
    assert len(predicted) == 590
    assert (predicted == keyed.set_index("key")["label"][predicted.index]).mean() > 0.85


def test_a_party_may_hold_the_labels_alone(table):
    keyed = table.reset_index(names="key")
    frames = {"x": keyed[["key", "a"]], "y": keyed[["key", "b"]], "registry": keyed[["key", "label"]]}
    run = tffu.train(frames, parties="files", id="key", label="label", rounds=0, engine="direct")
    assert run.settings.parties == {"x": ["a"], "y": ["b"]}


@pytest.mark.parametrize("count", range(2, 8))
def test_a_number_of_parties_deals_every_column_once(count):
    dealt = assign(str(count), list("abcdefg")).values()
    assert [name for own in dealt for name in own] == list("abcdefg")
    assert len(dealt) == count and np.ptp([len(own) for own in dealt]) <= 1


def with_lambda(shape):
    return tf.keras.Sequential([layers.Input(shape), layers.Lambda(lambda x: 2 * x)])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"parties": 6}, "from 2 to the 5 columns"),
        ({"parties": "a,b"}, "takes a number"),
        ({"parties": "a,b/b/rest"}, "'b' is given to two parties"),
        ({"parties": "a/color/rest"}, "Did you mean 'colour'"),
        ({"parties": "a/b"}, "No party holds colour, c, d"),
        ({"parties": "a//rest"}, "Party 1 would hold no column"),
        ({"parties": "files", "id": "a"}, "two tables or more"),
        ({"vertical": "split"}, "need --parties"),
        ({"parties": 2, "clients_per_round": 1}, "does not apply to --vertical split"),
        ({"parties": 2, "vertical": "average", "bottoms": normalised}, "--bottoms does not apply"),
        ({"parties": 2, "bottoms": {"bank": normalised}}, "Unknown party 'bank'"),
        ({"parties": 2, "bottoms": lambda shape: 1}, "must be a Keras model"),
        ({"parties": 2, "bottoms": with_lambda}, "no Lambda layer"),
        ({"parties": 2, "model": "exact"}, "every column in one place"),
    ],
)
def test_bad_options_are_refused_by_name(table, given, message):
    with pytest.raises(tffu.InputError, match=message):
        tffu.train(table, engine="direct", **given)


def test_only_tables_are_shared_out():
    with pytest.raises(tffu.InputError, match="a table's columns"):
        tffu.train((np.ones((40, 3, 2)), np.arange(40) % 2), parties=2)


@pytest.mark.full_data
@pytest.mark.parametrize(("scheme", "least"), [("split", 0.85), ("average", 0.801)])
def test_adult_reaches_its_targets(scheme, least):
    parties = "age,workclass,fnlwgt/education,education-num,marital-status/rest"
    assert tffu.train("adult", parties=parties, vertical=scheme).results["test_accuracy"] >= least

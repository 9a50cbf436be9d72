"""Partitions, roles and encoders."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tffu.data import Column, Encoder, Role, Splitting, federate, load
from tffu.errors import InputError


def table(count=600, seed=0):
    rng = np.random.default_rng(seed)
    jobs = rng.choice(list("abcdef"), count)
    return pd.DataFrame({"pay": rng.normal(50, 9, count), "job": jobs, "label": np.arange(count) % 4})


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.integers(40, 200),
    st.integers(1, 20),
    st.sampled_from(
        ["iid", "dirichlet:0.01", "dirichlet:5", "shards:2", "feature:job", "feature:pay", "mixed:job"]
    ),
    st.integers(0, 2**40),
)
def test_every_client_trains_and_the_seed_fixes_the_split(count, clients, partition, seed):
    dataset, splitting = load(table(count)), Splitting(clients, partition)
    federation, again = federate(dataset, splitting, seed), federate(dataset, splitting, seed)
    own = [federation.rows(Role.TRAIN, client) for client in federation.clients]
    assert len(own) == clients and all(map(len, own))
    assert sorted(np.concatenate(own)) == federation.rows().tolist()
    assert np.array_equal(federation.client, again.client) and np.array_equal(federation.role, again.role)


def shares(partition, column, clients):
    frame = table(2400)
    federation = federate(load(frame, test=table(1200, 1)), Splitting(clients, partition))
    values = np.concatenate([frame[column], table(1200, 1)[column]])
    return [
        pd.crosstab(federation.client[rows], values[rows], normalize="index").to_numpy()
        for rows in (federation.rows(), federation.rows(Role.TEST))
    ]


def test_partitions_have_their_skew_in_training_and_test_rows_alike():
    assert np.abs(shares("iid", "label", 4)[0] - 0.25).max() < 0.06
    assert all(((side > 0).sum(axis=1) <= 2).all() for side in shares("shards:2", "label", 4))
    assert all(((side > 0).sum(axis=0) == 1).all() for side in shares("feature:job", "job", 3))
    assert (shares("mixed:job", "job", 3)[0] > 0).sum(axis=1).tolist() == [6, 3, 3]
    train, test = shares("dirichlet:0.3", "label", 3)
    assert train.max(axis=1).mean() > 0.45 and np.abs(train - test).max() < 0.05


def test_shares_are_as_asked():
    federation = federate(load(table(1000)), Splitting(reserve=0.25, test_fraction=0.2))
    assert np.bincount(federation.role).tolist() == [600, 200, 200]


def test_a_clients_split_depends_on_neither_values_nor_other_clients():
    both = federate(load({"ann": table(), "bo": table(seed=1)}), seed=3)
    alone = federate(load({"bo": table(seed=2)}), seed=3)
    assert np.array_equal(both.role[600:], alone.role)
    assert not np.array_equal(both.role[:600], alone.role)


def test_fewer_clients_keep_each_person_whole():
    dataset = load(table().assign(subject=np.arange(600) // 50))
    assert (
        (pd.crosstab(dataset.rows["client"], federate(dataset, Splitting(4)).client) > 0)
        .sum(axis=1)
        .eq(1)
        .all()
    )


def test_ten_thousand_tiny_clients_still_hold_rows_out():
    federation = federate(load(table(30_000)), Splitting(10_000))
    assert len(np.unique(federation.client[federation.rows()])) == 10_000
    assert len(federation.rows(Role.TEST)) == pytest.approx(6_000, rel=0.05)


@pytest.mark.parametrize(
    "options",
    [
        {"partition": "dirichlet"},
        {"partition": "shards:0"},
        {"partition": "idd"},
        {"partition": "feature:jb"},
        {"clients": 601},
    ],
)
def test_impossible_splits_are_refused(options):
    with pytest.raises(InputError):
        federate(load(table()), Splitting(**options))


def test_an_unknown_client_gets_the_nearest_name():
    with pytest.raises(InputError, match="Did you mean 'S006'"):
        federate(load({"S006": table(), "T7": table(seed=1)})).rows(client="S06")


def test_encoding_by_hand():
    frame = pd.DataFrame({"pay": [1.0, 5.0, np.nan], "job": ["b", "a", None], "label": ["y", "x", "x"]})
    encoder = Encoder.from_json(json.loads(json.dumps(Encoder.fit(load(frame)).to_json())))
    assert encoder.groups == {"pay": slice(0, 1), "job": slice(1, 4)}
    new = pd.DataFrame({"JOB": ["A", "unseen", None], "pay": [7, np.nan, 1]})
    assert encoder.transform(new).tolist() == [[2, 0, 1, 0], [0, 0, 0, 0], [-1, 1, 0, 0]]
    assert encoder.without_columns(["job"]).transform(new[["pay"]]).tolist() == [[2], [0], [-1]]


def test_recordings_and_arrays_are_standardised_on_training_rows():
    x = np.random.default_rng(0).normal(7, 3, (50, 4, 4, 2))
    federation = federate(load((x, np.arange(50) % 2)))
    train = x[federation.rows()]
    np.testing.assert_allclose(federation.x, (x - train.mean()) / train.std(), atol=1e-5)


@pytest.mark.parametrize("unfitted", [False, True])
def test_refitting_leaves_no_trace_of_forgotten_rows(unfitted):
    frame = table()
    forgotten = federate(load(frame)).rows()[:5]
    other = frame.copy()
    other.loc[forgotten] = [1e6, "spy", 9]
    encoders = []
    for dataset in (load(frame), load(other)):
        federation = federate(dataset, encoder=Encoder.unfitted(dataset) if unfitted else None)
        assert federation.without(forgotten).x is federation.x
        encoders.append(federation.without(forgotten).refit().encoder)
    assert encoders[0] == encoders[1] and "9" not in encoders[1].classes


def test_a_schema_clips_and_bins():
    columns = {"pay": {"bounds": [0, 10]}, "age": {"bins": [18, 65]}, "job": {"categories": ["a"]}}
    encoder = Encoder.from_schema({"classes": [0, 1], "columns": columns})
    rows = pd.DataFrame({"pay": [99, 2.5], "age": [18, 3], "job": ["a", "b"]})
    assert encoder.transform(rows).tolist() == [[1, 0, 1, 0, 1], [-0.5, 1, 0, 0, 0]]


def test_saved_keras_layers_encode_alike(tmp_path):
    import tensorflow as tf

    columns = (
        Column("net pay (€)", 3.0, 2.0),
        Column("clipped", 5.0, 5.0, bounds=(0.0, 10.0)),
        Column("binned", bins=(1.0, 2.5)),
        Column("job", categories=("?", "Köln", "b")),
        Column("hashed", buckets=8),
        Column("rank", 1.0, 2.0, categories=("a", "b"), ordinal=True),
    )
    encoder = Encoder("table", ("x", "y"), columns)
    numbers, words = [-4.0, 1.0, 2.5, 40.0, np.nan], ["Köln", "b", "new", "a", ""]
    rows = pd.DataFrame({column.name: words if column.is_text else numbers for column in columns})
    encoder.keras_preprocessing().save(tmp_path / "m.keras")
    model = tf.keras.models.load_model(tmp_path / "m.keras")
    assert not any("Lambda" in type(layer).__name__ for layer in model.layers)
    encoded = model({name: tf.constant(rows[[name]].to_numpy().tolist()) for name in rows})
    np.testing.assert_allclose(encoded, encoder.transform(rows), atol=1e-5)

"""Finding a run's rows again after people have moved, erased and added data."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tffu.data import Role, Roster, Splitting, extend, federate, join_parties, load, restore, write_simulated
from tffu.errors import InputError


def table(count=60, seed=0, people=("ann", "bo")):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"pay": rng.normal(size=count), "job": rng.choice(list("abc"), count)}).assign(
        client=np.resize(people, count), label=rng.choice(["x", "y"], count)
    )


def reopened(federation, data=None, **options):
    buffer = io.BytesIO()
    np.savez(buffer, **federation.roster().to_arrays())
    roster = Roster.from_arrays(np.load(io.BytesIO(buffer.getvalue()), allow_pickle=False))
    source = json.loads(json.dumps(federation.dataset.source))
    return restore(source if data is None else data, roster, federation.encoder, **options)


def assert_same_retained(one, other):
    for role in (Role.TRAIN, Role.RESERVED, Role.TEST):
        ours, theirs = one.rows(role), other.rows(role)
        np.testing.assert_array_equal(one.x[ours], other.x[theirs])
        np.testing.assert_array_equal(one.y[ours], other.y[theirs])
        np.testing.assert_array_equal(one.client[ours], other.client[theirs])
        np.testing.assert_array_equal(one.dataset.rows["id"][ours], other.dataset.rows["id"][theirs])


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.sets(st.integers(0, 39), max_size=20), st.booleans(), st.integers(0, 9))
def test_erasing_forgotten_rows_blocks_nothing(chosen, with_duplicates, seed):
    frame = table(seed=seed)
    frame["pay"] = frame["pay"].round(0 if with_duplicates else 6)
    federation = federate(load(frame), seed=seed)
    rows = federation.rows()[sorted(chosen)]
    after = federation.without(rows)
    restored = reopened(after, frame.drop(index=rows).sample(frac=1, random_state=seed))
    assert_same_retained(after, restored)
    assert np.array_equal(restored.roster().fingerprints, after.roster().fingerprints)
    returned = extend(restored, frame)
    assert len(returned.rows()) == len(after.rows())


def test_changed_training_rows_are_refused_by_client_or_reported():
    frame = table()
    federation = federate(load(frame))
    frame.loc[federation.rows(client="bo")[0], "pay"] += 1
    with pytest.raises(InputError, match="1 of client bo"):
        reopened(federation, frame)
    assert reopened(federation, frame, allow_missing=True).missing.counts() == {"bo": 1}


def test_moved_data_says_how_to_point_at_it(tmp_path):
    (tmp_path / "old").mkdir()
    table().to_csv(tmp_path / "old/t.csv")
    table(seed=1).to_csv(tmp_path / "old/held.csv")
    federation = federate(load(tmp_path / "old/t.csv", ignore=["job"], test=tmp_path / "old/held.csv"))
    assert_same_retained(federation, reopened(federation))
    (tmp_path / "old").rename(tmp_path / "new")
    with pytest.raises(InputError, match="--data PATH"):
        reopened(federation)
    assert_same_retained(federation, reopened(federation, tmp_path / "new/t.csv"))


@pytest.mark.parametrize("rate", [None, 20])
def test_windows_are_found_again_after_a_time_span_is_erased(tmp_path, rate):
    federation = federate(load(write_simulated(tmp_path, "har70plus", people=2, rows=7_000), rate=rate))
    rows = federation.dataset.rows
    span = (rows["client"] == "sim001") & (rows["last_line"] >= 333) & (rows["line"] <= 469)
    after = federation.without(np.flatnonzero(span))
    path = tmp_path / "sim001.csv"
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:332] + lines[469:]))
    restored = reopened(after)
    assert_same_retained(after, restored)
    assert len(restored.erased) == span.sum()
    assert len(extend(restored, tmp_path).rows()) == len(after.rows())


@pytest.mark.parametrize("name", ["{who}.csv", "{who}/day1.csv"])
def test_a_leaver_may_take_their_file(tmp_path, name):
    for who, frame in table().groupby("client"):
        path = tmp_path / name.format(who=who)
        path.parent.mkdir(exist_ok=True)
        frame.drop(columns="client").to_csv(path, index=False)
    federation = federate(load(tmp_path))
    after = federation.with_roles(np.where(federation.client == 0, Role.WITHDRAWN, federation.role))
    (tmp_path / name.format(who="ann")).unlink()
    assert_same_retained(after, reopened(after))


def test_a_forgotten_party_may_take_its_file(tmp_path):
    frame = table().rename_axis("key").reset_index()
    paths = {"bank": tmp_path / "bank.csv", "shop": tmp_path / "shop.csv"}
    frame[["key", "pay", "label"]].to_csv(paths["bank"], index=False)
    frame[["key", "job"]].to_csv(paths["shop"], index=False)
    federation = federate(join_parties(paths, id="key", label="label"))
    after = federation.with_encoder(federation.encoder.without_columns(["job"]))
    assert_same_retained(after, reopened(after))
    paths["shop"].unlink()
    assert_same_retained(after, reopened(after))


def test_new_rows_and_clients_join_and_are_found_again(tmp_path):
    table().to_csv(tmp_path / "old.csv", index=False)
    pd.concat([table()[:20], table(40, 1, ("bo", "cy"))]).to_csv(tmp_path / "new.csv", index=False)
    federation = federate(load(tmp_path / "old.csv"))
    federation = federation.without(federation.rows()[:3])
    grown = extend(federation, tmp_path / "new.csv")
    assert grown.clients == ("ann", "bo", "cy") and len(grown.dataset) == 100
    assert np.array_equal(grown.role[:60], federation.role) and grown.dataset.rows["id"].is_unique
    assert_same_retained(grown, reopened(grown))
    with pytest.raises(InputError, match="class 'z'"):
        extend(federation, table(seed=2).assign(label="z"))


def test_rows_without_a_client_never_go_to_a_leaver():
    federation = federate(load(table().drop(columns="client")), Splitting(3))
    federation = federation.without(federation.rows(client="1"))
    new = table(seed=1).drop(columns="client")
    assert set(extend(federation, new).client[60:]) == {0, 2}
    assert extend(federation, new, Splitting(2)).clients == ("0", "1", "2", "3", "4")


def test_an_altered_roster_is_refused():
    arrays = federate(load(table())).roster().to_arrays()
    with pytest.raises(InputError, match="damaged"):
        Roster.from_arrays({**arrays, "role": np.zeros_like(arrays["role"])})

"""Recordings: clocks, gaps, rates and windows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tffu.data import Role, Splitting, federate, load, write_simulated
from tffu.errors import InputError

START = pd.Timestamp("2024-03-24 14:00:00")


def walk(count=600, rate=50.0):
    """Two activities, with a gap of 10 s in the middle of the first."""
    at = np.arange(count)
    seconds = at / rate + 10 * (at >= count // 4)
    return pd.DataFrame(
        {"timestamp": START + pd.to_timedelta(seconds, "s"), "x": np.sin(seconds), "y": np.cos(seconds)}
    ).assign(label=np.where(at < count // 2, "walk", "sit"))


def since_start(stamps):
    return (stamps - START).dt.total_seconds()


CLOCKS = {
    "iso": lambda t: t,
    "iso with a zone": lambda t: (t + pd.Timedelta(hours=1)).map(lambda stamp: stamp.isoformat() + "+01:00"),
    "german": lambda t: t.dt.strftime("%d.%m.%Y %H:%M:%S,%f"),
    "british": lambda t: t.dt.strftime("%d/%m/%Y %H:%M:%S.%f"),
    "american": lambda t: t.dt.strftime("%m/%d/%Y %I:%M:%S.%f %p"),
    "whole seconds": lambda t: t.dt.floor("s"),
    "epoch seconds": lambda t: t.astype("int64") / 1e9,
    "epoch milliseconds": lambda t: t.astype("int64") // 10**6,
    "epoch nanoseconds": lambda t: t.astype("int64"),
    "spreadsheet days": lambda t: t.astype("int64") / 86_400e9 + 25_569,
    "elapsed seconds": since_start,
    "elapsed milliseconds": lambda t: (since_start(t) * 1000).round().astype(int),
    "time of day": lambda t: t.dt.strftime("%H:%M:%S.%f"),
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_every_clock_gives_the_same_windows(tmp_path, clock):
    frame = walk()
    frame.assign(timestamp=CLOCKS[clock](frame["timestamp"])).to_csv(tmp_path / "r.csv", index=False)
    dataset = load(tmp_path / "r.csv")
    starts = [0, 50, 150, 200, 300, 350, 400, 450, 500]
    assert dataset.rate == 50 and dataset.rows["line"].tolist() == [start + 2 for start in starts]
    np.testing.assert_allclose(dataset.features, [frame[["x", "y"]][s : s + 100] for s in starts], atol=1e-6)
    if dataset.clock.dated:
        assert dataset.rows["start"][2] == pytest.approx(dataset.moment("2024-03-24 14:00:13"), abs=1e-3)
    assert dataset.moment(dataset.clock.spell(dataset.rows["end"].to_numpy())[3]) == pytest.approx(
        dataset.rows["end"][3], abs=1e-3
    )


def test_an_open_date_is_refused_until_settled():
    frame = walk().assign(timestamp=lambda frame: frame["timestamp"].dt.strftime("01/02/%Y %H:%M:%S.%f"))
    with pytest.raises(InputError, match="--dates day-first"):
        load(frame)
    dataset = load(frame, dates="day-first")
    assert dataset.rows["start"][0] == dataset.moment("2024-02-01 14:00")


@pytest.mark.parametrize(
    "change",
    [lambda f: f[::-1], lambda f: f.sample(frac=1, random_state=0), lambda f: pd.concat([f[:70], f[69:]])],
)
def test_order_and_repeated_rows_do_not_matter(change):
    np.testing.assert_array_equal(load(change(walk())).features, load(walk()).features)


def test_a_long_table_may_interleave_people():
    table = pd.concat([walk().assign(subject="ann"), walk().assign(subject="bo", x=0.5)]).sort_index(
        kind="stable"
    )
    dataset = load(table.reset_index(drop=True))
    with pytest.raises(InputError, match="Add --client"):
        dataset.find_rows([10])
    assert dataset.clients == ("ann", "bo") and dataset.columns == ("x", "y")
    np.testing.assert_array_equal(dataset.features[dataset.rows["client"] == "ann"], load(walk()).features)


def test_different_rates_are_refused_then_resampled():
    people = {"ann": walk(), "bo": walk(1200, 100.0)}
    with pytest.raises(InputError, match=r"ann has 50 Hz and bo 100 Hz.*--rate 50"):
        load(people)
    dataset = load(people, rate=50)
    ann, bo = (dataset.features[dataset.rows["client"] == name] for name in people)
    np.testing.assert_allclose(bo, ann, atol=0.01)


def test_a_signal_without_a_clock_is_recognised_and_takes_are_kept_apart():
    frame = walk().drop(columns="timestamp")
    assert len(load(frame)) == 10
    assert load(frame, window=1).kind == "table"
    dataset = load(frame.assign(trial=np.arange(600) // 150))
    assert len(dataset) == 8 and dataset.columns == ("x", "y")


def test_a_pattern_takes_label_and_client_from_the_path(tmp_path):
    for name in ("wlk_7/sub_1", "wlk_8/sub_1", "sit_5/sub_1", "sit_5/sub_12"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        walk(200)[["x", "y"]].to_csv(tmp_path / f"{name}.csv")
    dataset = load(tmp_path / "{label}_{trial}/sub_{client}.csv")
    assert dataset.columns == ("x", "y")
    assert dataset.rows.groupby(["client", "label"], observed=True).size().to_dict() == {
        ("1", "sit"): 3,
        ("1", "wlk"): 6,
        ("12", "sit"): 3,
    }


def test_a_sample_names_every_window_that_holds_it():
    assert load(walk()).find_rows([360]).tolist() == [4, 5]
    assert load(walk(), stride=120).find_rows([2, 130]).tolist() == [0]
    with pytest.raises(InputError, match="no row '9000'"):
        load(walk()).find_rows([9000])


def test_short_recordings_still_have_rows_in_every_role():
    assert set(federate(load({"ann": walk(1400)})).role) >= {Role.TRAIN, Role.RESERVED, Role.TEST}


def test_too_short_stretches_are_explained():
    with pytest.raises(InputError, match=r"longest stretch .* has 60"):
        load(walk(120))


def test_simulated_folders_load_like_harth(tmp_path):
    dataset = load(write_simulated(tmp_path, "har70plus", people=3, rows=2_100))
    assert (dataset.shape, dataset.rate, len(dataset.clients)) == ((100, 6), 50, 3)
    assert dataset.rows["label"].value_counts().to_dict() == dict.fromkeys("1345678", 15)


BOUTS = st.lists(
    st.tuples(st.integers(1, 120), st.sampled_from(["a", "b", None]), st.booleans(), st.sampled_from("pq")),
    max_size=8,
)


def recording_of(bouts):
    """The one channel numbers the samples, so each window shows which it holds."""
    bouts = [(40, "a", True, "p"), (40, "b", False, "p"), (40, "a", True, "q"), *bouts]
    frame = pd.DataFrame(bouts, columns=["length", "label", "gap", "who"]).sort_values("who", kind="stable")
    frame = frame.loc[frame.index.repeat(frame["length"])]
    gap = frame["gap"].to_numpy() & ~frame.index.duplicated()
    jitter = np.random.default_rng(0).uniform(-0.002, 0.002, len(frame))
    seconds = np.arange(len(frame)) * 0.02 + gap.cumsum() + jitter
    stretch = (gap | (frame["label"].fillna("-") != frame["label"].fillna("-").shift()).to_numpy()).cumsum()
    table = frame[["label", "who"]].reset_index(drop=True).assign(time=seconds, x=np.arange(len(frame)) + 0.5)
    return table, stretch


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(BOUTS, st.integers(2, 20), st.integers(1, 25))
def test_windows_are_exactly_those_inside_unbroken_stretches(bouts, window, stride):
    table, stretch = recording_of(bouts)
    dataset = load(table, client="who", window=window, stride=stride)
    expected = [
        list(own[start : start + window])
        for own in table.groupby(stretch).indices.values()
        if pd.notna(table["label"][own[0]])
        for start in range(0, len(own) - window + 1, stride)
    ]
    assert dataset.features[..., 0].astype(int).tolist() == expected
    assert dataset.rows["label"].tolist() == [table["label"][samples[0]] for samples in expected]


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    BOUTS,
    st.integers(2, 12),
    st.integers(1, 12),
    st.sampled_from([None, "iid", "dirichlet:0.5"]),
    st.integers(0, 9),
)
def test_no_sample_has_two_roles_or_two_clients(bouts, window, stride, partition, seed):
    dataset = load(recording_of(bouts)[0], client="who", window=window, stride=stride)
    federation = federate(dataset, Splitting(clients=partition and 3, partition=partition), seed)
    holders = {}
    for row in np.flatnonzero(federation.role != Role.UNUSED):
        holder = (federation.client[row], federation.role[row])
        assert all(holders.setdefault(sample, holder) == holder for sample in dataset.features[row, :, 0])
    if partition is None:
        pairs = dataset.rows[["client", "label"]]
        assert len(pairs.iloc[federation.rows()].drop_duplicates()) == len(pairs.drop_duplicates())


@pytest.mark.parametrize("clock", ["iso", "german", "elapsed seconds", "time of day"])
@pytest.mark.parametrize("at", [3, 400])
def test_a_time_marked_missing_reads_as_an_empty_one(tmp_path, clock, at):
    frame = walk().assign(timestamp=lambda frame: CLOCKS[clock](frame["timestamp"]))
    frame["timestamp"] = frame["timestamp"].mask(frame.index == at)
    found = []
    for mark in ("", "NA"):
        frame.to_csv(tmp_path / "r.csv", index=False, na_rep=mark)
        found.append(load(tmp_path / "r.csv"))
    np.testing.assert_array_equal(found[0].features, found[1].features)
    assert found[0].notes == found[1].notes and f"no time: 1, from line {at + 2}" in found[1].notes[-1]

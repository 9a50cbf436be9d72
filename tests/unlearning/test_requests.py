import numpy as np
import pandas as pd
import pytest

import tffu
from tffu import InputError
from tffu.data import Role, write_simulated


def covered(run, role=Role.FORGOTTEN, **request):
    after = tffu.forget(run, method="none", **request).federation
    return set(after.dataset.rows["name"].iloc[after.rows(role)])


def names(run, role=Role.TRAIN):
    return set(run.federation.dataset.rows["name"].iloc[run.federation.rows(role)])


@pytest.mark.parametrize(
    "request_, query",
    [
        ({"client": "a"}, "client == 'a'"),
        ({"client": ["a", "d"]}, "client in ['a', 'd']"),
        ({"client": "a", "class_": "y"}, "client == 'a' and label == 'y'"),
        ({"class_": "x"}, "label == 'x'"),
        ({"rows": [f"k{n}" for n in range(20)]}, "index < 20"),
        (
            {"requests": [{"client": "d"}, {"client": "b", "class": "x"}, {"row": "k3"}]},
            "client == 'd' or (client == 'b' and label == 'x') or id == 'k3'",
        ),
    ],
)
def test_a_request_takes_its_rows_out_of_every_split(run, frame, request_, query):
    wanted = set(frame.query(query)["id"])
    assert covered(run, **request_) == wanted & names(run)
    assert covered(run, Role.WITHDRAWN, **request_) == wanted - names(run)


def test_a_fraction_is_a_seeded_share_of_the_clients_training_rows(run, frame):
    own = set(frame.query("client == 'b'")["id"]) & names(run)
    first, again, other = (covered(run, client="b", fraction=0.3, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert first < own and len(first) == round(0.3 * len(own))


@pytest.mark.parametrize("text", ["{0}\n{1}\n", "\ufeffID\r\n{0}\r\n\r\n {1}", "note,id\nasked,{0}\n,{1}\n"])
def test_a_file_of_rows_may_be_bare_headed_or_have_more_columns(run, tmp_path, text):
    wanted = sorted(names(run))[:2]
    (tmp_path / "rows.csv").write_text(text.format(*wanted), encoding="utf-8")
    assert covered(run, rows=tmp_path / "rows.csv") == set(wanted)


def test_a_file_of_requests_is_their_union_and_one_bad_line_refuses_all(run, tmp_path):
    file = tmp_path / "requests.csv"
    file.write_text("client,class,fraction\nd,,\na,x,\nb,,0.5\n")
    each = [{"client": "d"}, {"client": "a", "class_": "x"}, {"client": "b", "fraction": 0.5}]
    assert covered(run, requests=file) == set().union(*(covered(run, **one) for one in each))
    file.write_text("client,class\nd,\nnobody,x\n")
    with pytest.raises(InputError, match="Request 2: Unknown client 'nobody'"):
        covered(run, requests=file)


def test_a_time_span_takes_every_window_that_touches_it(tmp_path):
    write_simulated(tmp_path / "people", like="harth", people=2, rows=6000)
    run = tffu.train(tmp_path / "people", rounds=0, model="logistic", engine="direct")
    federation, client = run.federation, run.federation.clients[0]
    rows, own = federation.dataset.rows, federation.client == 0
    middle = rows.iloc[federation.rows(client=client)[10]]
    times = pd.read_csv(next((tmp_path / "people").glob(f"{client}*")))["timestamp"]
    line = middle["line"] + 10
    result = tffu.forget(run, method="none", client=client, since=times[line - 2], until=times[line + 3])
    touching = own & (rows["line"] <= line + 5) & (rows["last_line"] >= line)
    assert touching.sum() >= 2
    assert np.array_equal(np.isin(result.federation.role, (Role.FORGOTTEN, Role.WITHDRAWN)), touching)


@pytest.mark.parametrize(
    "options, message",
    [
        ({}, "Say what to forget"),
        ({"client": []}, "names nothing"),
        ({"client": "e"}, "Unknown client"),
        ({"class_": "w"}, "Unknown class"),
        ({"client": "d", "class_": "x"}, "Nothing to forget"),
        ({"client": "a", "fraction": 1e-4}, "Nothing to forget"),
        ({"client": list("abcd")}, "no training rows"),
        ({"class_": ["x", "y"]}, "only the class 'z'"),
        ({"client": "a", "fraction": 1.5}, "--fraction must be"),
        ({"client": "a", "lambda_": 1.1}, "--lambda must be between 0 and 1"),
        ({"client": "a", "since": "5"}, "has no times"),
        ({"rows": ["k1"], "class_": "x"}, "cannot be combined"),
        ({"rows": ["k9999"]}, "has no row"),
        ({"rows": "absent.csv"}, "Cannot read"),
        ({"backdoored": True}, "no backdoor"),
        ({"client": "a", "method": "retrian"}, "Did you mean 'retrain'"),
        ({"client": "a", "method": "retrain", "steps": 3}, "takes no --steps"),
        ({"client": "a", "method": "kl", "learning_rate": 1e30}, "NaN or infinite"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(run, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        tffu.forget(run, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_requests_add_up_and_the_source_stays_as_it_was(frame, train, tmp_path):
    frame.to_csv(tmp_path / "data.csv", index=False)
    train(tmp_path / "data.csv", out=tmp_path / "first", rounds=2, keep_history=True)
    files = {file: file.read_bytes() for file in (tmp_path / "first").iterdir()}
    second = tffu.forget(tmp_path / "first", tmp_path / "second", client="d")
    tffu.forget(tmp_path / "second", tmp_path / "third", client="a", class_="x", method="finetune")
    assert files == {file: file.read_bytes() for file in (tmp_path / "first").iterdir()}
    assert "still carries the data" in second.summary()["notes"][-1]
    third = tffu.open_run(tmp_path / "third")
    assert [one["text"] for one in third.deletions] == [
        "all the rows of client d",
        "the rows of client a in class x",
    ]
    assert not third.attachments
    for out, message in (
        ("fourth", "forgotten already"),
        ("second", "already exists"),
        ("third/in", "inside"),
    ):
        with pytest.raises(InputError, match=message):
            tffu.forget(third, tmp_path / out, client="d")


@pytest.mark.parametrize(
    "query, request_",
    [
        ("client == 'd'", {"client": "d"}),
        ("client == 'a' and label == 'y'", {"client": "a", "class_": "y"}),
        ("index < 30", {"rows": [f"k{n}" for n in range(30)]}),
        ("index < 30", {"erased": True}),
    ],
)
def test_rows_erased_before_the_request_are_forgotten_by_retraining(frame, train, query, request_):
    run, erased = train(frame, rounds=2), frame.query(query)
    later = tffu.open_run(run, data=frame.drop(erased.index))
    result = tffu.forget(later, **request_)
    expected = tffu.forget(run, rows=erased["id"], method="retrain")
    assert result.summary()["method"] == "retrain"
    assert (
        result.summary()["forgotten_rows"]
        == result.summary()["erased_rows"]
        == len(set(erased["id"]) & names(run))
    )
    assert any("no audit can test" in note for note in result.summary()["notes"])
    assert all(map(np.array_equal, result.model.weights, expected.model.weights))
    with pytest.raises(InputError, match="have been erased"):
        tffu.forget(later, method="kl", **request_)


@pytest.mark.parametrize("request_", [{"client": "a"}, {"client": "d", "fraction": 0.5}, {"class_": "z"}])
def test_rows_that_changed_outside_the_request_are_refused(run, frame, request_):
    changed = frame.assign(p=frame["p"].mask(frame.index >= 1040, 0.5))
    with pytest.raises(InputError, match="changed since training"):
        tffu.forget(tffu.open_run(run, data=changed), **request_)

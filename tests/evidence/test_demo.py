import functools

import pytest

import tffu
from tffu.cli.demo import demo


def test_the_demo_runs_beside_an_earlier_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tffu, "train", functools.partial(tffu.train, model="mlp", rounds=2, engine="direct"))
    earlier = tmp_path / "tffu-demo" / "report.html"
    earlier.parent.mkdir()
    earlier.write_text("kept")
    with pytest.raises(tffu.InputError, match="already exists"):
        demo(earlier.parent)
    result = demo()
    assert earlier.read_text() == "kept" and result.summary()["out"] == "tffu-demo-2"
    assert result.audit.verdict in str(result)
    assert "backdoor" in result.report.read_text()

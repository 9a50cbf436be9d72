from pathlib import Path

import pytest


@pytest.fixture
def root(monkeypatch, tmp_path):
    """The repository, with experiments/ importable and no data set at hand."""
    root = Path(__file__).parents[2]
    monkeypatch.syspath_prepend(root / "experiments")
    monkeypatch.setenv("TFFU_DATA", str(tmp_path / "data"))
    yield root
    assert not (tmp_path / "data").exists(), "a small run tried to download"

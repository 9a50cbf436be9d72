import os
from pathlib import Path

import pytest

import tffu

tffu.configure()


def pytest_configure(config):
    config.addinivalue_line("markers", "full_data: needs HAPT, Adult and MNIST in $TFFU_DATA")


def pytest_collection_modifyitems(items):
    folder = Path(os.environ.get("TFFU_DATA", "/nonexistent"))
    if not all((folder / name).is_dir() for name in ("hapt", "adult", "mnist")):
        for item in items:
            if item.get_closest_marker("full_data"):
                item.add_marker(pytest.mark.skip(reason="TFFU_DATA does not hold the full data sets"))


@pytest.fixture
def interrupt_and_resume(monkeypatch):
    """`tffu.train`, interrupted after its second round and then resumed."""
    from tffu.runs.checkpoints import Checkpoint

    offer, offered = Checkpoint.offer, []

    def interrupted(self, progress):
        self._due = 0
        offer(self, progress)
        offered.append(len(progress.history))
        if offered == [1, 2]:
            raise KeyboardInterrupt

    def train(data, out, **options):
        monkeypatch.setattr(Checkpoint, "offer", interrupted)
        with pytest.raises(KeyboardInterrupt):
            tffu.train(data, out, **options)
        resumed = tffu.train(data, out, resume=True, **options)
        assert offered == list(range(1, resumed.settings.rounds + 1))
        return resumed

    return train

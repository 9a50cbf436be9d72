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

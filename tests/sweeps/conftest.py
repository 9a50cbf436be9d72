import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def table(tmp_path, monkeypatch):
    """A simulated table, at a path that is valid only from the working directory."""
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=(240, 3))
    frame = pd.DataFrame(x, columns=["a", "b", "c"]).assign(
        client=np.repeat(["ann", "bo", "cy"], 80), label=np.where(x[:, 0] + x[:, 1] > 0, "yes", "no")
    )
    frame.to_csv("table.csv", index=False)
    return frame

import numpy as np
import pandas as pd
import pytest

import tffu


@pytest.fixture(scope="package")
def frame():
    """Simulated: four clusters for three classes. Client d alone holds the fourth, far from its class."""
    generator = np.random.default_rng(0)
    centers = np.array([[0, 0], [5, 0], [0, 5], [11, 0]])
    cluster = np.r_[generator.integers(3, size=900), np.full(150, 3)]
    points = np.c_[centers[cluster], np.zeros((1050, 3))] + generator.normal(size=(1050, 5))
    table = pd.DataFrame(points.round(4), columns=["p", "q", "r", "s", "t"])
    return table.assign(
        id=[f"k{number}" for number in range(1050)],
        client=np.r_[generator.choice(list("abc"), 900), ["d"] * 150],
        label=np.array(["x", "y", "z", "z"])[cluster],
    )


@pytest.fixture(scope="package")
def train():
    def train(data, **options):
        return tffu.train(data, **{"id": "id", "engine": "direct", "rounds": 60, "eval_every": 0, **options})

    return train


@pytest.fixture(scope="package")
def run(frame, train):
    return train(frame, keep_history=True)

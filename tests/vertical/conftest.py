import importlib.util

import numpy as np
import pandas as pd
import pytest

import tffu

ENGINES = ["direct", *(["tff"] if importlib.util.find_spec("tensorflow_federated") else [])]


@pytest.fixture(params=ENGINES)
def engine(request):
    return request.param


@pytest.fixture(scope="session")
def table():
    """Simulated rows whose label needs a column of each party. The parties' columns interleave."""
    generator, count = np.random.default_rng(0), 600
    frame = pd.DataFrame(generator.normal(size=(count, 4)).round(3), columns=["a", "b", "c", "d"])
    frame.insert(2, "colour", generator.choice(["crimson", "teal", "ochre"], count))
    frame.loc[7, "colour"] = "mauve"
    score = frame["a"] + frame["b"] + frame["d"] + (frame["colour"] == "teal")
    return frame.assign(label=np.where(score > 0.3, "yes", "no"))


@pytest.fixture(scope="session")
def options():
    return {"parties": "a,colour/b/rest", "rounds": 12, "learning_rate": 0.1, "engine": "direct"}


@pytest.fixture(scope="session")
def split_run(table, options):
    return tffu.train(table, **options)


@pytest.fixture(scope="session")
def average_run(table, options):
    return tffu.train(table, vertical="average", **options)


@pytest.fixture(params=["split", "average"])
def run(request):
    return request.getfixturevalue(f"{request.param}_run")

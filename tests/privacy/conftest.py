import numpy as np
import pandas as pd
import pytest

from tffu.privacy import Table, read_schema

SCHEMA = {
    "classes": ["no", "yes"],
    "columns": {
        "dose": {"bounds": [0, 10], "bins": 5},
        "ward": {"categories": ["a", "b", "c"]},
        "shoe": {"bounds": [30, 50], "bins": 4},
    },
}


def simulate(rows, seed=0):
    """The outcome follows dose most, ward a little, and shoe not at all."""
    random = np.random.default_rng(seed)
    dose, ward = random.uniform(0, 10, rows), random.choice(list("abc"), rows)
    logit = 1.2 * (dose - 5) + 1.5 * (ward == "a") - 0.5
    outcome = np.where(random.logistic(size=rows) < logit, "yes", "no")
    return pd.DataFrame({"dose": dose, "ward": ward, "shoe": random.uniform(30, 50, rows), "label": outcome})


@pytest.fixture(scope="session")
def schema():
    return SCHEMA


@pytest.fixture(scope="session")
def patients():
    return simulate


@pytest.fixture(scope="session")
def table():
    def make(rows, seed=0):
        frame = simulate(rows, seed)
        return Table.from_frame(frame, frame["label"], read_schema(SCHEMA))

    return make

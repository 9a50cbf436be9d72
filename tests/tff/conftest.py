import importlib.util

import numpy as np
import pandas as pd
import pytest

collect_ignore_glob = [] if importlib.util.find_spec("tensorflow_federated") else ["*.py"]


@pytest.fixture(autouse=True)
def in_process():
    """Outside this context a computation would start TFF's worker, which opens a port."""
    pytest.importorskip("tensorflow_federated")
    import tffu

    with tffu.in_process():
        yield


@pytest.fixture(scope="session")
def table():
    """Simulated rows of three clients of unequal size."""
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(240, 4)), columns=list("abcd"))
    return frame.assign(client=np.repeat(list("pqr"), [40, 80, 120]), label=frame["a"] + frame["b"] > 0)

import pytest
from support import table

import tffu


@pytest.fixture
def saved(tmp_path):
    table().to_csv(tmp_path / "data.csv", index=False)
    return tffu.train(tmp_path / "data.csv", tmp_path / "run", model="logistic", rounds=3)

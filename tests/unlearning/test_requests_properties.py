import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import table

import tffu
from tffu.data import Role

FRAME = table()
REQUESTS = st.fixed_dictionaries(
    {"client": st.lists(st.sampled_from(["site0", "site1", "site2"]), min_size=1, unique=True)},
    optional={"class_": st.sampled_from(["yes", "no"]), "fraction": st.floats(0.1, 0.9)},
)


@pytest.fixture(scope="module")
def trained():
    return tffu.train(FRAME, model="logistic", rounds=1, engine="direct")


@settings(max_examples=25, deadline=None, derandomize=True)
@given(requests=st.lists(REQUESTS, min_size=1, max_size=3))
def test_a_request_changes_only_what_it_names_and_nothing_returns(trained, requests):
    run = trained
    for request in requests:
        before = run.federation.role
        named = FRAME["client"].isin(request["client"]).to_numpy()
        named = named & (FRAME["label"] == request.get("class_", FRAME["label"])).to_numpy()
        sizes = FRAME["client"][named & (before == Role.TRAIN)].value_counts()
        if not (expected := np.round(request.get("fraction", 1) * sizes).sum()):
            with pytest.raises(tffu.InputError, match="Nothing to forget"):
                tffu.forget(run, method="none", **request)
            continue
        run = tffu.forget(run, method="none", **request)
        after = run.federation.role
        assert (after[~named] == before[~named]).all()
        assert (after[before == Role.FORGOTTEN] == Role.FORGOTTEN).all()
        assert np.sum(after == Role.FORGOTTEN) - np.sum(before == Role.FORGOTTEN) == expected
        if "fraction" not in request:
            assert np.isin(after[named], (Role.FORGOTTEN, Role.WITHDRAWN)).all()

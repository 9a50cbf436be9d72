"""The setting of the paper on task-specific adaptive differential privacy, shared by RQ1 to RQ4.

The paper leaves these open: the network is 14-64-32-2, trained by plain FedAvg; noise is added in each
column's raw units; accuracy is on the clean adult.test; the mixed split has one iid client and two skewed.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from harness import Options, read_published, run
from matplotlib.axes import Axes

import tffu
from tffu.data import Dataset, simulated_census
from tffu.privacy import read_schema
from tffu.report import plots
from tffu.report.drawing import MUTED
from tffu.sweeps import curves

# The paper's mechanism, which has no guarantee, and the sound one, whose ε is true.
MECHANISMS = ["paper-adaptive", "adaptive"]
# Without noise: on the paper's 14 numbers, and on one-hot columns, which is how the sound mechanisms read.
BASELINES = {"no noise": {"privacy": "paper-laplace", "epsilon": 1e4}, "no noise, one-hot": {}}
PARTIES = "age,workclass,fnlwgt/education,education-num,marital-status/rest"
SPLITS = {
    "iid": {"partition": "iid"},
    "non-iid": {"partition": "feature:occupation"},
    "mixed": {"partition": "mixed:occupation"},
    "vertical": {"parties": PARTIES, "vertical": "average"},
}
ROUNDS = [5, 10, 20]
SCORES = ["test_accuracy", "test_auc"]


@functools.cache
def census(quick: bool) -> Dataset:
    if not quick:
        return tffu.load("adult")
    return tffu.load(simulated_census(1500), test=simulated_census(500, seed=1))


def epsilons(options: Options) -> list[float]:
    return [1.0] if options.quick else [0.1, 1.0, 10.0]


def train(
    data: Dataset,
    mechanism: str,
    epsilon: float,
    split: str,
    clients: int,
    units: str,
    explainer: str,
    **options: Any,
) -> "tffu.Run":
    if mechanism in BASELINES:
        privacy = BASELINES[mechanism]
    else:
        reading = {"units": units} if mechanism.startswith("paper") else {"schema": read_schema("adult")}
        privacy = {"privacy": mechanism, "epsilon": epsilon, **reading}
    if mechanism.endswith("adaptive"):
        options["explainer"] = explainer
    options |= SPLITS[split] | ({} if split == "vertical" else {"clients": clients})
    return tffu.train(data, **privacy, **options)


def curve(**settings: Any) -> "tffu.Run":
    """One run serves 5, 10 and 20 rounds, since a client releases its noisy rows once."""
    return train(rounds=ROUNDS[-1], eval_every=1, **settings)


def trials(options: Options, *grids: dict[str, Any], cell: Any = curve) -> pd.DataFrame:
    """Every cell states every setting, so that the four experiments find each other's runs."""
    usual = {"epsilon": epsilons(options), "split": "iid", "clients": 3, "units": "raw", "explainer": "shap"}
    return run(options, cell, *({"data": census(options.quick), **usual, **grid} for grid in grids))


def baselines(**grid: Any) -> dict[str, Any]:
    return {**grid, "mechanism": list(BASELINES), "epsilon": np.inf}


def majority(options: Options) -> float:
    """The test accuracy of always answering the commonest class."""
    rows = census(options.quick).rows
    return float(rows.loc[rows["is_test"], "label"].value_counts(normalize=True).max())


def mark_majority(options: Options, ax: Axes) -> None:
    share = majority(options)
    ax.axhline(share, color=MUTED, linestyle=":")
    place = {"xycoords": ax.get_yaxis_transform(), "ha": "right", "va": "top"}
    ax.annotate("majority class", (1, share - 0.001), fontsize="x-small", color=MUTED, **place)


def with_majority(options: Options, found: pd.DataFrame) -> pd.DataFrame:
    line = {"mechanism": "majority class", "metric": SCORES, "mean": [majority(options), 0.5]}
    return pd.concat([found, pd.DataFrame(line)])


def majority_note(found: pd.DataFrame) -> str:
    accuracy, auc = found.loc[found["mechanism"] == "majority class", "mean"]
    return f"The majority class scores {accuracy:.1%}, with an AUC of {auc:g}."


def at_rounds(results: pd.DataFrame) -> pd.DataFrame:
    rounds = curves(results)
    return rounds[rounds["round"].isin(ROUNDS)]


def draw_by_epsilon(options: Options, rounds: pd.DataFrame, axes: Sequence[Axes], title: str) -> None:
    """The last round's accuracy and AUC in one setting, with the published accuracy."""
    theirs = read_published("privacy_accuracy").merge(rounds[["split", "clients"]].drop_duplicates())
    both = pd.concat([rounds, theirs.assign(mechanism="published")]).query("round == 20")
    both["mechanism"] = both["mechanism"].replace(dict(zip(BASELINES, MECHANISMS)))
    both["ε"] = both["epsilon"].map("{:g}".format).replace("inf", "no noise")
    mark_majority(options, axes[0])
    for ax, score in zip(axes, SCORES):
        plots.means(both.sort_values("epsilon", kind="stable"), "ε", score, "mechanism", ax)
    axes[0].set_title(title)

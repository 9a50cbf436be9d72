"""RQ2 (Figure 3, Table 2) of the privacy paper: SHAP, LIME and ELI5 by importances, accuracy and cost.

Three iid clients and 20 rounds. privacy_trials.py states what else the paper leaves open.
"""

import time
from typing import Any

import pandas as pd
from harness import Options, main, panels, save, summarised, table
from privacy_trials import (
    MECHANISMS,
    SCORES,
    epsilons,
    majority_note,
    mark_majority,
    train,
    trials,
    with_majority,
)

from tffu.options.privacy import EXPLAINERS
from tffu.report import plots

COLUMNS = ["age", "education-num", "marital-status"]


def explained(explainer: str, seed: int, **settings: Any) -> dict[str, float]:
    """The processor time of explaining one client's model, once the library is imported."""
    from tffu.privacy.local_importances import explain_network

    run = train(explainer=explainer, seed=seed, rounds=1, **settings)
    model, federation = run.model, run.federation
    job = (explainer, model.network, model.weights, federation, federation.rows(client="0"), seed)
    explain_network(*job)
    began = time.process_time()
    explain_network(*job)
    return {"seconds": time.process_time() - began}


def experiment(options: Options) -> pd.DataFrame:
    grid = {"mechanism": MECHANISMS, "explainer": list(EXPLAINERS)}
    results = trials(options, {**grid, "epsilon": epsilons(options)[:2]})
    costs = trials(options, {**grid, "mechanism": "no noise", "epsilon": float("inf")}, cell=explained)
    steering = trials(options, {**grid, "epsilon": 1.0}, cell=steering_importances)

    figure, axes = panels(2, 3, sharey="col")
    figure.set_figwidth(12.5)
    results["ε"] = results["epsilon"].map("{:g}".format)
    for row, mechanism in zip(axes, MECHANISMS):
        own = steering[(steering["mechanism"] == mechanism) & steering["column"].isin(COLUMNS)]
        plots.means(own, "column", "importance", "explainer", row[0])
        for ax, score in zip(row[1:], SCORES):
            plots.means(results[results["mechanism"] == mechanism], "ε", score, "explainer", ax)
        mark_majority(options, row[1])
        row[1].set_title(mechanism)
    save(options, figure)

    keys = ["mechanism", "explainer"]
    parts = [
        summarised(results, SCORES, [*keys, "epsilon"], "privacy_explainers"),
        summarised(steering, ["importance"], [*keys, "column"]),
        summarised(costs, ["seconds"], ["explainer"]),
    ]
    return with_majority(options, pd.concat(parts))


def steering_importances(**settings: Any) -> pd.DataFrame:
    """Those that steered the noise, averaged over the clients."""
    from tffu.privacy import importances

    return importances(train(rounds=1, **settings)).groupby("column", as_index=False)["importance"].mean()


def tables(found: pd.DataFrame) -> list[str]:
    keys = ["mechanism", "explainer"]
    return [
        table(found, keys, ["metric", "epsilon"]),
        majority_note(found),
        table(found[found["column"].isin(COLUMNS)], keys, ["metric", "column"]),
        table(found[found["metric"] == "seconds"], ["metric"], ["explainer"]),
    ]


if __name__ == "__main__":
    main(__file__, experiment, tables, __doc__)

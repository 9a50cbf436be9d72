"""RQ4 (Table 3, Figures 5 to 7) of the privacy paper: iid, non-iid, mixed and vertical splits.

Three clients or parties. Importances are those of each client's own model, at ε = 1.
privacy_trials.py states what the paper leaves open.
"""

from typing import Any

import pandas as pd
from harness import Options, main, panels, save, summarised, table
from privacy_trials import (
    MECHANISMS,
    SCORES,
    SPLITS,
    at_rounds,
    baselines,
    draw_by_epsilon,
    majority_note,
    train,
    trials,
    with_majority,
)

from tffu.report import plots

HORIZONTAL = ["age", "education-num", "marital-status", "hours-per-week"]


def tracked(**settings: Any) -> pd.DataFrame:
    from tffu.privacy import importances

    return importances(train(rounds=5, explain_every=5, eval_every=0, **settings)).query("round > 0")


def draw_importances(options: Options, found: pd.DataFrame, mechanism: str) -> None:
    found = found[(found["split"] == "vertical") | found["column"].isin(HORIZONTAL)]
    figure, axes = panels(found["split"].nunique(), 2, sharey="row")
    figure.set_figwidth(11)
    for row, (split, own) in zip(axes, found[found["mechanism"] == mechanism].groupby("split", sort=False)):
        for ax, (number, shown) in zip(row, own.groupby("round")):
            plots.means(
                shown.assign(client="client " + shown["client"]), "column", "importance", "client", ax
            )
            ax.set(title=f"{mechanism}, {split}, round {number}", xlabel="")
    save(options, figure, f"importances_{mechanism}")


def disagreement(found: pd.DataFrame) -> pd.DataFrame:
    """Total variation of the importances: from the clients' mean in round 1, and from round 1 to round 5."""
    keys = ["split", "mechanism", "seed"]
    wide = found.pivot_table("importance", [*keys, "client", "column"], "round", sort=False)
    apart = wide[1] - wide[1].groupby([*keys, "column"]).transform("mean")
    gaps = pd.DataFrame({"between_clients": apart, "between_rounds": wide[5] - wide[1]}).abs() / 2
    gaps = gaps.groupby([*keys, "client"], sort=False).sum().groupby(keys, sort=False).mean().reset_index()
    return gaps.assign(between_clients=gaps["between_clients"].where(gaps["split"] != "vertical"))


def experiment(options: Options) -> pd.DataFrame:
    splits = ["mixed", "vertical"] if options.quick else list(SPLITS)
    grid = {"mechanism": MECHANISMS, "split": splits}
    rounds = at_rounds(trials(options, grid, baselines(split=splits)))
    figure, axes = panels(2, len(splits), sharey="row")
    for column, split in zip(axes.T, splits):
        draw_by_epsilon(options, rounds[rounds["split"] == split], column, f"{split}, 20 rounds")
    save(options, figure)
    importances = trials(options, {**grid, "epsilon": 1.0}, cell=tracked)
    for mechanism in MECHANISMS:
        draw_importances(options, importances, mechanism)

    scores = summarised(
        rounds, SCORES, ["split", "clients", "mechanism", "epsilon", "round"], "privacy_accuracy"
    )
    gaps = summarised(
        disagreement(importances), ["between_clients", "between_rounds"], ["split", "mechanism"]
    )
    return with_majority(options, pd.concat([scores, gaps]))


def tables(found: pd.DataFrame) -> list[str]:
    shown = found.query("split != 'iid' and (metric == 'test_accuracy' or round == 20)")
    return [
        table(shown, ["split", "mechanism", "epsilon"], ["metric", "round"]),
        majority_note(found),
        table(found[found["metric"].str.startswith("between")], ["split"], ["mechanism", "metric"]),
    ]


if __name__ == "__main__":
    main(__file__, experiment, tables, __doc__)

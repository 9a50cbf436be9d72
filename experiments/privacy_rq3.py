"""RQ3 (Figure 4) of the privacy paper: adaptive noise against plain Laplace, DPGAN and DP-SGD, by round.

A lead is the mean difference over the 20 rounds, positive where the adaptive mechanism is better.
Three iid clients. The noise's units are varied here; privacy_trials.py states the other open choices.
"""

import pandas as pd
from harness import Options, main, panels, save, summarised, table
from privacy_trials import SCORES, majority_note, mark_majority, trials, with_majority

from tffu.report import plots
from tffu.sweeps import curves

PAPERS = ["paper-adaptive", "paper-laplace"]
SOUND = ["adaptive", "laplace", "dpgan", "dpsgd"]
RIVALS = pd.DataFrame(
    {
        "mechanism": ["paper-adaptive"] * 2 + ["adaptive"] * 3,
        "rival": ["paper-laplace", "dpgan", "laplace", "dpgan", "dpsgd"],
    }
)


def leads(rounds: pd.DataFrame) -> pd.DataFrame:
    keys = ["units", "epsilon", "seed"]
    means = rounds.groupby(["mechanism", *keys], as_index=False)[["test_accuracy", "test_loss"]].mean()
    rivals = means.rename(columns={"mechanism": "rival"})
    pairs = RIVALS.merge(means).merge(rivals, on=["rival", *keys], suffixes=("", "_rival"))
    return pairs.assign(
        lead_in_accuracy=pairs["test_accuracy"] - pairs["test_accuracy_rival"],
        lead_in_loss=pairs["test_loss_rival"] - pairs["test_loss"],
    )


def experiment(options: Options) -> pd.DataFrame:
    results = trials(options, {"mechanism": PAPERS + SOUND}, {"mechanism": PAPERS, "units": "standardised"})
    rounds = curves(results)
    figure, axes = panels(3, rounds["epsilon"].nunique(), sharey="row")
    for column, (epsilon, own) in zip(axes.T, rounds[rounds["units"] == "raw"].groupby("epsilon")):
        for ax, score in zip(column, [*SCORES, "test_loss"]):
            plots.means(own, "round", score, "mechanism", ax)
        column[0].set_title(f"ε = {epsilon:g}")
        mark_majority(options, column[0])
    if not options.quick:  # laplace, near chance, would flatten the other lines; AUC and loss show it
        axes[0, 0].set_ylim(0.7, 0.87)
    save(options, figure)

    keys, metrics = ["mechanism", "units", "epsilon"], ["lead_in_accuracy", "lead_in_loss"]
    ahead = summarised(leads(rounds), metrics, [*keys, "rival"], "privacy_leads")
    return with_majority(options, pd.concat([summarised(results, [*SCORES, "test_loss"], keys), ahead]))


def tables(found: pd.DataFrame) -> list[str]:
    found["units"] = found["units"].where(found["mechanism"].isin(PAPERS), "")
    return [
        table(found[found["metric"].isin(SCORES)], ["mechanism", "units"], ["metric", "epsilon"]),
        majority_note(found),
        table(found, ["mechanism", "rival", "units"], ["metric", "epsilon"]),
    ]


if __name__ == "__main__":
    main(__file__, experiment, tables, __doc__)

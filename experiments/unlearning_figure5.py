"""Figure 5 of the unlearning paper: each client's test accuracy by λ, with reserved rows against noise.

The table gives the change from the target model: over all test rows, and for the client that loses most.
unlearning_trials.py states the clients, forgotten rows and windows, which the paper leaves open.
"""

import pandas as pd
from harness import Options, main, panels, save, summarised, table
from unlearning_trials import STEPS, THIRD_PARTIES, trials

from tffu.report import plots


def experiment(options: Options) -> pd.DataFrame:
    results = trials(options)
    results = results[results["steps"].fillna(STEPS) == STEPS]
    clients = list(results.filter(regex=r"^client_\d"))
    long = results.melt(["dataset", "model", "lambda_"], clients, "client", "accuracy")
    long["client"] = long["client"].str.removeprefix("client_").astype(int)
    long["line"] = ("λ = " + long["lambda_"].astype(str)).where(long["lambda_"].notna(), long["model"])
    # Seven overlapping intervals would hide the lines, so the figure shows the means alone.
    long = long.groupby(["dataset", "model", "line", "client"], sort=False, as_index=False)["accuracy"].mean()
    figure, axes = panels(long["dataset"].nunique(), 2, sharey="row")
    figure.set_size_inches(10, 2.3 * len(axes))
    for row, (name, own) in zip(axes, long.groupby("dataset", sort=False)):
        for ax, third_party in zip(row, THIRD_PARTIES):
            shown = own[own["model"].isin(["target", "retrain", third_party])]
            plots.means(shown, "client", "accuracy", "line", ax)
            ax.set_title(f"{name}: {third_party}")
        low = own["accuracy"].min()
        row[0].set_ylim(low - 0.05 * (1 - low) - 0.001, 1 + 0.05 * (1 - low) + 0.001)
    save(options, figure)

    scores = results.set_index("cell")[["test_accuracy", *clients]]
    change = scores - scores[results["model"].eq("target").to_numpy()].loc[scores.index].to_numpy()
    results = results.assign(
        overall_accuracy=change["test_accuracy"].to_numpy(),
        worst_client_accuracy=change[clients].min(axis=1).to_numpy(),
    )
    metrics = ["overall_accuracy", "worst_client_accuracy"]
    return summarised(results.dropna(subset="lambda_"), metrics, ["dataset", "model", "lambda_"])


def tables(found: pd.DataFrame) -> list[str]:
    shown = found[found["lambda_"].isin([0.1, 0.7, 0.9])]
    return [table(shown, ["dataset", "model"], ["metric", "lambda_"])]


if __name__ == "__main__":
    main(__file__, experiment, tables, __doc__)

"""Every unlearning method against retraining, on five kinds of request.

This draws what benchmarks/unlearning.py measured, and trains nothing: run that first to measure again.
`distance` is the Jensen-Shannon divergence from retrained models on the forgotten rows, in bits.
"""

import pandas as pd
from harness import HERE, Options, main, panels, save, summarised, table

from tffu.report import plots

MEASURED = HERE.parent / "benchmarks/results/unlearning.csv"
METRICS = {"distance": "distance from retraining", "test_accuracy": "test accuracy"}


def experiment(options: Options) -> pd.DataFrame:
    results = pd.read_csv(MEASURED).query("request != 'twenty' and method not in ('retrain', 'overdone')")
    # Retraining's own figures are the mean of its reference models, and their distance from one another.
    retrained = results[results["method"] == "none"].assign(method="retrain")
    retrained = retrained.assign(**{name: retrained[f"retrained_{name}"] for name in METRICS})
    results = pd.concat([results, retrained])

    figure, axes = panels(results["data"].nunique(), 2)
    figure.set_figwidth(12)
    for row, (name, own) in zip(axes, results.groupby("data", sort=False)):
        for ax, (metric, title) in zip(row, METRICS.items()):
            plots.means(own, "method", metric, "request", ax)
            ax.set(title=name, xlabel="", ylabel=title)
        row[0].set_ylim(-0.03, 1.03)
    save(options, figure)
    return summarised(results, list(METRICS), ["data", "request", "method"])


def tables(found: pd.DataFrame) -> list[str]:
    return [table(found.query("metric == 'distance' and data == 'watch'"), ["method"], ["request"])]


if __name__ == "__main__":
    main(__file__, experiment, tables, __doc__)

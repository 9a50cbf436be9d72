"""Figure 4 of the unlearning paper: each client's training rows by label, for seed 0.

unlearning_trials.py states the clients and windows, which the paper leaves open.
"""

from typing import Any

import numpy as np
import pandas as pd
from harness import Options, main, panels, run, save, summarised, table
from matplotlib import colormaps
from unlearning_trials import CLIENTS, datasets

from tffu.data import Dataset, Splitting, federate
from tffu.report.drawing import canvas, finished


def labels(dataset: str, data: Dataset, seed: int, partition: str | None = None, **_: Any) -> pd.DataFrame:
    federation = federate(data, Splitting(CLIENTS, partition), seed)
    rows = federation.rows()
    held = {"client": federation.client[rows], "label": np.array(federation.classes)[federation.y[rows]]}
    return pd.DataFrame(held).value_counts(sort=False).reset_index(name="rows")


def spread(counts: pd.DataFrame) -> pd.Series:
    """`label_skew` is the mean total variation between a client's labels and everyone's: 0 is iid."""
    distances = (counts.div(counts.sum(axis=1), axis=0) - counts.sum() / counts.sum().sum()).abs().sum(axis=1)
    sizes = counts.sum(axis=1)
    return pd.Series(
        {"fewest_rows": sizes.min(), "most_rows": sizes.max(), "label_skew": distances.mean() / 2}
    )


def experiment(options: Options) -> pd.DataFrame:
    results = run(options, labels, *datasets(options.quick))
    counts = {
        key: own.pivot_table("rows", "client", "label", fill_value=0)
        for key, own in results.groupby(["dataset", "seed"], sort=False)
    }
    names = results["dataset"].unique()
    figure, axes = panels(len(names) // 2, 2)
    figure.set_figwidth(11)
    for ax, name in zip(axes.flat, names):
        own = counts[name, 0]
        own.plot.bar(stacked=True, ax=ax, color=colormaps["Paired"].colors, width=0.8, rot=0, title=name)
        finished(canvas(ax), "client", "training rows")
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize="x-small", frameon=False)
    save(options, figure, legend=False)
    spreads = pd.DataFrame({"dataset": name, **spread(own)} for (name, _), own in counts.items())
    return summarised(spreads, list(spreads)[1:], ["dataset"])


def tables(found: pd.DataFrame) -> list[str]:
    return [table(found, ["dataset"], ["metric"])]


if __name__ == "__main__":
    main(__file__, experiment, tables, __doc__)

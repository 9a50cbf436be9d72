"""Figure 6 of the unlearning paper: its membership attack on the forgotten rows, at λ = 0.7. Chance is 50%.

unlearning_trials.py states the clients, forgotten rows and windows, which the paper leaves open.
"""

import pandas as pd
from harness import Options, main, panels, save, summarised, table
from unlearning_trials import as_published, trials

from tffu.report import plots
from tffu.report.drawing import MUTED


def experiment(options: Options) -> pd.DataFrame:
    results = as_published(trials(options))
    figure, [[ax]] = panels(1, 1)
    figure.set_size_inches(8, 4)
    plots.means(results, "dataset", "mia_accuracy", "model", ax)
    ax.axhline(0.5, color=MUTED, linestyle=":")
    ax.set(xlabel="", ylabel="membership attack accuracy")
    save(options, figure)
    return summarised(results, ["mia_accuracy"], ["dataset", "model"])


def tables(found: pd.DataFrame) -> list[str]:
    return [table(found, ["dataset"], ["model"])]


if __name__ == "__main__":
    main(__file__, experiment, tables, __doc__)

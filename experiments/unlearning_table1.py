"""Table 1 of the unlearning paper: the target and the retrained model on client 0's rows.

unlearning_trials.py states the clients, forgotten rows and windows, which the paper leaves open.
"""

import pandas as pd
from harness import Options, main, table
from unlearning_trials import beside_published, trials

METRICS = ["forgotten_accuracy", "remaining_accuracy", "own_test_accuracy", "forgotten_rows"]


def experiment(options: Options) -> pd.DataFrame:
    results = trials(options).query("model in ('target', 'retrain')")
    return beside_published(results, METRICS, "unlearning_table1")


def tables(found: pd.DataFrame) -> list[str]:
    return [table(found, ["dataset", "model"], ["metric"])]


if __name__ == "__main__":
    main(__file__, experiment, tables, __doc__)

"""Table 2 of the unlearning paper: accuracy and cost of its method at λ = 0.7, in processor seconds.

The paper gives no number of steps, so a second table varies it. unlearning_trials.py has the other choices.
"""

import pandas as pd
from harness import Options, main, summarised, table
from unlearning_trials import LAMBDA, THIRD_PARTIES, as_published, beside_published, trials

METRICS = ["forgotten_accuracy", "remaining_accuracy", "retrain_seconds", "seconds", "speedup"]


def experiment(options: Options) -> pd.DataFrame:
    results = trials(options)
    retraining = results[results["model"] == "retrain"].set_index("cell")["seconds"]
    results["retrain_seconds"] = results["cell"].map(retraining)
    results["speedup"] = results["retrain_seconds"] / results["seconds"]
    results = results[results["model"].isin(THIRD_PARTIES) & (results["lambda_"] == LAMBDA)]
    by_steps = summarised(
        results.sort_values("steps", kind="stable"), METRICS[:2], ["dataset", "model", "steps"]
    )
    return pd.concat([beside_published(as_published(results), METRICS, "unlearning_table2"), by_steps])


def tables(found: pd.DataFrame) -> list[str]:
    varied, keys = found["steps"].notna(), ["dataset", "model"]
    return [table(found[~varied], keys, ["metric"]), table(found[varied], keys, ["metric", "steps"])]


if __name__ == "__main__":
    main(__file__, experiment, tables, __doc__)

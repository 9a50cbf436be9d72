"""RQ1 (Table 1) of the privacy paper: accuracy by ε, clients and rounds, on iid clients.

privacy_trials.py states what the paper leaves open.
"""

import pandas as pd
from harness import Options, main, panels, save, summarised, table
from privacy_trials import (
    MECHANISMS,
    SCORES,
    at_rounds,
    baselines,
    draw_by_epsilon,
    majority_note,
    trials,
    with_majority,
)


def experiment(options: Options) -> pd.DataFrame:
    clients = [3] if options.quick else [3, 5, 10]
    results = trials(options, {"mechanism": MECHANISMS, "clients": clients}, baselines(clients=clients))
    rounds = at_rounds(results)
    figure, axes = panels(2, len(clients), sharey="row")
    for column, count in zip(axes.T, clients):
        draw_by_epsilon(options, rounds[rounds["clients"] == count], column, f"{count} clients, 20 rounds")
    save(options, figure)

    keys = ["split", "clients", "mechanism", "epsilon"]
    found = summarised(rounds, SCORES, [*keys, "round"], "privacy_accuracy")
    costs = summarised(
        results.query("mechanism in @MECHANISMS"), ["privacy_epsilon", "privacy_feature_epsilon"], keys
    )
    return with_majority(options, pd.concat([found, costs]))


def tables(found: pd.DataFrame) -> list[str]:
    shown = found.query("metric == 'test_accuracy' or (metric == 'test_auc' and round == 20)")
    costs = found.query("metric == 'privacy_feature_epsilon' and clients == 3")
    return [
        table(shown, ["mechanism", "epsilon", "clients"], ["metric", "round"]),
        majority_note(found),
        table(costs.assign(metric="true_feature_epsilon"), ["mechanism", "metric"], ["epsilon"]),
    ]


if __name__ == "__main__":
    main(__file__, experiment, tables, __doc__)

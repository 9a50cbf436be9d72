"""The exact model: its accuracy, the time to forget a client, and its agreement with retraining.

python benchmarks/exact.py [--data watch hapt] [--seeds 5]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import tffu

REQUESTS = 100
RESULTS = Path(__file__).with_name("results") / "exact.csv"


def after_many_requests(run: "tffu.Run", seed: int) -> float | None:
    """The difference from training on what remains, after requests that each take a slice of a client."""
    from tffu.engines.fitting import fit
    from tffu.evidence.exactness import difference
    from tffu.unlearning.exact import subtract

    generator, model, federation = np.random.default_rng(seed), run.model, run.federation
    for client in generator.choice(federation.clients, REQUESTS):
        held = federation.rows(client=client)
        rows = generator.choice(held, 1 + len(held) // 20, replace=False)
        model, federation = subtract(model, federation, rows), federation.without(rows)
    return difference(model, fit(run.retraining(), federation.refit()).model)


def measure(dataset: "tffu.data.Dataset", seed: int) -> dict[str, object]:
    from tffu.evidence.exactness import difference

    run = tffu.train(dataset, model="exact", seed=seed)
    client = run.federation.clients[seed]
    forgot = tffu.forget(run, client=client)
    retrained = tffu.forget(run, client=client, method="retrain") if seed == 0 else None
    return {
        "data": dataset.name,
        "seed": seed,
        "engine": run.results["engine"],
        "test_accuracy": run.results["test_accuracy"],
        "train_seconds": run.history["seconds"].sum(),
        "forgotten_rows": forgot.results["forgotten_rows"],
        "forget_seconds": forgot.results["seconds"],
        "difference": retrained and difference(forgot.model, retrained.model),
        f"difference_after_{REQUESTS}": after_many_requests(run, seed) if seed == 0 else None,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=["watch", "hapt"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--out", type=Path, default=RESULTS)
    options = parser.parse_args()
    tffu.configure()
    datasets = map(tffu.load, options.data)
    table = pd.DataFrame(measure(dataset, seed) for dataset in datasets for seed in range(options.seeds))
    table.to_csv(options.out, index=False, float_format="%.4g")
    print(table.drop(columns=["seed", "engine"]).groupby("data").agg(["mean", "std", "max"]).T.to_string())


if __name__ == "__main__":
    main()

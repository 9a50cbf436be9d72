"""Vertical training on Adult with parties of 3, 3 and 8 columns, and forgetting each party.

python benchmarks/vertical.py [--seeds 5] [--out benchmarks/results/vertical.csv]
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import tffu

PARTIES = "age,workclass,fnlwgt/education,education-num,marital-status/rest"
FIGURES = ("test_accuracy", "bytes_per_round")


def measured(verb: Any, *arguments: Any, **options: Any) -> tuple[Any, dict[str, Any]]:
    began = time.process_time()
    run = verb(*arguments, **options)
    return run, {
        **{name: run.results.get(name) for name in FIGURES},
        "cpu_seconds": time.process_time() - began,
    }


def rows(seeds: int) -> Iterator[dict[str, Any]]:
    adult = tffu.load("adult")
    for scheme in ("split", "average"):
        for seed in range(seeds):
            cell = {"scheme": scheme, "seed": seed}
            run, figures = measured(
                tffu.train, adult, parties=PARTIES, vertical=scheme, seed=seed, eval_every=0
            )
            yield {**cell, "forgotten_party": "none", "method": "train", **figures}
            for party in run.settings.parties:
                for method in ("drop", "retrain"):
                    _, figures = measured(tffu.forget, run, party=party, method=method)
                    yield {**cell, "forgotten_party": party, "method": method, **figures}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--out", type=Path)
    given = parser.parse_args()
    tffu.configure()
    table = pd.DataFrame(rows(given.seeds)).round(4)
    groups = table.groupby(["scheme", "forgotten_party", "method"], sort=False)
    print(groups.agg({"test_accuracy": ["mean", "std", "min"], "cpu_seconds": "median"}).round(4))
    paired = table.pivot(
        index=["scheme", "forgotten_party", "seed"], columns="method", values="test_accuracy"
    )
    gaps = (paired["drop"] - paired["retrain"]).dropna().groupby(["scheme", "forgotten_party"])
    print("\ndrop less retrain:", gaps.agg(["mean", "min", "max"]).round(4), sep="\n")
    if given.out:
        table.to_csv(given.out, index=False)


if __name__ == "__main__":
    main()

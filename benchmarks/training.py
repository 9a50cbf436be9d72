"""Test accuracy with default settings over seeds, and memory over a long run with many clients."""

import argparse
import resource
from pathlib import Path

import pandas as pd

import tffu

RESULTS = Path(__file__).parent / "results"


def accuracy() -> pd.DataFrame:
    runs = (
        {"data": name, "seed": seed, **tffu.train(name, seed=seed, eval_every=0).results}
        for name in ("adult", "mnist", "hapt", "watch")
        for seed in range(5)
    )
    return pd.DataFrame(runs)[["data", "seed", "model", "clients", "rounds", "test_accuracy"]].round(4)


def memory() -> pd.DataFrame:
    samples = []

    def sample(record: dict) -> None:
        if record["round"] % 50 == 0:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            samples.append({"round": record["round"], "resident_mb": pages * resource.getpagesize() >> 20})

    tffu.train("adult", clients=10_000, clients_per_round=100, rounds=500, on_round=sample)
    return pd.DataFrame(samples)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["accuracy", "memory"])
    what = parser.parse_args().what
    tffu.configure()
    table = {"accuracy": accuracy, "memory": memory}[what]()
    table.to_csv(RESULTS / f"{what}.csv", index=False)
    print(table.to_string(index=False))

"""Accuracy, audited ε and cost of the privacy mechanisms, with default settings.

    python benchmarks/privacy.py [accuracy] [audit] [cost] [--runs 5] [--out benchmarks/results]

Each part writes privacy-PART.csv. Noise comes from the operating system, so no two calls agree exactly.
"""

import argparse
import itertools
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tffu
from tffu.privacy import Budget, Context, Curator, Release, Table, empirical_epsilon, read_schema
from tffu.privacy.adaptive import adaptive
from tffu.privacy.laplace import laplace
from tffu.privacy.sampled import sampled

EPSILONS = (0.1, 1, 10)
JUNK = 86
Record = dict[str, Any]


def adult_as_frames(junk: int = 0) -> tuple[Any, Record]:
    """Adult without its name, and so without its built-in schema, with columns of uniform noise added."""
    adult, schema = tffu.load("adult"), read_schema("adult").to_json()
    names = [f"junk{at}" for at in range(junk)]
    noise = pd.DataFrame(np.random.default_rng(0).integers(6, size=(len(adult), junk)), columns=names)
    frame = pd.concat([adult.features, noise, adult.rows["label"]], axis=1)
    schema["columns"] |= {name: {"bounds": [0, 6], "bins": 6} for name in names}
    return tffu.load(frame[~adult.rows["is_test"]], test=frame[adult.rows["is_test"]]), schema


def cases() -> Iterator[tuple[str, Any, Record]]:
    adult = tffu.load("adult")
    yield "no privacy", adult, {"clients": 3}
    for privacy, clients, epsilon in itertools.product(
        ("adaptive", "uniform", "dpsgd", "dpgan", "laplace"), (3, 10), EPSILONS
    ):
        yield "horizontal", adult, {"privacy": privacy, "clients": clients, "epsilon": epsilon}
    for epsilon in EPSILONS:
        yield "pure", adult, {"privacy": "adaptive", "clients": 3, "epsilon": epsilon, "delta": 0}
    for privacy, epsilon in itertools.product(("paper-adaptive", "paper-laplace"), EPSILONS):
        yield "no guarantee", adult, {"privacy": privacy, "clients": 3, "epsilon": epsilon}
    for public, privacy, epsilon in itertools.product((True, False), ("adaptive", "uniform"), (1, 10)):
        options = {"privacy": privacy, "parties": 3, "epsilon": epsilon, "public_labels": public}
        yield f"vertical, labels {'public' if public else 'protected'}", adult, options
    yield "no schema", adult_as_frames()[0], {"privacy": "adaptive", "clients": 3, "epsilon": 1}
    wide, schema = adult_as_frames(JUNK)
    for privacy in ("adaptive", "uniform"):
        yield "junk columns", wide, {"privacy": privacy, "clients": 3, "epsilon": 0.1, "schema": schema}
    yield (
        "whole clients",
        adult,
        {"privacy": "dp-fedavg", "clients": 500, "clients_per_round": 100, "epsilon": 4},
    )
    yield "hapt", tffu.load("hapt"), {"privacy": "dpsgd", "clients": 30, "epsilon": 10}


def accuracy(runs: int) -> Iterator[Record]:
    for case, data, options in cases():
        found = [tffu.train(data, seed=seed, eval_every=0, **options).summary() for seed in range(runs)]
        scores = pd.DataFrame(found)[["test_accuracy", "test_auc"]].astype(float)
        yield {
            "case": case,
            **{name: options.get(name) for name in ("privacy", "epsilon")},
            "clients": found[0]["clients"],
            "runs": runs,
            **{
                f"{name}_{what}": scores[f"test_{name}"].agg(what)
                for name in ("accuracy", "auc")
                for what in ("mean", "std")
            },
        }


def audit(runs: int) -> Iterator[Record]:
    """Four rows, of which the last is alone in its bin and its class. The neighbour lacks or changes it."""
    schema = read_schema({"classes": [0, 1], "columns": {"x": {"bounds": [0, 1], "bins": 2}}})
    table = Table(schema, np.array([[0.0], [0], [0], [1]]), np.array([0, 0, 0, 1]))
    removed, replaced = table.take(slice(3)), table.take(np.array([0, 1, 2, 2]))
    for name, mechanism, neighbour, budget in (
        ("adaptive", adaptive, removed, Budget(1, 1e-5)),
        ("adaptive", adaptive, removed, Budget(1)),
        ("adaptive, vertical", sampled, replaced, Budget(1)),
        ("laplace", laplace, replaced, Budget(1)),
    ):

        def broken(table: Table, curator: Curator, context: Context, sound: Any = mechanism) -> Release:
            curator.budget = curator.budget._replace(epsilon=14.4 if curator.gaussian else 10)
            return sound(table, curator, context)

        trials = 400 * runs
        bounds = [
            empirical_epsilon(each, table, neighbour, budget, trials=trials) for each in (mechanism, broken)
        ]
        yield {
            "mechanism": name,
            **budget._asdict(),
            "trials": trials,
            "bound": bounds[0],
            "bound_with_a_tenth_of_the_noise": bounds[1],
        }


def cost(runs: int) -> Iterator[Record]:
    def timed(what: str, began: tuple[float, float], now: tuple[float, float]) -> Record:
        return {"what": what, "seconds": now[0] - began[0], "cpu_seconds": now[1] - began[1]}

    def clocks() -> tuple[float, float]:
        return time.perf_counter(), time.process_time() + sum(
            resource.getrusage(resource.RUSAGE_CHILDREN)[:2]
        )

    with tempfile.TemporaryDirectory() as folder:
        began = clocks()
        command = ["train", "adult", "--epsilon", "1", "--clients", "10", "--out", f"{folder}/run"]
        subprocess.run([sys.executable, "-m", "tffu", *command], check=True, capture_output=True)
        yield timed("whole process: adaptive, 10 clients", began, clocks())

    adult, began = tffu.load("adult"), clocks()
    for epsilon, clients, rounds in itertools.product(EPSILONS, (3, 5, 10), (5, 10, 20)):
        tffu.train(adult, epsilon=epsilon, clients=clients, rounds=rounds)
    yield timed("27 adaptive runs: ε × clients × rounds", began, clocks())

    for name, options in {
        "plain, batches of 32": {},
        "plain, batches of 256": {"batch_size": 256},
        "dpsgd, batches of 256": {"privacy": "dpsgd", "epsilon": 1},
        "dpsgd, batches of 32": {"privacy": "dpsgd", "epsilon": 1, "batch_size": 32},
    }.items():
        spans = []
        for rounds in (10, 10, 10 + 20 * runs):  # the first compiles; the difference leaves out setting up
            began = clocks()
            tffu.train(adult, model="mlp", clients=10, rounds=rounds, eval_every=0, **options)
            spans.append(np.subtract(clocks(), began) / (20 * runs))
        yield timed(f"mlp epoch, 10 clients: {name}", spans[1], spans[2])


def main() -> None:
    parts = {"accuracy": accuracy, "audit": audit, "cost": cost}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - parts.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    tffu.configure()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts:
        records = []
        for record in parts[part](arguments.runs):
            print(record, file=sys.stderr)
            records.append(record)
            pd.DataFrame(records).round(5).to_csv(arguments.out / f"privacy-{part}.csv", index=False)


if __name__ == "__main__":
    main()

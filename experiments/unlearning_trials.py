"""The setting of "Federated Unlearning for Human Activity Recognition", shared by its tables and figures.

The paper leaves these open: 10 clients of whole people; the first forgets a random 30% of its training rows;
windows of 100 samples, 50 apart; plain FedAvg for the rounds below; Dirichlet(0.5) for non-iid MNIST.
"""

import dataclasses
import functools
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import Options, read_published, run, summarised

import tffu
from tffu.data import Dataset, Role, downloads, named, write_simulated

CLIENTS, FRACTION = 10, 0.3
LAMBDA, STEPS = 0.7, 50
LEARNING_RATE = 0.15
THIRD_PARTIES = ("reserved", "noise")


def is_whole(name: str) -> bool:
    """Whether $TFFU_DATA holds everyone's file of HARTH or HAR70+, or the published zip."""
    folder = downloads.home() / name
    loose = all((folder / f"{person}.csv").exists() for person in named.PEOPLE[name])
    return loose or (folder / Path(named.ARCHIVES[name]).name).exists()


@functools.cache
def _ntnu(title: str, name: str, simulate: int = 0) -> dict[str, Any]:
    """The real set if it is at hand, else simulated files of its format. `simulate` is samples a person."""
    if not simulate and is_whole(name):
        return {"dataset": title, "data": name}
    with tempfile.TemporaryDirectory() as scratch:
        data = tffu.load(write_simulated(scratch, name, rows=simulate or 12_000))
    return {"dataset": f"{title} (simulated)", "data": dataclasses.replace(data, name=f"simulated {name}")}


def _digits() -> Dataset:
    """Scikit-learn's 8 x 8 digits, doubled in size for LeNet-5."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    return tffu.load((digits.images.repeat(2, 1).repeat(2, 2)[..., None].astype(np.float32), digits.target))


def datasets(quick: bool) -> list[dict[str, Any]]:
    if quick:
        return [
            {**_ntnu("HAR70+", "har70plus", simulate=3_500), "rounds": 3},
            {"dataset": "digits non-iid", "data": _digits(), "partition": "dirichlet:0.5", "rounds": 3},
        ]
    return [
        {**_ntnu("HAR70+", "har70plus"), "rounds": 10},
        {**_ntnu("HARTH", "harth"), "rounds": 10},
        {"dataset": "MNIST iid", "data": "mnist", "partition": "iid", "rounds": 5},
        {"dataset": "MNIST non-iid", "data": "mnist", "partition": "dirichlet:0.5", "rounds": 5},
        {"dataset": "HAPT", "data": "hapt", "rounds": 60},
        {"dataset": "watch", "data": "watch", "rounds": 100},
    ]


def trial(
    dataset: str, data: Dataset, rounds: int, seed: int, quick: bool, partition: str | None = None
) -> list[dict[str, Any]]:
    """A row of figures for the target model, the retrained one and each unlearned one."""
    from tffu.evidence import paper_attack
    from tffu.unlearning.kl import kl
    from tffu.unlearning.retrain import retrain

    training = {"server_optimizer": "average", "learning_rate": LEARNING_RATE, "eval_every": 0}
    target = tffu.train(data, clients=CLIENTS, partition=partition, rounds=rounds, seed=seed, **training)
    client = target.federation.clients[0]
    request = {"client": client, "fraction": FRACTION}
    retrained = tffu.forget(target, method=_timed(retrain), **request)
    before, after = target.federation, retrained.federation
    forgotten = after.rows(Role.FORGOTTEN)
    lessons, lineup = paper_attack.lineups(before, forgotten)
    attack = paper_attack.trained(target.model.on(before, lessons.rows), before.y[lessons.rows], lessons)

    def measured(own: tffu.Run) -> dict[str, Any]:
        guesses = attack(own.model.on(before, lineup.rows), before.y[lineup.rows])
        clients = own.by_client().set_index("client")["accuracy"]
        return {
            "forgotten_rows": len(forgotten),
            "forgotten_accuracy": own.model.accuracy(before, forgotten),
            "remaining_accuracy": own.model.accuracy(before, after.rows(client=client)),
            "own_test_accuracy": clients[client],
            "test_accuracy": own.results["test_accuracy"],
            "mia_accuracy": paper_attack.accuracy(guesses, lineup),
            "seconds": own.results.get("cpu_seconds"),
            "transfers": own.results.get("transfers") if own.deletions else None,
            "client": {before.client_index(name): value for name, value in clients.items()},
        }

    rows = [{"model": "target", **measured(target)}, {"model": "retrain", **measured(retrained)}]
    # The first unlearning compiles the step, so it is never the one whose time Table 2 quotes.
    variants = [(each, STEPS) for each in ((0.1, LAMBDA) if quick else (0.1, 0.3, 0.5, LAMBDA, 0.9))]
    for lambda_, steps in variants + [(LAMBDA, 10), (LAMBDA, 200)] * (not quick):
        for third_party in THIRD_PARTIES:
            choices = {"lambda_": lambda_, "steps": steps}
            unlearned = tffu.forget(target, method=_timed(kl), third_party=third_party, **choices, **request)
            rows.append({"model": third_party, **choices, **measured(unlearned)})
    return rows


def _timed(method: Any) -> Any:
    """The method, noting its processor time: unlike the clock's, other programs hardly change it."""

    def timed(task: Any) -> Any:
        began = time.process_time()
        unlearned = method(task)
        return unlearned._replace(details={**unlearned.details, "cpu_seconds": time.process_time() - began})

    return timed


def trials(options: Options) -> pd.DataFrame:
    return run(options, trial, *({**each, "quick": options.quick} for each in datasets(options.quick)))


def as_published(results: pd.DataFrame) -> pd.DataFrame:
    """The target and retrained models, and those unlearned at the paper's λ in the default steps."""
    return results[(results["lambda_"].fillna(LAMBDA) == LAMBDA) & (results["steps"].fillna(STEPS) == STEPS)]


def beside_published(results: pd.DataFrame, metrics: list[str], name: str) -> pd.DataFrame:
    """A published data set that was not at hand keeps its rows, with nothing measured."""
    keys, theirs = ["dataset", "model"], read_published(name)
    absent = theirs[~theirs["dataset"].isin(results["dataset"])].melt(keys, None, "metric", "published")
    return pd.concat([summarised(results, metrics, keys, name), absent])

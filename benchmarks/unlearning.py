"""Every unlearning method against retraining.

    python benchmarks/unlearning.py --work DIR    measure what the CSV lacks, then print the tables
    python benchmarks/unlearning.py               only print the tables

Runs and reference models are kept in DIR, so the command resumes. Baselines get as many rounds as fit in
the CPU time that realign took on the same request.
"""

import argparse
import dataclasses
import functools
import itertools
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from unlearning_tables import tables

import tffu

tffu.configure()

from tffu.data import Role, backdoor  # noqa: E402
from tffu.engines.fitting import fit  # noqa: E402
from tffu.errors import DivergedError  # noqa: E402
from tffu.evidence import distance, references  # noqa: E402
from tffu.options.auditing import Auditing  # noqa: E402
from tffu.options.forgetting import Forgetting, Request  # noqa: E402
from tffu.outputs import staged  # noqa: E402
from tffu.unlearning import Task, Unlearned, methods  # noqa: E402
from tffu.workflows.forgetting import recorded, task_for  # noqa: E402

# The methods were tuned on seeds below 15, and from 100 up.
SEEDS = {"watch": range(20, 25), "hapt": range(20, 25), "mnist": range(20, 23)}
JUDGED = ("class", "backdoor")  # these requests get an independent retraining
OTHER_SEEDS: dict[tuple[str, str], Sequence[int]] = {
    # The seeds of watch differ by 4 points after twenty requests, so five cannot show a margin of 2.
    ("watch", "twenty"): range(20, 40),
    **{(name, kind): range(40, 40 + len(own)) for name, own in SEEDS.items() for kind in JUDGED},
    ("hapt", "backdoor"): [*range(20, 25), *range(40, 45)],  # the hardest case, with its worst known seeds
}
KINDS = ("fraction", "activity", "client", "class", "backdoor", "twenty")
METHODS = (
    *("none", "realign", "realign-alone", "kl", "finetune", "neggrad-plus", "projected-ascent"),
    *("federaser", "not", "retrain", "overdone"),
)
# A judged request gets the audit's default references; the others save time.
RETRAINS = dict.fromkeys(KINDS, 2) | dict.fromkeys(JUDGED, Auditing.retrains)
MNIST_ROWS = 12_000
# With a fifth of the rows, the default 20 rounds neither level off nor learn the backdoor.
MNIST_TRAINING = {"partition": "dirichlet:0.5", "rounds": 50, "learning_rate": 0.1, "eval_every": 2}
HISTORY_KEPT = 10  # rounds of updates, evenly spaced
TIMINGS = 3  # realign is so brief that one timing can fall wholly in a slow spell of the machine
KEY = ["data", "seed", "request", "method"]


@functools.cache
def dataset(name: str) -> Any:
    data = tffu.load(name)
    if name != "mnist":
        return data
    is_test = data.rows["is_test"].to_numpy()
    return data.take(np.r_[np.flatnonzero(~is_test)[:MNIST_ROWS], np.flatnonzero(is_test)[: MNIST_ROWS // 3]])


def requester(seed: int) -> str:
    return str(1 + 2 * seed % 9)


@functools.lru_cache(2)
def original(work: Path, name: str, seed: int, planted: bool) -> Any:
    path = work / f"{name}-{seed}{'-backdoor' * planted}"
    if not path.exists():
        options = MNIST_TRAINING if name == "mnist" else {"eval_every": 5}
        run = tffu.train(
            dataset(name),
            seed=seed,
            keep_history=True,
            backdoor=requester(seed) if planted else None,
            **options,
        )
        every = run.settings.rounds // HISTORY_KEPT
        updates = run.attachments["updates.npz"].items()
        run.attachments["updates.npz"] = {k: v for k, v in updates if int(k.split("/")[0]) % every == 1}
        run.save(path)
    return tffu.open_run(path, data=dataset(name))


def request(run: Any, kind: str) -> dict[str, Any]:
    federation, seed = run.federation, run.settings.seed
    client = requester(seed)
    commonest = np.bincount(federation.y[federation.rows(client=client)]).argmax()
    return {
        "fraction": {"client": client, "fraction": 0.3},
        "activity": {"client": client, "class_": federation.classes[commonest]},
        "client": {"client": client},
        "class": {"class_": federation.classes[seed % len(federation.classes)]},
        "backdoor": {"backdoored": True},
    }[kind]


def twenty_requests(run: Any) -> list[dict[str, Any]]:
    """By turns a tenth of a client's rows and one of a client's classes."""
    federation, generator = run.federation, np.random.default_rng(run.settings.seed)
    rows = federation.rows()
    held = pd.Series(list(zip(federation.client[rows], federation.y[rows]))).value_counts().sort_index()
    chosen = held[held >= 20].sample(20, random_state=generator).index
    narrowed = itertools.cycle([lambda y: {"fraction": 0.1}, lambda y: {"class_": federation.classes[y]}])
    return [{"client": federation.clients[at], **narrow(y)} for (at, y), narrow in zip(chosen, narrowed)]


def levelled_rounds(history: pd.DataFrame) -> int:
    """The first evaluated round within a point of the last three evaluations' mean validation accuracy."""
    accuracy = history.set_index("round")["validation_accuracy"].dropna()
    return int(accuracy.index[accuracy >= accuracy.tail(3).mean() - 0.01][0])


def timed(function: Any, *arguments: Any) -> tuple[Any, float, float]:
    cpu, wall = time.process_time(), time.perf_counter()
    return function(*arguments), time.process_time() - cpu, time.perf_counter() - wall


def options_for(method: str, rounds: int) -> Forgetting:
    """`rounds` is the time allowed, in rounds of training. A client's steps count as one."""
    options = {
        "realign-alone": {"method": "realign", "repair_rounds": 0},
        "overdone": {"method": "neggrad-plus", "lambda_": 0.95, "steps": 100, "repair_rounds": 0},
        "finetune": {"repair_rounds": rounds},
        "not": {"repair_rounds": rounds},
        "neggrad-plus": {"repair_rounds": max(1, rounds - 1)},
        "projected-ascent": {"repair_rounds": max(1, rounds - 1)},
        "federaser": {"steps": 2 * rounds},
    }.get(method, {})
    return Forgetting(**{"method": method, **options})


_compiled: set[Any] = set()


def apply(task: Task, options: Forgetting) -> tuple[Unlearned, float, float]:
    """The method's result, CPU seconds and wall seconds, once compiled. One that diverges tries again."""
    task = dataclasses.replace(task, options=options)
    name, method = methods.choose(task)
    try:
        if (key := (task.model.network, name)) not in _compiled:
            method(task)
            _compiled.add(key)
        return timed(method, task)
    except DivergedError:
        if name not in ("finetune", "not"):
            raise
        rate = task.option("learning_rate", task.settings.learning_rate) / 3
        return apply(task, dataclasses.replace(options, learning_rate=rate))


def figures(model: Any, task: Task, retrained: Sequence[np.ndarray]) -> dict[str, Any]:
    after, planted = task.after, task.run.settings.backdoor
    return {
        "forget_accuracy": model.accuracy(after, task.rows),
        "test_accuracy": model.accuracy(after, after.rows(Role.TEST)),
        "backdoor_success": planted and backdoor.success(model, after, planted),
        "distance": distance.distance(model.on(after, task.rows), retrained).mean(),
    }


def measure(work: Path, name: str, seed: int, kind: str, wanted: Sequence[str]) -> Iterator[dict[str, Any]]:
    """A record for each wanted method on one request."""
    run = original(work, name, seed, kind == "backdoor")
    if kind == "twenty":
        last = functools.reduce(lambda so_far, one: tffu.forget(so_far, **one), twenty_requests(run), run)
        rows = np.flatnonzero(last.federation.role == Role.FORGOTTEN)
        task, text = Task(run, run.federation, last.federation, rows, Request(rows=rows), Forgetting()), ""
    else:
        task, text = task_for(run, Request(**request(run, kind)), Forgetting())
    count = RETRAINS[kind]
    orders = references.retrains(run.retraining(), task.after, count + ("retrain" in wanted))
    trained = references.obtain(orders, run)
    retrained = [reference.model.on(task.after, task.rows) for reference in trained[:count]]
    own = pd.DataFrame([figures(one.model, task, retrained) for one in trained[:count]], dtype=float)
    shared = {
        "rows": len(task.rows),
        **own.drop(columns="distance").mean().add_prefix("retrained_"),
        "retrained_forget_deviation": own["forget_accuracy"].std(),
        "retrained_distance": distance.spread(retrained).mean(),
    }
    if kind == "twenty":
        models = {"none": run.model, "realign": last.model}
        yield from ({"method": key, **figures(models[key], task, retrained), **shared} for key in wanted)
        return

    rounds = levelled_rounds(run.history)
    fit(dataclasses.replace(task.settings, rounds=1), task.after)
    _, levelled_cpu, levelled_wall = timed(fit, dataclasses.replace(task.settings, rounds=rounds), task.after)
    shared |= {
        "levelled_rounds": rounds,
        "levelled_cpu_seconds": levelled_cpu,
        "levelled_seconds": levelled_wall,
        "levelled_transfers": 2 * rounds * task.audience,
    }
    default = sorted((apply(task, Forgetting()) for _ in range(TIMINGS)), key=lambda one: one[1])[
        TIMINGS // 2
    ]
    for method in wanted:
        if method == "retrain":
            unlearned, cpu, wall = (
                Unlearned(trained[-1].model, trained[-1].transfers),
                None,
                trained[-1].seconds,
            )
        elif method == "realign":
            unlearned, cpu, wall = default
        else:
            allowed = math.ceil(rounds * default[1] / levelled_cpu)
            unlearned, cpu, wall = apply(task, options_for(method, allowed))
        record = {
            "method": method,
            **figures(unlearned.model, task, retrained),
            "cpu_seconds": cpu,
            "seconds": wall,
            "client_seconds": unlearned.details.get("client_seconds"),
            "transfers": unlearned.transfers + task.audience,
        }
        if method in ("none", "realign", "retrain", "overdone"):
            shadows = None if name == "watch" else 0
            forgot = recorded(task, text, method, unlearned, wall)
            found = tffu.audit(forgot, original=run, retrains=count, shadows=shadows).summary()
            record |= {"verdict": found["verdict"], "told_apart": found["told_apart"]}
        yield record | shared


def applies(kind: str, method: str) -> bool:
    """Two methods only test the audit: an independent retraining, and a control that forgets too much."""
    if kind == "twenty":
        return method in ("none", "realign")
    return kind in {"retrain": JUDGED, "overdone": ["fraction"]}.get(method, KINDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--work", type=Path, help="a folder for runs and reference models")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results" / "unlearning.csv")
    parser.add_argument("--data", nargs="+", choices=SEEDS, default=list(SEEDS))
    parser.add_argument("--seeds", nargs="+", type=int, default=sorted(set().union(*OTHER_SEEDS.values())))
    parser.add_argument("--requests", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    given = parser.parse_args()
    records = pd.read_csv(given.out).to_dict("records") if given.out.exists() else []
    done = {tuple(record[key] for key in KEY) for record in records}
    for seed, name, kind in itertools.product(given.seeds, given.data, given.requests) if given.work else ():
        wanted = [own for own in given.methods if applies(kind, own) and (name, seed, kind, own) not in done]
        if wanted and seed in OTHER_SEEDS.get((name, kind), SEEDS[name]):
            case = {"data": name, "seed": seed, "request": kind}
            records += [case | record for record in measure(given.work, name, seed, kind, wanted)]
            with staged(given.out, replace=True) as draft:
                pd.DataFrame(records).to_csv(draft, index=False, float_format="%.4g")
    print(tables(pd.DataFrame(records)))


if __name__ == "__main__":
    main()

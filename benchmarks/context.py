"""What tffu's in-process TFF context costs or saves, in seconds a round.

Stock `build_weighted_fed_avg` (iterator loop) runs on TFF's own runtime and in the context, and tffu's
`tff` engine beside its `direct` one. Run it on an idle machine:

    python benchmarks/context.py [--out benchmarks/results/context.csv]
"""

import argparse
import dataclasses
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import psutil
from rivals.confined import run_confined

import tffu

WORKLOADS = {"adult-10": ("adult", 10), "adult-100": ("adult", 100), "watch-10": ("watch", 10)}
STOCK_ROUNDS, ENGINE_ROUNDS = 5, 40


def processor_seconds() -> float:
    """Of this process and TFF's worker."""
    workers = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(worker.cpu_times()[:2]) for worker in workers)


def timed(steps: dict[str, Callable[[], Any]], count: int) -> list[dict[str, Any]]:
    """Medians after the first round. The contestants take turns, so that they meet the same disturbances."""
    laps: dict[str, list[tuple[float, float]]] = {name: [] for name in steps}
    for _ in range(count + 1):
        for name, step in steps.items():
            used, began = processor_seconds(), time.perf_counter()
            step()
            laps[name].append((time.perf_counter() - began, processor_seconds() - used))
    return [
        {
            "runner": name,
            "seconds": statistics.median(lap[0] for lap in own[1:]),
            "cpu_seconds": statistics.median(lap[1] for lap in own[1:]),
            "first_round_cpu_seconds": own[0][1],
        }
        for name, own in laps.items()
    ]


def stock_step(run: Any) -> Callable[[], Any]:
    import tensorflow as tf
    import tensorflow_federated as tff

    federation = run.federation
    held = [federation.rows(client=client) for client in federation.clients]
    data = [
        tf.data.Dataset.from_tensor_slices((federation.x[own], federation.y[own])).batch(32) for own in held
    ]
    rebuild, loss = run.model.network.rebuild, tf.keras.losses.SparseCategoricalCrossentropy
    process = tff.learning.algorithms.build_weighted_fed_avg(
        lambda: tff.learning.models.from_keras_model(rebuild(), loss(from_logits=True), data[0].element_spec),
        tff.learning.optimizers.build_sgdm(0.05),
        loop_implementation=tff.learning.LoopImplementation.DATASET_ITERATOR,
    )
    state = process.initialize()
    return lambda: process.next(state, data)


def engine_step(run: Any, engine: str) -> Callable[[], Any]:
    from tffu.engines.horizontal import horizontal

    rounds = horizontal(dataclasses.replace(run.settings, engine=engine), run.federation, run.model.network)
    states = [rounds.initialize(run.model.weights)]
    return lambda: states.append(rounds.next(states.pop(), 0)[0])


def measure(workload: str, runtime: str) -> list[dict[str, Any]]:
    tffu.configure()
    data, clients = WORKLOADS[workload]
    run = tffu.train(data, clients=clients, rounds=0, engine="direct")
    if runtime == "own":
        return timed({"stock, own runtime": stock_step(run)}, STOCK_ROUNDS)
    engines = timed({f"tffu, {name}": engine_step(run, name) for name in ("direct", "tff")}, ENGINE_ROUNDS)
    tffu.use_in_process_context()
    return timed({"stock, in process": stock_step(run)}, STOCK_ROUNDS) + engines


def confined(workload: str, runtime: str) -> list[dict[str, Any]]:
    """TFF's own runtime opens a port, so each measurement gets a network namespace."""
    with tempfile.TemporaryDirectory() as folder:
        reply = Path(folder, "reply.json")
        run_confined(
            [sys.executable, __file__, "--measure", workload, runtime, reply], Path(folder, "log"), 900
        )
        return [{"workload": workload, **row} for row in json.loads(reply.read_text())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--out", type=Path)
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.measure:
        Path(given.measure[2]).write_text(json.dumps(measure(*given.measure[:2])))
        return
    rows = [row for name in given.workloads for where in ("own", "tffu") for row in confined(name, where)]
    table = pd.DataFrame(rows).round(4)
    print(table.to_string(index=False))
    if given.out:
        table.to_csv(given.out, index=False)


if __name__ == "__main__":
    main()

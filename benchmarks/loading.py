"""Time and peak memory of loading, on simulated data of HARTH's size and on copies of Adult.

    python benchmarks/loading.py [--tenfold] [--repeats 3] [--out benchmarks/results/loading.csv]

Each load runs in a fresh process. The simulated folder takes 0.9 GB of disk, and 9 GB with --tenfold.
"""

import argparse
import concurrent.futures
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd

from tffu.data import federate, load, named, write_simulated

HARTH_PEOPLE, HARTH_ROWS = 22, 6_500_000


def measure(path: Path) -> dict[str, float]:
    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9

    start, cpu_start = time.perf_counter(), time.process_time()
    dataset = load(path)
    figures = {
        "rows": len(dataset),
        "seconds": time.perf_counter() - start,
        "cpu_seconds": time.process_time() - cpu_start,
        "peak_gb": peak(),
    }
    federation = federate(dataset)
    del dataset
    return {**figures, "encoded_gb": federation.x.nbytes / 1e9, "peak_gb_once_encoded": peak()}


def in_fresh_process(function: Any, *arguments: Any) -> Any:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def write_adult(path: Path, copies: int) -> Path:
    pd.concat([named.adult_sheets()[0].cells] * copies).to_csv(path, index=False)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenfold", action="store_true", help="also load ten times HARTH's size, once")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        cases = {f"adult x{n}": (write_adult, Path(scratch, f"adult{n}.csv"), n) for n in (1, 10)}
        for n in (1, 10) if options.tenfold else (1,):
            cases[f"simulated harth x{n}"] = (
                write_simulated,
                Path(scratch, f"harth{n}"),
                "harth",
                n * HARTH_PEOPLE,
                HARTH_ROWS // HARTH_PEOPLE,
            )
        for name, writing in cases.items():
            path = in_fresh_process(*writing)
            for _ in range(1 if name == "simulated harth x10" else options.repeats):
                results.append({"data": name, **in_fresh_process(measure, path)})
    table = pd.DataFrame(results).round(3)
    print(table.to_string(index=False))
    if options.out:
        table.to_csv(options.out, index=False)


if __name__ == "__main__":
    main()

"""tffu beside stock TFF, Flower, pfl-research and a bare PyTorch loop, in turn, on the same work.

    python benchmarks/rivals/run.py [--workloads ...] [--simulators ...] [--resume] [--full] [--out CSV]

Run it with tffu's interpreter on an otherwise idle Linux machine. The method is in README.md, beside it.
"""

import argparse
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from confined import can_confine
from measuring import HERE, SCORED_ROUND, WHOLE_ROUNDS, Bench
from ratios import MAIN_WORKLOADS, OURS, ratios
from simulators import CORES, SIMULATORS
from workloads import WORKLOADS

PASSES, ENOUGH_SECONDS = 3, 20
SHOWN = [
    *("workload", "simulator", "round_seconds", "whole_seconds", "whole_is_extrapolated"),
    *("peak_mb", "accuracy", "share_of_peak", "cores_busy_before"),
]


def measure(bench: Bench, name: str, full: bool) -> dict[str, Any]:
    """Unless `full`, all 50 rounds are run only where they take seconds, and by tffu's own command."""
    simulator = SIMULATORS[name]
    settings = simulator.best_settings(bench.workload)
    is_quick = bench.workload in ("adult-10", "adult-500") and name not in ("stock-tff", "flower")
    row = bench.simulate(name, settings, WHOLE_ROUNDS if full or is_quick else SCORED_ROUND)
    if "engine" in settings and (full or (name == OURS and bench.workload in MAIN_WORKLOADS)):
        row |= bench.tffu_command(settings["engine"])
    return row


def by_turns(bench: Bench, names: list[str], full: bool) -> dict[str, dict[str, Any] | None]:
    """Each simulator's row, or None where it failed: the others still run.

    A short measurement can fall wholly in one of the machine's slow spells. Those are repeated after the
    other simulators' turns, and their row holds the medians.
    """
    passes: dict[str, list[dict[str, Any]]] = {name: [] for name in names}
    for _ in range(PASSES):
        for name, rows in list(passes.items()):
            if sum(row["round_seconds"] * row["rounds_timed"] for row in rows) > ENOUGH_SECONDS:
                continue
            try:
                rows.append(measure(bench, name, full))
                outcome = f"{rows[-1]['round_seconds']:.4f} s a round"
            except RuntimeError as error:
                outcome = str(error)
                del passes[name]
            print(f"{bench.workload}, {name}: {outcome}", file=sys.stderr)
    return dict.fromkeys(names) | {name: medians(rows) for name, rows in passes.items()}


def medians(rows: list[dict[str, Any]]) -> dict[str, Any]:
    table = pd.DataFrame(rows)
    seconds = table["round_seconds"]
    spread = {"passes": len(rows), "fastest_pass": seconds.min(), "slowest_pass": seconds.max()}
    return rows[0] | table.select_dtypes(float).median().to_dict() | spread


def measurements(cells: dict[str, list[str]], full: bool, folder: Path) -> Iterator[dict[str, Any] | None]:
    """A row for each simulator on each workload, or None where it failed."""
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    peak = None
    for workload, names in cells.items():
        bench = Bench.prepare(workload, folder)
        peak, flops = peak or bench.peak_flops_per_second(), bench.flops_per_round()
        for name, row in by_turns(bench, names, full).items():
            yield row and {
                "workload": workload,
                "simulator": name,
                **row,
                "gflop_per_round": flops / 1e9,
                "peak_gflop_per_second": peak / 1e9,
                "share_of_peak": flops / row["round_seconds"] / peak,
                "processor": f"{processor}, {CORES} cores",
            }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--simulators", nargs="+", choices=SIMULATORS, default=list(SIMULATORS))
    parser.add_argument("--resume", action="store_true", help="skip what the CSV already holds")
    parser.add_argument("--full", action="store_true", help="time all 50 rounds of everything")
    parser.add_argument(
        "--out",
        type=Path,
        default=HERE.parent / "results" / "rivals.csv",
        help="rows that are measured again are replaced, and the others kept",
    )
    options = parser.parse_args()
    if not can_confine():
        parser.error("the rivals run only in a network namespace: this needs unshare, ip and user namespaces")
    return options


def main() -> int:
    options = parse_arguments()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    saved = pd.read_csv(options.out).to_dict("records") if options.out.exists() else []
    rows = {(row["workload"], row["simulator"]): row for row in saved}
    cells = {}
    for workload in options.workloads:
        if names := [
            name for name in options.simulators if not (options.resume and (workload, name) in rows)
        ]:
            cells[workload] = names
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        for row in measurements(cells, options.full, Path(folder)):
            failed |= row is None
            if row:
                rows[row["workload"], row["simulator"]] = row
                partial = options.out.with_suffix(".partial")
                pd.DataFrame(rows.values()).to_csv(partial, index=False, float_format="%.4g")
                os.replace(partial, options.out)
    if rows:
        results = pd.DataFrame(rows.values())
        for table in (results[SHOWN], ratios(results)):
            if len(table):
                print(table.to_string(index=False, float_format="{:.4g}".format), end="\n\n")
        if disturbed := int((results["cores_busy_before"] > 0.25).sum()):
            print(f"Other programs were computing before {disturbed} of these rows: measure those again.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

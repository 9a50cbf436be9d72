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

SHOWN = [
    *("workload", "simulator", "round_seconds", "whole_seconds", "whole_is_extrapolated"),
    *("peak_mb", "accuracy", "share_of_peak", "cores_busy_before"),
]


def measure(bench: Bench, name: str, full: bool) -> dict[str, Any]:
    """Unless `full`, all 50 rounds go to tffu's command, and to the quick rivals on the quick workloads."""
    simulator, is_main = SIMULATORS[name], bench.workload in MAIN_WORKLOADS
    settings = simulator.best_settings(bench.workload)
    if simulator.script == "sim_tffu.py":
        row = bench.simulate(name, settings, SCORED_ROUND)
        return row | bench.tffu_command(**settings) if full or (is_main and name == OURS) else row
    is_quick = name in ("pfl", "bare-torch") and is_main and bench.workload != "mnist"
    return bench.simulate(name, settings, WHOLE_ROUNDS if full or is_quick else SCORED_ROUND)


def measurements(cells: dict[str, list[str]], full: bool, folder: Path) -> Iterator[dict[str, Any] | None]:
    """A row for each simulator on each workload, or None where it failed: the others still run."""
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    peak = None
    for workload, names in cells.items():
        bench = Bench.prepare(workload, folder)
        peak, flops = peak or bench.peak_flops_per_second(), bench.flops_per_round()
        for name in names:
            try:
                row = measure(bench, name, full)
            except RuntimeError as error:
                print(f"{workload}, {name}: {error}", file=sys.stderr)
                yield None
                continue
            print(f"{workload}, {name}: {row['round_seconds']:.4f} s a round", file=sys.stderr)
            yield {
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
    if not can_confine():
        parser.error("the rivals run only in a network namespace: this needs unshare, ip and user namespaces")
    return parser.parse_args()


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
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

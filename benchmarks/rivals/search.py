"""Time a rival at its recorded settings and at each alternative, to check those settings on this machine.

python benchmarks/rivals/search.py SIMULATOR WORKLOAD [--rounds N]
"""

import argparse
import tempfile
from pathlib import Path

from measuring import Bench
from simulators import SIMULATORS
from workloads import WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("simulator", choices=SIMULATORS)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=6)
    options = parser.parse_args()
    simulator = SIMULATORS[options.simulator]
    best = simulator.best_settings(options.workload)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench.prepare(options.workload, Path(folder))
        for settings in [best, *(best | other for other in simulator.alternatives if best | other != best)]:
            row = bench.simulate(options.simulator, settings, options.rounds)
            print(f"{row['round_seconds']:8.4f} s  {row['cores_busy_before']:.1f} busy  {row['settings']}")


if __name__ == "__main__":
    main()

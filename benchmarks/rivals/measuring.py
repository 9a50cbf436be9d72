"""Run one simulator on one workload, and measure it from outside."""

import contextlib
import dataclasses
import functools
import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import venv
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from confined import run_confined
from job import Job
from simulators import CORES, SIMULATORS
from workloads import WORKLOADS

HERE = Path(__file__).resolve().parent
SCORED_ROUND, WHOLE_ROUNDS = 10, 50
TIMEOUT = 900
MEMORY_INTERVAL = 0.5


class Usage(NamedTuple):
    seconds: float
    peak_mb: float


@functools.cache
def rivals_python() -> Path:
    """The interpreter of the rivals' own environment, which is made or brought up to date first."""
    folder, requirements = HERE / ".venv", HERE / "requirements.txt"
    python, installed = folder / "bin" / "python", folder / "installed.txt"
    if not installed.exists() or installed.read_text() != requirements.read_text():
        venv.create(folder, with_pip=True, symlinks=True)
        subprocess.run([python, "-m", "pip", "install", "-r", requirements], stdout=sys.stderr, check=True)
        installed.write_text(requirements.read_text())
    return python


def tree_megabytes(root: int) -> float:
    """Proportional set size, which counts once a page that several of the processes share."""
    total = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in psutil.Process(root).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # it is just exiting
                total += process.memory_full_info().pss
    return total / 1e6


def watch(command: Sequence[str | Path], log: Path) -> Usage:
    samples, finished = [0.0], threading.Event()

    def sample(root: int) -> None:
        while not finished.wait(MEMORY_INTERVAL):
            samples.append(tree_megabytes(root))

    def start_sampling(root: int) -> None:
        threading.Thread(target=sample, args=(root,)).start()

    start = time.perf_counter()
    try:
        run_confined(command, log, TIMEOUT, {"PYTHONPATH": str(HERE)}, start_sampling)
    finally:
        finished.set()
    return Usage(time.perf_counter() - start, max(samples))


@dataclasses.dataclass(frozen=True)
class Bench:
    """One workload, with its rows written out for the rivals."""

    workload: str
    arrays: Path

    @classmethod
    def prepare(cls, workload: str, folder: Path) -> "Bench":
        """Unconfined, since tffu downloads a data set at its first use."""
        arrays = folder / f"{workload}.npz"
        subprocess.run([sys.executable, HERE / "workloads.py", workload, arrays], check=True)
        return cls(workload, arrays)

    def ask(self, python: Path, script: str, settings: dict[str, Any], rounds: int = 0) -> tuple[Any, Usage]:
        workload = WORKLOADS[self.workload]
        with tempfile.TemporaryDirectory() as scratch:
            answer = Path(scratch, "answer.json")
            job = Job(
                workload=self.workload,
                model=workload.model,
                learning_rate=workload.learning_rate,
                rounds=rounds,
                scored_round=min(rounds, SCORED_ROUND),
                arrays=str(self.arrays),
                answer=str(answer),
                settings=settings,
            )
            usage = watch([python, HERE / script, json.dumps(dataclasses.asdict(job))], Path(scratch, "log"))
            return json.loads(answer.read_text()), usage

    def flops_per_round(self) -> float:
        return self.ask(rivals_python(), "arithmetic.py", {"threads": 1})[0]["value"]

    def peak_flops_per_second(self) -> float:
        return self.ask(rivals_python(), "arithmetic.py", {"peak": True})[0]["value"]

    def simulate(self, name: str, settings: dict[str, Any], rounds: int) -> dict[str, Any]:
        simulator = SIMULATORS[name]
        python = rivals_python() if simulator.needs_torch else Path(sys.executable)
        busy = psutil.cpu_percent(interval=0.2) / 100 * CORES
        answer, usage = self.ask(python, simulator.script, settings, rounds)
        assert len(answer["seconds"]) == rounds, f"{name} timed {len(answer['seconds'])} of {rounds} rounds"
        low, steady, high = statistics.quantiles(answer["seconds"][1:], n=4, method="inclusive")
        return {
            "round_seconds": steady,
            "round_quartile_1": low,
            "round_quartile_3": high,
            "rounds_timed": rounds,
            "whole_seconds": usage.seconds + (WHOLE_ROUNDS - rounds) * steady,
            "whole_is_extrapolated": rounds != WHOLE_ROUNDS,
            "peak_mb": usage.peak_mb,
            "accuracy": answer["accuracy"],
            "accuracy_at_round": min(rounds, SCORED_ROUND),
            "cores_busy_before": busy,
            "settings": " ".join(f"{key}={value}" for key, value in settings.items()),
        }

    def tffu_command(self, engine: str) -> dict[str, Any]:
        """The real `tffu train`, from its imports and the raw data to the saved run."""
        workload = WORKLOADS[self.workload]
        with tempfile.TemporaryDirectory() as scratch:
            options = {**workload.tffu_options(), "rounds": WHOLE_ROUNDS, "engine": engine}
            flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
            tffu = str(Path(sys.executable).with_name("tffu"))
            command = [tffu, "train", workload.data, *flags, "--json", f"--out={scratch}/run"]
            usage = watch(command, Path(scratch, "log"))
        return {"whole_seconds": usage.seconds, "whole_is_extrapolated": False, "peak_mb": usage.peak_mb}

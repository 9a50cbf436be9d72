"""Each simulator's script and its fastest known settings. `search.py` times them against the alternatives."""

import os
from dataclasses import dataclass, field
from typing import Any

CORES = len(os.sched_getaffinity(0))

Settings = dict[str, Any]


@dataclass(frozen=True)
class Simulator:
    script: str
    settings: Settings
    needs_torch: bool = False
    by_workload: dict[str, Settings] = field(default_factory=dict)
    alternatives: tuple[Settings, ...] = ()

    def best_settings(self, workload: str) -> Settings:
        return self.settings | self.by_workload.get(workload, {})


# A batch of 32 is too small to share among threads, so each core gets a process and clients of its own.
# oneDNN's convolutions are faster with channels last.
_TORCH = {"processes": CORES, "threads": 1, "channels_last": True}
_TORCH_ALTERNATIVES = ({"processes": 1}, {"processes": 1, "threads": CORES}, {"channels_last": False})

SIMULATORS = {
    "tffu-tff": Simulator("sim_tffu.py", {"engine": "tff"}),
    "tffu-direct": Simulator("sim_tffu.py", {"engine": "direct"}),
    "stock-tff": Simulator(
        "sim_stock_tff.py",
        # A client to a core, each running its operations on its own thread (inter_op_threads=-1).
        {"onednn": True, "threads": 1, "inter_op_threads": -1, "concurrent_calls": CORES, "gather": False},
        by_workload={"adult-500": {"concurrent_calls": -1}, "lstm": {"onednn": False}},
        alternatives=(
            {"onednn": False},
            {"onednn": True},
            {"gather": True},
            {"concurrent_calls": -1},
            {"concurrent_calls": CORES},
            {"threads": 0, "inter_op_threads": 0, "concurrent_calls": -1},  # the defaults
        ),
    ),
    "flower": Simulator(
        "sim_flower.py",
        # By default the server looks for replies only every 0.1 s.
        {**_TORCH, "pull_interval": 0.01},
        needs_torch=True,
        alternatives=(*_TORCH_ALTERNATIVES, {"pull_interval": 0.1}, {"pull_interval": 0.01}),
    ),
    "pfl": Simulator(
        "sim_pfl.py",
        # `balance` deals clients by size through helper processes: the median round was no faster with it.
        {**_TORCH, "fused": True, "balance": False},
        needs_torch=True,
        alternatives=(*_TORCH_ALTERNATIVES, {"fused": False}, {"balance": True}),
    ),
    "bare-torch": Simulator("sim_bare.py", _TORCH, needs_torch=True, alternatives=_TORCH_ALTERNATIVES),
}

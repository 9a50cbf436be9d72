"""Federated learning on TensorFlow Federated, with unlearning, audits and differential privacy.

Names load on first use, so importing tffu is instant and changes nothing in the process.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "InputError": "errors",
    "Run": "runs.run",
    "audit": "workflows.auditing",
    "configure": "runtime",
    "export": "workflows.exporting",
    "fed_avg_process": "engines.keras_process",
    "forget": "workflows.forgetting",
    "in_process": "engines.context",
    "inspect": "workflows.inspecting",
    "join_parties": "data",
    "load": "data",
    "open_run": "runs.saving",
    "predict": "workflows.predicting",
    "privatize": "workflows.privatizing",
    "train": "workflows.training",
    "use_in_process_context": "engines.context",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("privacy", "report", "sweeps"):
        return importlib.import_module(f"tffu.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'tffu' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tffu.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

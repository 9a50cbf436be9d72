"""Differential privacy: mechanisms, explainers, the ledger, and checks for a mechanism of your own.

Names load on first use, so that releasing a table does not import TensorFlow.
"""

import importlib
from typing import Any

_HOMES = {
    "Budget": "accounting",
    "Context": "table",
    "Curator": "curator",
    "Ledger": "ledger",
    "Mechanism": "table",
    "Release": "table",
    "Schema": "schema",
    "Table": "table",
    "empirical_epsilon": "checks",
    "explain": "explainers",
    "importances": "local_importances",
    "read_schema": "schema",
    "replay": "checks",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

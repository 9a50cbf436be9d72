"""The HTML report, its plots, and metrics for TensorBoard."""

import importlib
from typing import Any

_HOMES = {"write": "page", "html": "page", "tensorboard_log": "scalars", "to_tensorboard": "scalars"}
__all__ = ["plots", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "plots":
        return importlib.import_module("tffu.report.plots")
    if name not in _HOMES:
        raise AttributeError(f"module 'tffu.report' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tffu.report.{_HOMES[name]}"), name)

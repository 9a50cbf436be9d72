"""The `sweep` command's result."""

import dataclasses
import json
import warnings
from typing import Any

import pandas as pd

from tffu.sweeps import intervals, sweep
from tffu.sweeps.sweeping import FailedCellsWarning
from tffu.text import printable

_HEADLINE = ("test_accuracy", "test_auc", "forget_accuracy", "retrained_forget_accuracy", "seconds")
_LINES = 60


@dataclasses.dataclass(frozen=True)
class Swept:
    results: pd.DataFrame
    out: str

    @property
    def failed(self) -> pd.DataFrame:
        return self.results[self.results["error"].notna()]

    @property
    def exit_status(self) -> int:
        return 1 if len(self.failed) else 0

    def summary(self) -> dict[str, Any]:
        return {
            "cells": self.results["cell"].nunique(),
            "failed": self.failed["cell"].nunique(),
            "out": self.out,
            "results": json.loads(self.results.to_json(orient="records", double_precision=15)),
        }

    def __str__(self) -> str:
        means = intervals(self.results, [name for name in _HEADLINE if name in self.results] or None)
        settings = means.columns.intersection(self.results.attrs["settings"])
        means = means.drop(columns=[name for name in settings if means[name].nunique(dropna=False) < 2])
        lines = means.to_string(index=False, float_format="{:.4g}".format, na_rep="", max_rows=_LINES)
        cells, errors = self.results["cell"].nunique(), self.failed["error"].value_counts()
        told = [
            *([*lines.splitlines(), ""] if len(means) else []),
            f"{cells - self.failed['cell'].nunique():,} of {cells:,} cells finished: {self.out}/results.csv",
            *(f"{count:,} failed: {error}" for error, count in errors.head(5).items()),
            *([f"See {self.out}/failures.txt. The same command tries them again."] if len(errors) else []),
        ]
        return "\n".join(map(printable, told))


def sweep_command(grid: str, out: str, **executing: Any) -> Swept:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FailedCellsWarning)
        return Swept(sweep(grid, out, progress=True, **executing), out)

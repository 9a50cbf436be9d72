"""Showing what was understood of the data, before any training."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tffu.data import Dataset, load
from tffu.text import printable

LISTED = 40


@dataclasses.dataclass(frozen=True)
class Inspection:
    dataset: Dataset

    def summary(self) -> dict[str, Any]:
        dataset, rows = self.dataset, self.dataset.rows
        return {
            "name": dataset.name,
            "kind": dataset.kind,
            "rows": len(dataset),
            "test_rows": int(rows["is_test"].sum()),
            "features": len(dataset.columns) or int(dataset.features[0].size),
            "shape": list(dataset.shape),
            "classes": _counts(rows["label"], dataset.classes),
            "clients": len(dataset.clients),
            "client_rows": _counts(rows["client"], dataset.clients),
            "columns": {name: self._column(at, name) for at, name in enumerate(dataset.columns)},
            **{f"{role}_column": dataset.layout.get(role) for role in ("label", "client", "id", "time")},
            **{key: dataset.layout.get(key) for key in ("window", "stride", "rate")},
            "time_span": self._span(),
            "row_names": [rows["name"].iloc[0], rows["name"].iloc[-1]],
            "parties": {party: list(columns) for party, columns in dataset.parties.items()},
            "notes": list(dataset.notes),
        }

    def _column(self, at: int, name: str) -> dict[str, Any]:
        features = self.dataset.features
        if self.dataset.kind == "recording":
            return {
                "type": "number",
                "missing": 0,
                "min": float(features[..., at].min()),
                "max": float(features[..., at].max()),
            }
        column, missing = features[name], int(features[name].isna().sum())
        if column.dtype == "category":
            return {"type": "category", "missing": missing, "categories": int(column.nunique())}
        low, high = (None, None) if missing == len(column) else (float(column.min()), float(column.max()))
        return {"type": "number", "missing": missing, "min": low, "max": high}

    def _span(self) -> list[str] | None:
        clock, rows = self.dataset.clock, self.dataset.rows
        if clock is None or rows["start"].isna().all():
            return None
        return clock.spell(np.array([rows["start"].min(), rows["end"].max()])).tolist()

    def __str__(self) -> str:
        found = self.summary()
        unit = "windows" if found["kind"] == "recording" else "rows"
        tested = f", of which {found['test_rows']:,} are test data" if found["test_rows"] else ""
        rate = f", at {found['rate']:g} Hz" if found["rate"] else ""
        clients = found["clients"] and f"{found['clients']:,}: {_listing(found['client_rows'])}"
        facts = {
            "data": f"{found['name']}: {found['kind']}, {found['rows']:,} {unit}{tested}",
            "shape": found["kind"] == "array" and " x ".join(map(str, found["shape"])),
            "windows": found["window"] and f"{found['window']} samples, every {found['stride']}{rate}",
            "label": found["label_column"],
            "classes": _listing(found["classes"]) or "none",
            "clients": clients or "none; training makes them up",
            "time": found["time_span"] and " to ".join(found["time_span"]),
            "row names": " ... ".join(found["row_names"]) + f" ({found['id_column'] or 'row numbers'})",
        }
        lines = [f"{name:<10} {fact}" for name, fact in facts.items() if fact]
        width = max(map(len, found["columns"]), default=0)
        lines += [f"{'features':<10} {found['features']:,}"]
        lines += [
            f"  {name:<{width}}  {_describe(column)}"
            for name, column in list(found["columns"].items())[:LISTED]
        ]
        lines += [f"  and {len(found['columns']) - LISTED:,} more"] if len(found["columns"]) > LISTED else []
        lines += [f"{'note':<10} {note}" for note in found["notes"]]
        return "\n".join(map(printable, lines))

    __repr__ = __str__


def inspect(data: Any, **reading: Any) -> Inspection:
    """Read the data as `train` would. The keywords are the fields of `Reading`."""
    return Inspection(load(data, **reading))


def _counts(column: pd.Series, names: tuple[str, ...]) -> dict[str, int]:
    counts = column.value_counts().to_dict()
    return {name: int(counts[name]) for name in names}


def _listing(counts: Mapping[str, int]) -> str:
    shown = ", ".join(f"{name} ({count:,})" for name, count in list(counts.items())[:LISTED])
    return shown + (", ..." if len(counts) > LISTED else "")


def _describe(column: Mapping[str, Any]) -> str:
    if column["type"] == "category":
        what = f"category, {column['categories']:,} values"
    else:
        what = "number" if column["min"] is None else f"number, {column['min']:.7g} to {column['max']:.7g}"
    return what + (f", {column['missing']:,} missing" if column["missing"] else "")

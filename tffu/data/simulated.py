"""Simulated data in the formats of HARTH, HAR70+ and Adult, for load tests and dry runs.

Each activity is a posture plus a rhythm, varied by person. Accuracy on them says nothing about real data.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from tffu.data.named import HARTH_ACTIVITIES, HARTH_CHANNELS, PEOPLE, RATE
from tffu.errors import InputError, unknown

CODES = {"harth": tuple(HARTH_ACTIVITIES), "har70plus": (1, 3, 4, 5, 6, 7, 8)}
LONGEST_BOUT = 3_000
GAP_CHANCE = 0.2  # before each bout


def write_simulated(
    folder: str | os.PathLike[str],
    like: str = "harth",
    people: int | None = None,
    rows: int = 12_000,
    seed: int = 0,
) -> Path:
    """Write one CSV of `rows` samples per person into a new or empty folder."""
    if like not in CODES:
        raise unknown("format", like, CODES)
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise InputError(f"{folder} is not empty.")
    for person in range(people or len(PEOPLE[like])):
        table = _person(CODES[like], rows, np.random.default_rng([seed, person]))
        with (folder / f"sim{person + 1:03}.csv").open("wb") as file:
            file.write(",".join(table.column_names).encode() + b"\n")
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))
    return folder


def _person(codes: tuple[int, ...], rows: int, rng: np.random.Generator) -> pa.Table:
    bout_length = max(1, min(LONGEST_BOUT, rows // len(codes)))
    bout = np.arange(rows) // bout_length
    activity = np.concatenate([rng.permutation(len(codes)) for _ in range(bout[-1] // len(codes) + 1)])[bout]
    pauses = np.cumsum((rng.random(bout[-1] + 1) < GAP_CHANCE) * rng.integers(1_000, 60_000, bout[-1] + 1))
    milliseconds = np.arange(rows) * round(1000 / RATE) + pauses[bout] + rng.integers(0, 2, rows)

    shared = np.random.default_rng(0)  # what an activity looks like is the same for everyone
    shape = (len(codes), len(HARTH_CHANNELS))
    posture = shared.uniform(-1, 1, shape) + rng.normal(0, 0.15, shape)
    swing = shared.uniform(0, 0.6, shape) * rng.uniform(0.8, 1.2, shape)
    hertz = shared.uniform(0.5, 3, len(codes)) * rng.uniform(0.9, 1.1)
    phase = (2 * np.pi * hertz[activity] * np.arange(rows) / RATE)[:, None] + np.arange(shape[1])
    samples = posture[activity] + swing[activity] * np.sin(phase) + rng.normal(0, 0.2, phase.shape)
    return pa.table(
        {
            "timestamp": np.datetime64("2019-01-12", "ms") + milliseconds,
            **dict(zip(HARTH_CHANNELS, samples.T)),
            "label": np.array(codes)[activity],
        }
    )


def simulated_census(rows: int = 2_000, seed: int = 0) -> pd.DataFrame:
    """Made-up people under eight of Adult's columns and its label, so that Adult's schema fits them."""
    rng = np.random.default_rng(seed)
    age, hours = rng.integers(17, 80, rows), rng.integers(10, 70, rows)
    school, job, married = rng.integers(4, size=rows), rng.integers(4, size=rows), rng.integers(2, size=rows)
    merit = age / 30 + hours / 30 + 0.8 * school + 0.3 * job + 2 * married + rng.logistic(0, 0.5, rows)
    return pd.DataFrame(
        {
            "age": age,
            "workclass": rng.choice(["Private", "Local-gov", "Self-emp-inc"], rows),
            "fnlwgt": rng.integers(20_000, 500_000, rows),
            "education": np.array(["HS-grad", "Some-college", "Bachelors", "Masters"])[school],
            "education-num": np.array([9, 10, 13, 14])[school],
            "marital-status": np.array(["Never-married", "Married-civ-spouse"])[married],
            "occupation": np.array(["Other-service", "Craft-repair", "Sales", "Exec-managerial"])[job],
            "hours-per-week": hours,
            "income": np.where(merit > 6.8, ">50K", "<=50K"),
        }
    )

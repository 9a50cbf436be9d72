"""What every simulator's script is told and what it answers. Both virtual environments import this."""

import json
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

BATCH_SIZE = 32
SEED = 0

Rows = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Job:
    workload: str
    model: str
    learning_rate: float
    rounds: int
    scored_round: int  # accuracy is that of the weights after this round, the same for every simulator
    arrays: str
    answer: str
    settings: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_command_line(cls) -> "Job":
        return cls(**json.loads(sys.argv[1]))

    def sizes(self) -> np.ndarray:
        """Each client's number of training rows."""
        with np.load(self.arrays) as arrays:
            return arrays["sizes"]

    def clients(self) -> list[Rows]:
        ends = np.cumsum(self.sizes())[:-1]
        with np.load(self.arrays) as arrays:
            return list(zip(np.split(arrays["x"], ends), np.split(arrays["y"], ends)))

    def test_rows(self) -> Rows:
        with np.load(self.arrays) as arrays:
            return arrays["test_x"], arrays["test_y"]

    def dimensions(self) -> tuple[tuple[int, ...], int]:
        """The shape of one row, and the number of classes."""
        with np.load(self.arrays) as arrays:
            return tuple(arrays["row_shape"].tolist()), int(arrays["classes"])

    def reply(self, **answer: Any) -> None:
        Path(self.answer).write_text(json.dumps(answer))


class Laps:
    """The length of each round, from the end of the one before: no time between rounds goes uncounted."""

    def __init__(self) -> None:
        self.seconds: list[float] = []
        self._last = time.perf_counter()

    def end_round(self) -> int:
        """Return the number of rounds done."""
        now = time.perf_counter()
        self.seconds.append(now - self._last)
        self._last = now
        return len(self.seconds)

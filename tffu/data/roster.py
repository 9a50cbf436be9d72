"""Who holds which row, and in what role: all that a run keeps of its data."""

import dataclasses
import enum
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from tffu.data import hashing
from tffu.errors import InputError


class Role(enum.IntEnum):
    TRAIN = 0
    RESERVED = 1  # validation and third-party data
    TEST = 2
    FORGOTTEN = 3
    WITHDRAWN = 4  # reserved and test rows that left with a request
    UNUSED = 5  # windows that would share samples across a split


RETAINED = (Role.TRAIN, Role.RESERVED, Role.TEST)
_PER_ROW = ("ids", "content", "client", "role")


@dataclasses.dataclass(frozen=True, eq=False)
class Roster:
    """Hashes and roles, with no raw values. `layout` says how the data was read."""

    clients: tuple[str, ...]
    ids: np.ndarray
    content: np.ndarray
    client: np.ndarray
    role: np.ndarray
    layout: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def fingerprints(self) -> np.ndarray:
        """One hash per client, over its retained rows and their roles."""
        kept = np.isin(self.role, RETAINED)
        sums = np.zeros(len(self.clients), np.uint64)
        np.add.at(sums, self.client[kept], hashing.mix(self.content[kept], self.role[kept]))
        return sums

    def counts(self) -> dict[str, int]:
        """Rows per client, for the clients that have any."""
        return {self.clients[at]: int(count) for at, count in enumerate(np.bincount(self.client)) if count}

    def take(self, indices: np.ndarray) -> "Roster":
        return dataclasses.replace(self, **{name: getattr(self, name)[indices] for name in _PER_ROW})

    def followed_by(self, other: "Roster") -> "Roster":
        joined = {name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in _PER_ROW}
        return dataclasses.replace(self, **joined)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            **{name: getattr(self, name) for name in _PER_ROW},
            "clients": np.array(self.clients, dtype=str),
            "fingerprints": self.fingerprints,
            "layout": np.array(json.dumps(self.layout)),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Roster":
        try:
            per_row = {name: np.asarray(arrays[name]) for name in _PER_ROW}
            roster = cls(
                tuple(arrays["clients"].tolist()), layout=json.loads(str(arrays["layout"])), **per_row
            )
            if np.array_equal(roster.fingerprints, arrays["fingerprints"]):
                return roster
        except (KeyError, IndexError, ValueError):
            pass
        raise InputError("The run's list of rows is damaged.")


NOBODY = Roster(
    (), np.zeros(0, np.uint64), np.zeros(0, np.uint64), np.zeros(0, np.int32), np.zeros(0, np.int8)
)

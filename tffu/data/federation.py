"""A data set shared out among clients, with a role for each row."""

import dataclasses
import functools
from typing import Any

import numpy as np

from tffu.data import values
from tffu.data.dataset import Dataset
from tffu.data.encoder import Encoder
from tffu.data.roster import NOBODY, Role, Roster
from tffu.data.tabular import keyed_without
from tffu.errors import InputError, unknown


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Federation:
    dataset: Dataset
    clients: tuple[str, ...]
    client: np.ndarray  # per row, an index into `clients`
    role: np.ndarray
    encoder: Encoder
    erased: Roster = NOBODY  # rows that the run knows and the files no longer hold
    unplanted: Dataset | None = None  # the data as it was read, where `dataset` has a backdoor
    _shared: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Federation of {len(self.clients):,} clients over {self.dataset!r}>"

    @property
    def x(self) -> np.ndarray:
        """Every row, encoded. Shared between federations, so copy it before changing it."""
        return self._encoded("x", lambda: self.encoder.transform(self.dataset.features))

    @property
    def y(self) -> np.ndarray:
        """Every row's class, or -1 where the encoder lacks it."""
        return self._encoded("y", lambda: self.encoder.class_indices(self.dataset.rows["label"]))

    def _encoded(self, name: str, compute: Any) -> np.ndarray:
        if self._shared.get("dataset") is not self.dataset or self._shared.get("encoder") is not self.encoder:
            object.__setattr__(self, "_shared", {"dataset": self.dataset, "encoder": self.encoder})
        if name not in self._shared:
            self._shared[name] = compute()
        return self._shared[name]

    def __post_init__(self) -> None:
        self._encoded("encoder", None)  # part from a cache that `dataclasses.replace` has made stale

    @property
    def classes(self) -> tuple[str, ...]:
        return self.encoder.classes

    @property
    def missing(self) -> Roster:
        """Training rows that were erased from the files before any request forgot them."""
        return self.erased.take(self.erased.role == Role.TRAIN)

    def client_index(self, client: object) -> int:
        name = values.spell(client)
        if name not in self._positions:
            raise unknown("client", name, self.clients)
        return self._positions[name]

    def class_index(self, label: object) -> int:
        at = int(self.encoder.class_indices([label])[0])
        if at < 0:
            raise unknown("class", label, self.classes)
        return at

    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self.clients)}

    @functools.cached_property
    def _by_client(self) -> list[np.ndarray]:
        sizes = np.bincount(self.client, minlength=len(self.clients))
        return np.split(np.argsort(self.client, kind="stable"), np.cumsum(sizes)[:-1])

    def rows(self, role: Role = Role.TRAIN, client: object = None) -> np.ndarray:
        """The positions of the rows in this role, in order; of one client if its id is given."""
        if client is None:
            return np.flatnonzero(self.role == role)
        own = self._by_client[self.client_index(client)]
        return own[self.role[own] == role]

    def with_roles(self, role: np.ndarray) -> "Federation":
        return dataclasses.replace(self, role=np.asarray(role, np.int8))

    def without(self, indices: np.ndarray) -> "Federation":
        role = self.role.copy()
        role[indices] = Role.FORGOTTEN
        return self.with_roles(role)

    def with_encoder(self, encoder: Encoder) -> "Federation":
        return self if encoder == self.encoder else dataclasses.replace(self, encoder=encoder)

    def refit(self) -> "Federation":
        """With scaling, categories and classes that remember the training rows only."""
        if not len(self.rows()):
            raise InputError("No training rows are left.")
        return self.with_encoder(self.encoder.refit(self.dataset, self.rows()))

    def roster(self) -> Roster:
        """Rows in `missing` are recorded as forgotten: whoever restores with them must forget them."""
        used, read = self.encoder.groups, self.unplanted or self.dataset
        dataset = keyed_without(read, [name for name in read.columns if name not in used])
        ids, content = (dataset.rows[name].to_numpy() for name in ("id", "content"))
        present = Roster(self.clients, ids, content, self.client, self.role, dataset.layout)
        role = self.erased.role.copy()
        role[role == Role.TRAIN] = Role.FORGOTTEN
        role[np.isin(role, (Role.RESERVED, Role.TEST))] = Role.WITHDRAWN
        return present.followed_by(dataclasses.replace(self.erased, role=role))

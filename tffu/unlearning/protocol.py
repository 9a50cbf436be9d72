"""An unlearning method is a function from a `Task` to an `Unlearned`, or just to a `Model`."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tffu.data import Federation
from tffu.engines.fitting import Fit
from tffu.errors import DivergedError
from tffu.models.model import Model
from tffu.models.network import Weights
from tffu.models.parties import remaining
from tffu.options.forgetting import Forgetting, Request
from tffu.options.training import Training
from tffu.runs.run import Run


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    run: Run  # the source, which must stay as it is
    before: Federation  # as the model was trained
    after: Federation  # the same rows, with the request's marked FORGOTTEN or WITHDRAWN
    rows: np.ndarray  # positions of the training rows to forget
    request: Request
    options: Forgetting
    on_round: Callable[[Fit], None] | None = None  # pass it to `fit` to move the progress bar
    standing: tuple[dict[str, Any], ...] = ()  # what the request covers among rows that come later

    @property
    def model(self) -> Model:
        return self.run.model

    @property
    def seed(self) -> int:
        return self.option("seed", self.run.settings.seed)

    @property
    def settings(self) -> Training:
        """The settings that train the model from scratch, with this request's seed and device."""
        device = self.option("device", self.run.settings.device)
        return dataclasses.replace(self.run.retraining(), seed=self.seed, device=device)

    @property
    def staying(self) -> np.ndarray:
        """The clients that have training rows left."""
        return np.unique(self.after.client[self.after.rows()])

    @property
    def audience(self) -> int:
        """The number of clients that the server sends the new model to."""
        if self.run.settings.parties:
            return len(remaining(self.run.settings.parties, self.after.encoder))
        return len(self.staying)

    @property
    def requesting(self) -> np.ndarray:
        """A mask of every row of the clients that have rows to forget."""
        return np.isin(self.before.client, self.before.client[self.rows])

    @property
    def leaving(self) -> np.ndarray:
        """For each of `rows`, whether its client has no training row left."""
        return ~np.isin(self.before.client[self.rows], self.staying)

    @property
    def gone(self) -> np.ndarray:
        """A mask of the classes that have no training row left."""
        return np.bincount(self.before.y[self.after.rows()], minlength=len(self.before.classes)) == 0

    @property
    def columns(self) -> list[str]:
        """The columns to forget."""
        kept = self.after.encoder.groups
        return [name for name in self.before.encoder.groups if name not in kept]

    def option(self, name: str, default: Any) -> Any:
        value = getattr(self.options, name)
        return default if value is None else value

    def generator(self) -> np.random.Generator:
        """The same randomness for the same request on the same run."""
        return np.random.default_rng([self.seed, len(self.run.deletions)])

    def steps_for(self, rows: np.ndarray, default: int) -> int:
        """One client's share of --steps, by its `rows` to forget."""
        return -(-self.option("steps", default) * len(rows) // len(self.rows))

    def by_client(self) -> dict[str, np.ndarray]:
        """The rows to forget of each client that has any."""
        owners = self.before.client[self.rows]
        return {self.before.clients[at]: self.rows[owners == at] for at in np.unique(owners)}


class Unlearned(NamedTuple):
    model: Model
    transfers: int = 0  # models sent either way, before the server's last broadcast
    details: Mapping[str, Any] = {}  # for the record, as JSON
    exact: bool = False  # whether the model is one that never saw the rows
    changes: Mapping[str, Any] = {}  # other fields of the new `Run`, such as its settings


Method = Callable[[Task], Unlearned | Model]


def transfers_of(fitted: Fit) -> int:
    """Each client of a round receives one model and sends one back."""
    return 2 * sum(record["clients"] for record in fitted.history)


def check_finite(weights: Weights) -> Weights:
    if not all(np.isfinite(weight).all() for weight in weights):
        raise DivergedError("The loss turned NaN or infinite while forgetting. Try a lower --learning-rate.")
    return weights

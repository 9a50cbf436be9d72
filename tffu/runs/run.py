"""A run: a model, how it was made, and which rows it has and has not learned from."""

import dataclasses
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from tffu.data import Federation, Roster, restore
from tffu.data.backdoor import planted
from tffu.errors import InputError
from tffu.models.builtin import OWN_MODEL
from tffu.models.model import Model
from tffu.options.reading import Splitting
from tffu.options.training import Training


@dataclasses.dataclass(eq=False, repr=False)
class Run:
    settings: Training  # resolved; `rounds` counts all training so far, repair aside
    splitting: Splitting
    model: Model
    roster: Roster | None  # None for a private run that was shared without owner-only/
    source: dict[str, Any] | None  # where the data was read from; None for data in memory
    results: dict[str, Any]
    history: pd.DataFrame = dataclasses.field(default_factory=pd.DataFrame)  # a row for each round
    deletions: tuple[dict[str, Any], ...] = ()  # every request so far, oldest first
    privacy: dict[str, Any] | None = None  # the guarantee and the ledger; public
    # Further files, by a name ending in .json or .npz. Names under owner-only/ are outside the guarantee.
    attachments: dict[str, Any] = dataclasses.field(default_factory=dict)
    id: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)
    parent: dict[str, Any] | None = None  # the id and path of the run that this one was made from

    # The rest is never saved.
    path: Path | None = None
    data: Any = None  # the data itself, or where it is now; or its Federation, once restored
    original: "Run | None" = None
    audit: dict[str, Any] | None = None  # see `audits`, which keeps it beside the manifest

    def __repr__(self) -> str:
        shown = {key: self.results.get(key) for key in ("method", "test_accuracy")}
        figures = "".join(
            f", {key}={value:.4f}" if isinstance(value, float) else f", {key}={value}"
            for key, value in shown.items()
            if value is not None
        )
        return f"<Run of {self.model.blueprint.name}{figures}>"

    def _repr_html_(self) -> str:
        return pd.json_normalize(self.summary()).T.dropna().to_html(header=False, escape=True)

    def summary(self) -> dict[str, Any]:
        """What the command that made this run prints with --json."""
        return {**self.results, "privacy": self.results.get("privacy", self.privacy)}

    @property
    def federation(self) -> Federation:
        """The run's rows, read again and checked against its fingerprints."""
        return self.restored()

    def restored(self, *, allow_missing: bool = False) -> Federation:
        """With `allow_missing`, training rows erased from the data are reported instead of refused."""
        if isinstance(self.data, Federation):
            return self.data
        if self.roster is None:
            raise InputError("This private run came without its owner-only folder, so it can only predict.")
        data = self.source if self.data is None else self.data
        federation = restore(data, self.roster, self.model.encoder, allow_missing=allow_missing)
        federation = planted(federation, self.settings.backdoor)
        if not len(federation.missing):
            self.data = federation
        return federation

    def retraining(self) -> Training:
        """The settings that train this run's model from scratch. An adopted model gets the default rounds."""
        rounds = self.settings.rounds or OWN_MODEL.rounds
        return dataclasses.replace(
            self.settings, rounds=rounds, keep_weights=False, keep_history=False, eval_every=0
        )

    def by_client(self) -> pd.DataFrame:
        """Each client's accuracy, macro F1, AUC and loss on its own test rows."""
        return self.model.by_client(self.federation)

    def successor(
        self, model: Model, federation: Federation, results: dict[str, Any], **changes: Any
    ) -> "Run":
        """A new run with this one's settings, deletions and ledger, and none of its weights or history."""
        kept = {"settings": self.settings, "deletions": self.deletions, "privacy": self.privacy}
        return Run(
            splitting=self.splitting,
            model=model,
            roster=federation.roster(),
            source=federation.dataset.source,
            results=results,
            parent={"id": self.id, "path": self.path and os.path.abspath(self.path)},
            data=federation,
            **{**kept, **changes},
        )

    def save(self, path: str | os.PathLike) -> "Run":
        """Write the run to a new folder, atomically."""
        from tffu.runs.audits import keep_audit
        from tffu.runs.saving import save

        save(self, Path(path))
        self.path = Path(path)
        if self.audit is not None:
            keep_audit(self, self.audit)
        return self


def settings_as_json(settings: Training) -> Mapping[str, Any]:
    """Resolved settings, with the model by name and the aggregator by its class."""
    aggregator = settings.aggregator
    if not isinstance(aggregator, str | None):
        aggregator = type(aggregator).__name__
    return {**vars(settings), "model": settings.model.name, "aggregator": aggregator}

"""Everything that a private run has paid for: its schema, its releases and its ledger."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tffu.data import Encoder, Federation
from tffu.engines.fitting import first_model
from tffu.engines.horizontal import rows_by_client
from tffu.federated.local import as_tensors
from tffu.options.training import Training
from tffu.privacy import local_importances, paper, records, releases
from tffu.privacy.ledger import Ledger
from tffu.privacy.releases import Released
from tffu.privacy.schema import Schema, read_schema
from tffu.privacy.table import Table
from tffu.privacy.terms import Terms

PAPER_EPOCHS = 3  # of the model that each client trains on its raw rows, to explain it


@dataclasses.dataclass(frozen=True)
class Holdings:
    schema: Schema | None  # None for the paper's mechanisms
    ledger: Ledger
    releases: Mapping[str, Released] = dataclasses.field(default_factory=dict)
    figures: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # for the owner only

    def files(self, encoder: Encoder) -> dict[str, Any]:
        """Its files in a run."""
        files: dict[str, Any] = {"schema.json": self.schema.to_json()} if self.schema else {}
        if self.releases:
            files["releases.npz"] = releases.to_arrays(self.releases)
        if steering := releases.steering(self.releases, encoder.groups):
            files[records.STEERING] = steering
        return files

    @classmethod
    def from_files(cls, files: Mapping[str, Any], ledger: Mapping[str, Any], figures: Mapping) -> "Holdings":
        schema = read_schema(files["schema.json"]) if "schema.json" in files else None
        released = releases.from_arrays(files["releases.npz"]) if "releases.npz" in files else {}
        return cls(schema, Ledger.from_json(ledger), released, figures)

    def without(self, federation: Federation, changed: Iterable[int], settings: Training) -> "Holdings":
        """Without the releases that no longer match the federation's columns, or these clients' rows."""
        columns = list(federation.encoder.groups)
        stale = set(map(str, changed))
        outdated = bool(settings.parties and stale)
        kept = {
            client: own
            for client, own in self.releases.items()
            if not outdated and client not in stale and own.values.shape[1] == len(columns)
        }
        return dataclasses.replace(self, schema=self.schema and self.schema.select(columns), releases=kept)

    def completed(self, terms: Terms, settings: Training, federation: Federation) -> "Holdings":
        """With a fresh, charged release from each client that has training rows and no release."""
        held = holders(settings, federation)
        due = {client: rows for client, rows in held.items() if client not in self.releases}
        ledger, figures = self.ledger.charged(due, "release", terms.cost), dict(self.figures)
        fresh: dict[str, Released] = {}
        if due and self.schema is None:
            fresh, cost = _paper_releases(terms, settings, federation, due)
            before = figures.get("feature_epsilon", 0.0)
            figures["feature_epsilon"] = None if cost is None or before is None else before + cost
        elif due and self.schema:
            dataset = federation.dataset
            table = Table.from_frame(dataset.features, dataset.rows["label"], self.schema)
            for client, rows in due.items():
                release = terms.release(table.take(rows), len(held))
                importances = np.zeros(0) if release.importances is None else release.importances
                fresh[client] = Released(release.table.values, release.table.labels, importances)
        return Holdings(self.schema, ledger, {k: fresh.get(k) or self.releases[k] for k in held}, figures)


def holders(settings: Training, federation: Federation) -> dict[str, np.ndarray]:
    """The training rows of each client, by its position: a name may be a person's, and these are published.

    Parties hold the same rows, so they release as one.
    """
    if settings.parties:
        return {"all parties": federation.rows()}
    return {str(at): rows for at, rows in rows_by_client(federation).items()}


def _paper_releases(
    terms: Terms, settings: Training, federation: Federation, due: Mapping[str, np.ndarray]
) -> tuple[dict[str, Released], float | None]:
    """The paper's steps 1 to 4, and the most that their noise costs any row's features."""
    plain, values = paper.as_numbers(federation.encoder, federation.dataset.features)
    clean = federation.with_encoder(paper.standardising(plain, values[federation.rows()]))
    model, table = first_model(settings, clean), as_tensors({"x": clean.x, "y": clean.y})
    options, fresh, costs = terms.options, {}, []
    for client, rows in due.items():
        importances = np.zeros(0)
        if terms.name == "paper-adaptive":
            weights = local_importances.train_alone(
                settings, model.network, model.weights, table, rows, PAPER_EPOCHS
            )
            importances = local_importances.explain_network(
                options.explainer or "shap", model.network, weights, clean, rows, settings.seed
            )
            for own in (settings.parties or {}).values():  # each party's importances sum to 1
                places = np.isin(list(clean.encoder.groups), own)
                importances[places] /= importances[places].sum() or 1
        relief = importances if len(importances) else np.zeros(values.shape[1])
        scales = paper.noise_scales(values[rows], relief, terms.budget.epsilon, options.units or "raw")
        noisy = paper.add_noise(values[rows], scales, terms.entropy.generator())
        fresh[client] = Released(noisy, clean.y[rows], importances)
        costs.append(paper.feature_epsilon(values[rows], scales))
    return fresh, max(costs) if np.isfinite(costs).all() else None

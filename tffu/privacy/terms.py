"""From the options to the terms of a release: which mechanism, over which schema, at what cost."""

import dataclasses
import pkgutil
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tffu.data import Dataset
from tffu.errors import InputError, unknown
from tffu.options.base import flag
from tffu.options.privacy import Privacy
from tffu.plugins import import_named
from tffu.privacy import discovery
from tffu.privacy.accounting import Budget, checked_delta
from tffu.privacy.curator import Curator
from tffu.privacy.ledger import Ledger
from tffu.privacy.noise import Entropy
from tffu.privacy.schema import BUILT_IN, Schema, read_schema
from tffu.privacy.table import Context, Mechanism, Release, Table


class Kind(NamedTuple):
    """`how` is "release" (noisy rows, once), "record" (the same, row by row), "paper" or "training"."""

    how: str
    function: str = ""
    needs_delta: bool = False
    options: tuple[str, ...] = ()  # those that only some mechanisms read


KINDS = {
    "adaptive": Kind("release", "adaptive:adaptive"),
    "uniform": Kind("release", "adaptive:uniform"),
    "dpgan": Kind("release", "dpgan:dpgan", needs_delta=True),
    "laplace": Kind("record", "laplace:laplace", options=("public_labels",)),
    "dpsgd": Kind("training", needs_delta=True, options=("clip",)),
    "dp-fedavg": Kind("training", needs_delta=True, options=("clip",)),
    "paper-adaptive": Kind("paper", options=("units",)),
    "paper-laplace": Kind("paper", options=("units",)),
}
VERTICAL_KINDS = {
    "adaptive": Kind("record", "sampled:sampled", options=("public_labels",)),
    "uniform": Kind("record", "sampled:sampled_uniformly", options=("public_labels",)),
    **{name: KINDS[name] for name in ("laplace", "paper-adaptive", "paper-laplace")},
}
# The user's own mechanisms that this process has been given. A name in a saved run is never imported.
_own: dict[str, Mechanism] = {}


@dataclasses.dataclass(frozen=True)
class Terms:
    name: str
    kind: Kind
    options: Privacy
    protects: str
    budget: Budget  # of each client's release; a learned schema has been taken off
    schema_cost: Budget | None
    entropy: Entropy

    @property
    def cost(self) -> Budget | None:
        """What the ledger is charged for a release. None voids the guarantee."""
        return None if self.kind.how == "paper" or self.options.noise_seed is not None else self.budget

    def release(self, table: Table, peers: int) -> Release:
        """Runs the mechanism on one client's rows."""
        curator = Curator(self.budget, self.entropy)
        unlisted = table.labels < 0
        if self.kind.how == "record":  # dropping a row would show in the number of rows
            guesses = curator.random.integers(len(table.schema.classes), size=len(table))
            table = dataclasses.replace(table, labels=np.where(unlisted, guesses, table.labels))
        else:
            table = table.take(~unlisted)
        context = Context(peers, self.options.explainer or "shap", self.options.public_labels)
        release = self._mechanism()(table, curator, context)
        if not (isinstance(release, Release) and release.table.schema == table.schema and len(release.table)):
            raise InputError(
                f"{self.name} must return a Release with rows under the schema that it was given."
            )
        if not curator.spent:
            raise InputError(f"{self.name} asked its curator for no noise, so it has no ε.")
        return release

    def opening_ledger(self, clients: list[str]) -> Ledger:
        return Ledger().charged(clients if self.schema_cost else [], "schema", self.cost and self.schema_cost)

    def saved(self) -> dict[str, Any]:
        """The options that repeat a release. The schema is saved apart."""
        given = {**self.options.given(), "privacy": self.name}
        return {name: value for name, value in given.items() if name != "schema"}

    def guarantee(self, ledger: Ledger) -> dict[str, Any]:
        """What a result says under `privacy`."""
        total = ledger.total()
        found: dict[str, Any] = {
            "mechanism": self.name,
            "epsilon": None,
            "delta": None,
            "protects": "nothing",
        }
        if total is None:
            return found | {"nominal_epsilon": self.options.epsilon}
        found |= {**total._asdict(), "protects": self.protects}
        return found | ({"verified": False} if self.name not in KINDS else {})

    def _mechanism(self) -> Mechanism:
        if self.kind.function:
            return pkgutil.resolve_name(f"{__package__}.{self.kind.function}")
        if self.name not in _own:
            raise InputError(
                f"This run used your own mechanism, {self.name}, which is code and so was not saved. "
                f"Name it again with --privacy {self.name}."
            )
        return _own[self.name]


def register(mechanism: Any) -> str | None:
    """The name of the `privacy` option's value, once the user's own code has been found."""
    if mechanism is None or (isinstance(mechanism, str) and mechanism in KINDS):
        return mechanism
    if isinstance(mechanism, str) and ":" in mechanism:
        name, mechanism = mechanism, import_named(mechanism)
    elif callable(mechanism):
        name = f"{mechanism.__module__}:{getattr(mechanism, '__name__', 'mechanism')}"
    else:
        raise unknown("privacy mechanism", mechanism, [*KINDS, "module:function"])
    if not callable(mechanism):
        raise InputError(f"{name} is not a function.")
    _own[name] = mechanism
    return name


def agree(
    options: Privacy,
    dataset: Dataset,
    rows: int,
    clients: int,
    vertical: bool = False,
    has_schema: bool = False,
) -> Terms:
    """Checks the options against the data, before any budget is spent. `options.privacy` is a name."""
    name = options.privacy or ("adaptive" if dataset.kind == "table" else "dpsgd")
    kind = (VERTICAL_KINDS if vertical else KINDS).get(name) or Kind("release")
    if vertical and name not in VERTICAL_KINDS:
        raise InputError(
            f"{name} does not keep rows aligned. Vertical runs take {', '.join(VERTICAL_KINDS)}."
        )
    if kind.how != "training" and dataset.kind != "table":
        raise InputError(f"{name} works on tables only. For recordings and images use dpsgd or dp-fedavg.")
    for option in sorted(options.given().keys() & {"clip", "units", "public_labels"} - set(kind.options)):
        raise InputError(f"{flag(option)} has no meaning for {name}.")
    if kind.how == "paper" and (options.schema is not None or options.delta):
        raise InputError(f"{name} has no guarantee, so it takes neither --schema nor --delta.")

    unit = "client" if name == "dp-fedavg" else "window" if dataset.kind == "recording" else "row"
    budget = Budget(
        options.epsilon or 0.0, checked_delta(options.delta, clients if unit == "client" else rows, unit)
    )
    if kind.needs_delta and not budget.delta:
        raise InputError(f"{name} adds Gaussian noise, which needs a --delta above 0.")
    schema_cost = None
    if not (has_schema or kind.how == "paper" or options.schema is not None or _is_named(dataset)):
        if unit == "client":
            raise InputError(
                "dp-fedavg needs a public --schema: one learned from rows would not hide a client."
            )
        schema_cost = discovery.slice_of(budget, all_delta=kind.how == "record")
        budget = Budget(budget.epsilon - schema_cost.epsilon, budget.delta - schema_cost.delta)
    if kind.how == "record":
        budget = Budget(budget.epsilon)
    protects = "a row's features, not its label" if options.public_labels else unit
    return Terms(name, kind, options, protects, budget, schema_cost, Entropy(options.noise_seed))


def _is_named(dataset: Dataset) -> bool:
    """Whether this is a built-in data set, rather than a file that shares its name."""
    return dataset.name in BUILT_IN and (dataset.source or {}).get("data") == dataset.name


def find_schema(terms: Terms, dataset: Dataset, rows: np.ndarray) -> Schema:
    """The public schema, or else one learned from these rows at `terms.schema_cost`."""
    names, labels = dataset.columns or ("values",), dataset.rows["label"].iloc[rows]
    if terms.schema_cost is None:
        given = terms.options.schema
        schema = read_schema(dataset.name if given is None else given).select(names)
        if not (schema.encoder().class_indices(labels) >= 0).any():
            raise InputError(f"No row has one of the schema's classes ({', '.join(schema.classes[:10])}).")
        return schema
    if dataset.kind == "table":
        replace = terms.kind.how == "record"
        return discovery.learn_schema(
            dataset.features.iloc[rows], labels, terms.schema_cost, terms.entropy, replace
        )
    samples = dataset.features.reshape(len(dataset), -1, len(names))
    peaks = np.maximum(samples.max(axis=1), -samples.min(axis=1))[rows]
    return discovery.learn_channels(
        pd.DataFrame(peaks, columns=names), labels, terms.schema_cost, terms.entropy
    )

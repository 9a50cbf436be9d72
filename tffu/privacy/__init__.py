"""Differential privacy: mechanisms, explainers, the ledger, and checks for a mechanism of your own."""

from tffu.privacy.accounting import Budget
from tffu.privacy.checks import empirical_epsilon, replay
from tffu.privacy.curator import Curator
from tffu.privacy.explainers import explain
from tffu.privacy.ledger import Ledger
from tffu.privacy.records import charges, importances
from tffu.privacy.schema import Schema, read_schema
from tffu.privacy.table import Context, Mechanism, Release, Table

__all__ = [
    "Budget",
    "Context",
    "Curator",
    "Ledger",
    "Mechanism",
    "Release",
    "Schema",
    "Table",
    "charges",
    "empirical_epsilon",
    "explain",
    "importances",
    "read_schema",
    "replay",
]

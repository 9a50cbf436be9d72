"""Which columns a client's own model relies on, as in the paper's Figures 3 and 5 to 7."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tffu.data import Federation
from tffu.engines.fitting import Algorithm
from tffu.engines.horizontal import Next, Rounds, rows_by_client, table_of
from tffu.errors import InputError
from tffu.federated import batches, rules
from tffu.federated.local import train_locally
from tffu.models.network import Network, Weights
from tffu.options.training import Training
from tffu.privacy.explainers import explain


def train_alone(
    settings: Training,
    network: Network,
    weights: Weights,
    table: Mapping[str, Any],
    rows: np.ndarray,
    epochs: int,
) -> Weights:
    """The weights after a client's plain local training on these rows of `table`."""
    plan = batches.shuffled([rows], [0], settings.batch_size, epochs, settings.seed, 0)
    hyper = {"learning_rate": settings.learning_rate}
    return train_locally(
        network, rules.cross_entropy, weights, table, plan.batches, hyper, optimizer=settings.client_optimizer
    )[0]


def explain_network(
    explainer: str, network: Network, weights: Weights, federation: Federation, own: np.ndarray, seed: int
) -> np.ndarray:
    """An importance for each of the table's original columns, on the rows `own`."""
    encoder, x, y = federation.encoder, federation.x[own], federation.y[own]
    one_hot = np.array([column.is_one_hot for column in encoder.columns])
    places = list(encoder.groups.values())
    starts = np.array([place.start for place in places])
    # A one-hot group becomes one code: 0 for all zeros, else the position from 1.
    rows = np.column_stack([x[:, place] @ np.arange(1, place.stop - place.start + 1) for place in places])

    def predict(rows: np.ndarray) -> np.ndarray:
        encoded = np.zeros(
            (len(rows), x.shape[1] + 1), np.float32
        )  # the last column takes the all-zeros codes
        codes = rows[:, one_hot].astype(int)
        np.put_along_axis(encoded, np.where(codes > 0, starts[one_hot] + codes - 1, -1), 1, axis=1)
        encoded[:, starts[~one_hot]] = rows[:, ~one_hot]
        return network.predict(weights, encoded[:, :-1])

    return explain(explainer, predict, rows, y, np.flatnonzero(one_hot).tolist(), seed)


def tracking(algorithm: Algorithm, explainer: str, every: int) -> Algorithm:
    """The algorithm, also explaining each client's local model in round 1 and every so many rounds."""

    def tracked(settings: Training, federation: Federation, network: Network) -> Rounds:
        if federation.dataset.kind != "table":
            raise InputError("--explain-every works on tables only.")
        rounds, table = algorithm(settings, federation, network), table_of(settings, federation)

        def explained(weights: Weights, rows: np.ndarray) -> dict[str, float]:
            weights = train_alone(settings, network, weights, table, rows, settings.local_epochs)
            found = explain_network(explainer, network, weights, federation, rows, settings.seed)
            return dict(zip(federation.encoder.groups, found.tolist()))

        def by_party(weights: Weights) -> dict[str, dict[str, float]]:
            found = explain_network(explainer, network, weights, federation, federation.rows(), settings.seed)
            named = pd.Series(found, list(federation.encoder.groups))
            own = {party: named[list(columns)] for party, columns in settings.parties.items()}
            return {party: (part / (part.sum() or 1)).to_dict() for party, part in own.items()}

        def next_(plain: Next, state: Any, number: int) -> tuple[Any, dict[str, Any]]:
            weights = rounds.weights(state)
            state, figures = plain(state, number)
            if number and (number + 1) % every:
                return state, figures
            if settings.parties:
                figures["importances"] = by_party(rounds.weights(state))
            else:
                held = rows_by_client(federation).items()
                figures["importances"] = {federation.clients[at]: explained(weights, own) for at, own in held}
            return state, figures

        gently = functools.partial(next_, rounds.gently) if rounds.gently else None
        return rounds._replace(next=functools.partial(next_, rounds.next), gently=gently)

    return tracked


def taken_from(history: list[dict[str, Any]]) -> dict[str, Any]:
    """Moves what `tracking` recorded out of the history, by round."""
    return {str(record["round"]): record.pop("importances") for record in history if "importances" in record}

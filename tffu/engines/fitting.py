"""The one training loop, for training, retraining, repair and shadow models."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tffu.data import Federation, Role
from tffu.engines.horizontal import Rounds, horizontal
from tffu.engines.settings import device_of, resolve
from tffu.engines.summing import fit_exact
from tffu.engines.vertical import vertical
from tffu.errors import DivergedError, InputError
from tffu.models import exact
from tffu.models.model import Model
from tffu.models.network import Network
from tffu.options.training import Training

Algorithm = Callable[[Training, Federation, Network], Rounds]


class Fit(NamedTuple):
    """Training so far."""

    model: Model
    history: list[dict[str, Any]]  # a record for each round
    state: Any = ()
    # With keep_history: "<round>/clients", "<round>/weights" and "<round>/deltas" ([clients, parameters]).
    updates: Mapping[str, np.ndarray] = {}


def first_model(settings: Training, federation: Federation) -> Model:
    """The untrained model, for resolved settings."""
    blueprint, encoder = settings.model, federation.encoder
    network = blueprint.network(encoder.shape, len(encoder.classes))
    weights = blueprint.given if settings.keep_weights else blueprint.fresh_weights(network, settings.seed)
    return Model(blueprint, encoder, weights)


def fit(
    settings: Training,
    federation: Federation,
    start: Model | None = None,
    *,
    algorithm: Algorithm | None = None,
    first_round: int = 0,
    resume: Fit | None = None,
    on_round: Callable[[Fit], bool | None] | None = None,
) -> Fit:
    """Train on the federation's training rows for `settings.rounds` rounds, from `start` or afresh.

    `first_round` numbers the rounds, and so picks their batches. `resume` holds the history, updates and
    flattened state of an interrupted call. `on_round` stops training early by returning True.
    """
    settings = resolve(settings, federation.encoder)
    if not len(federation.rows()):
        raise InputError("There are no training rows.")
    with tf.device(device_of(settings.device)):
        if settings.model.name == exact.NAME:
            return _fit_exactly(settings, federation, first_round, on_round)
        model = start or first_model(settings, federation)
        federation = federation.with_encoder(model.encoder)
        algorithm = algorithm or (vertical if settings.parties else horizontal)
        rounds = algorithm(settings, federation, model.network)
        state, history, updates = rounds.initialize(model.weights), [], {}
        if resume is not None:
            state = tf.nest.pack_sequence_as(state, [tf.constant(part) for part in resume.state])
            model, history, updates = (
                model.with_weights(rounds.weights(state)),
                [*resume.history],
                {**resume.updates},
            )
        every = max(1, settings.rounds // 10) if settings.eval_every is None else settings.eval_every

        for done in range(len(history) + 1, settings.rounds + 1):
            number, began = first_round + done, time.perf_counter()
            state, figures = _guarded(rounds, state, number - 1, _highest_loss(history, model))
            model = model.with_weights(rounds.weights(state))
            updates |= {f"{number}/{name}": value for name, value in figures.pop("updates", {}).items()}
            history.append({"round": number, **figures, "seconds": time.perf_counter() - began})
            _check_finite(history[-1], model if done == settings.rounds else None)
            if every and (done % every == 0 or done == settings.rounds):
                history[-1] |= evaluation(model, federation)
            if on_round and on_round(Fit(model, history, state, updates)):
                break
    return Fit(model, history, state, updates)


def _highest_loss(history: list[dict[str, Any]], model: Model) -> float:
    """Twice a uniform guess's loss, or twice the first round's, which shows the scale of a model's own."""
    first = next((record["train_loss"] for record in history if record["train_loss"] is not None), math.inf)
    return 2 * max(first, math.log(len(model.classes)))


def _guarded(rounds: Rounds, state: Any, number: int, highest: float) -> tuple[Any, dict[str, Any]]:
    """One client's steps can run away late in a sound run, and need not overflow to wreck the model."""
    after, figures = rounds.next(state, number)
    loss = figures["train_loss"] or 0
    if rounds.gently is None or loss < highest:
        return after, figures
    gentler, again = rounds.gently(state, number)
    if not math.isfinite(loss) or again["train_loss"] <= loss:
        after, figures = gentler, again
    return after, {**figures, "bytes": 2 * figures["bytes"]}


def _fit_exactly(
    settings: Training, federation: Federation, first_round: int, on_round: Callable[[Fit], Any] | None
) -> Fit:
    model, record = fit_exact(settings, federation)
    scores = {} if settings.eval_every == 0 else evaluation(model, federation)
    fitted = Fit(model, [{"round": first_round + 1, **record, **scores}])
    if on_round:
        on_round(fitted)
    return fitted


def evaluation(model: Model, federation: Federation) -> dict[str, float | None]:
    """Scores on the reserved rows (`validation_*`) and on the test rows (`test_*`)."""
    roles = {"validation": Role.RESERVED, "test": Role.TEST}
    return {
        f"{name}_{metric}": value
        for name, role in roles.items()
        for metric, value in model.scores(federation, federation.rows(role)).items()
    }


def _check_finite(record: dict[str, Any], model: Model | None) -> None:
    weights = model.weights if model else ()
    if not math.isfinite(record["train_loss"] or 0) or not all(
        np.isfinite(weight).all() for weight in weights
    ):
        raise DivergedError(
            f"The loss turned NaN or infinite in round {record['round']}. Try a lower --learning-rate."
        )

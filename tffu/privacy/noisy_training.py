"""Training whose every round is private: DP-SGD and DP-FedAvg, calibrated to a budget."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tffu.data import Federation, Role
from tffu.engines.fitting import Algorithm
from tffu.engines.horizontal import Deal, Rounds, horizontal, rows_by_client
from tffu.errors import InputError
from tffu.federated import batches
from tffu.options.base import flag
from tffu.options.training import Training
from tffu.privacy import accounting, dpsgd
from tffu.privacy.noise import Entropy
from tffu.privacy.terms import Terms

DEFAULT_CLIPS = {"dpsgd": 1.0, "dp-fedavg": 0.5}


def apart(federation: Federation) -> Federation:
    """With training windows thinned until none overlap, so that a sample is in one window at most."""
    if federation.dataset.kind != "recording":
        return federation
    role = federation.role.copy()
    windows = federation.dataset.rows.loc[role == Role.TRAIN, ["segment", "offset"]].sort_values("offset")
    by_segment = windows.groupby("segment")["offset"]
    stride = by_segment.diff().groupby(windows["segment"]).transform("min").fillna(np.inf).clip(lower=1)
    every = np.ceil(federation.dataset.shape[0] / stride).clip(lower=1)
    role[windows.index[by_segment.cumcount() % every > 0]] = Role.UNUSED
    return federation.with_roles(role)


def check(terms: Terms, settings: Training, federation: Federation) -> None:
    if settings.model.network(federation.encoder.shape, len(federation.classes)).statistics:
        raise InputError(
            f"{terms.name} cannot train BatchNormalization, whose statistics it has no way to protect. "
            "Use LayerNormalization or GroupNormalization."
        )
    unsupported = ("proximal",) if terms.name == "dpsgd" else ("aggregator", "client_dropout")
    for name in unsupported:
        if getattr(settings, name):
            raise InputError(f"{flag(name)} cannot be used with {terms.name}.")
    if settings.class_weights == "balanced":
        raise InputError("--class-weights balanced would count raw labels. Give LABEL=WEIGHT,... instead.")


def with_defaults(
    terms: Terms, settings: Training, named: frozenset[str], federation: Federation
) -> Training:
    """DP-SGD wants large batches, and steps as long as its noise allows. It reads only the public sizes."""
    chosen: dict[str, Any] = {}
    linear = settings.model == "logistic" or (settings.model is None and federation.dataset.kind == "table")
    plain = settings.client_optimizer == "sgd" and settings.server_optimizer in (None, "average")
    if linear:  # fewer weights take less noise
        chosen |= {"model": "logistic", "learning_rate": 0.5} if plain else {"model": "logistic"}
    if terms.name == "dpsgd":
        sizes = [len(rows) for rows in rows_by_client(federation).values()]
        mean_size = sum(sizes) / len(sizes)
        batch = max(mean_size / 20, min(256, mean_size / 6))
        chosen |= {"rounds": 20, "batch_size": math.ceil(batch)}
        if plain:
            given = chosen | {name: getattr(settings, name) for name in named & chosen.keys()}
            steps = given["rounds"] * settings.local_epochs * mean_size / given["batch_size"]
            signal = sum(sizes) * accounting.gaussian_mu(terms.budget) / len(sizes) ** 0.5
            rate = min(12 if linear else 3, (signal / 400) ** 0.75) * 400 / max(400, steps) / _clip(terms)
            chosen |= {"learning_rate": float(f"{rate:.2g}"), "server_optimizer": "average"}
    return dataclasses.replace(settings, **{name: chosen[name] for name in chosen.keys() - named})


def _clip(terms: Terms) -> float:
    return terms.options.clip or DEFAULT_CLIPS[terms.name]


def calibrated(
    terms: Terms, settings: Training, federation: Federation, first_round: int = 0
) -> tuple[Algorithm, dict[str, Any]]:
    """The algorithm that spends `terms.budget` over `settings.rounds`, and figures that describe it."""
    scheme = (_dpsgd if terms.name == "dpsgd" else _dp_fedavg)(
        settings, federation, terms.entropy, first_round
    )
    steps, clip = max(1, scheme.steps_per_round * settings.rounds), _clip(terms)
    multiplier = accounting.noise_multiplier(terms.budget, scheme.rate, steps)

    def deal(number: int) -> Deal | None:
        secret = terms.entropy.words(1).view(np.int64)[0]
        noise = {"clip": clip, "deviation": clip * multiplier, "secret": secret}
        dealt = scheme.deal(number)
        return dealt and dealt._replace(hyper={**dealt.hyper, **noise})

    figures = {"noise_multiplier": multiplier, "sampling_rate": scheme.rate, "steps": steps, "clip": clip}
    owners = federation.dataset.rows["client"].iloc[federation.rows()].value_counts()
    if terms.name == "dpsgd" and owners.max() > 0:
        group = terms.budget.delta, owners.max()
        figures["person_epsilon"] = accounting.group_epsilon(multiplier, scheme.rate, steps, *group)
    return functools.partial(scheme.algorithm, deal=deal), figures


class _Scheme(NamedTuple):
    rate: float  # the chance that a protected unit is in one noisy sum
    steps_per_round: int
    deal: Callable[[int], Deal | None]
    algorithm: Callable[..., Rounds]


def _dpsgd(settings: Training, federation: Federation, entropy: Entropy, first_round: int) -> _Scheme:
    held = rows_by_client(federation)
    # Forgotten rows still count, as rows that contribute nothing: how many a request matched is private.
    roster = federation.roster()
    ever = np.isin(roster.role, (Role.TRAIN, Role.FORGOTTEN)) & np.isin(roster.client, list(held))
    mean_size = ever.sum() / len(held)
    per_epoch = max(1, round(mean_size / settings.batch_size))
    rate, steps = 1 / per_epoch, per_epoch * settings.local_epochs

    def deal(number: int) -> Deal | None:
        # This choice of clients follows the seed, so the accountant gives it no credit.
        sampling = settings.clients_per_round, settings.client_dropout, settings.seed, number
        clients = batches.sample_clients(np.array(sorted(held)), *sampling)
        if not len(clients):
            return None
        plan = dpsgd.poisson_plan([held[client] for client in clients.tolist()], rate, steps, entropy)
        # A falling rate averages the noise away, as the mean of the last rounds would.
        learning_rate = settings.learning_rate * (1 - (number - first_round) / settings.rounds)
        # All clients divide by the same expected batch and weigh the same, so every row counts alike.
        hyper = {"expected": rate * mean_size, "learning_rate": learning_rate}
        return Deal(clients, plan, np.ones(len(clients), np.float32), hyper)

    return _Scheme(rate, steps, deal, functools.partial(horizontal, rule=dpsgd.dpsgd))


def _dp_fedavg(settings: Training, federation: Federation, entropy: Entropy, _: int) -> _Scheme:
    from tffu.privacy import dpfedavg  # tensorflow-privacy takes seconds to import

    listed = {client: rows[federation.y[rows] >= 0] for client, rows in rows_by_client(federation).items()}
    held, peers = {client: rows for client, rows in listed.items() if len(rows)}, len(federation.clients)
    rate = min(1.0, (settings.clients_per_round or peers) / peers)
    deal = functools.partial(dpfedavg.poisson_deal, held, rate, peers, settings, entropy)
    return _Scheme(rate, 1, deal, functools.partial(horizontal, variant=dpfedavg.dp_fedavg))

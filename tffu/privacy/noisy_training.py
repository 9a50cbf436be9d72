"""Training whose every round is private: DP-SGD and DP-FedAvg, calibrated to a budget."""

import dataclasses
from typing import Any

import numpy as np

from tffu.data import Federation, Role
from tffu.engines.fitting import Algorithm
from tffu.engines.horizontal import Deal, Rounds, horizontal, rows_by_client
from tffu.errors import InputError
from tffu.federated import batches
from tffu.models.network import Network
from tffu.options.base import flag
from tffu.options.training import Training
from tffu.privacy import accounting, dpsgd
from tffu.privacy.terms import Terms

N = dict(rounds=20, unit=400, top=12.0, power=0.75, batch=256, decay=1.0)
DEFAULT_CLIPS = {"dpsgd": 1.0, "dp-fedavg": 0.5}


def usable(federation: Federation) -> Federation:
    """Without the training rows of a class that the schema lacks."""
    unlisted = (federation.role == Role.TRAIN) & (federation.y < 0)
    return federation.with_roles(np.where(unlisted, Role.UNUSED, federation.role))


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
    if federation.dataset.kind == "table" and "model" not in named:  # fewer weights take less noise
        rate = settings.learning_rate or (0.5 if settings.client_optimizer == "sgd" else None)
        settings = dataclasses.replace(settings, model="logistic", learning_rate=rate)
    if terms.name != "dpsgd":
        return settings
    sizes = [len(rows) for rows in rows_by_client(federation).values()]
    chosen: dict[str, Any] = {
        "rounds": N["rounds"],
        "batch_size": max(N["batch"], round(0.05 * np.mean(sizes))),
    }
    if settings.client_optimizer == "sgd" and settings.server_optimizer in (None, "average"):
        signal = sum(sizes) * accounting.gaussian_mu(terms.budget) / len(sizes) ** 0.5
        rate = min(N["top"], (signal / N["unit"]) ** N["power"]) / _clip(terms)
        chosen |= {"learning_rate": float(f"{rate:.2g}"), "server_optimizer": "average"}
    return dataclasses.replace(
        settings, **{name: value for name, value in chosen.items() if name not in named}
    )


def _clip(terms: Terms) -> float:
    return terms.options.clip or DEFAULT_CLIPS[terms.name]


def calibrated(
    terms: Terms, settings: Training, federation: Federation, first_round: int = 0
) -> tuple[Algorithm, dict[str, Any]]:
    """The algorithm that spends `terms.budget` over `settings.rounds`, and figures that describe it."""
    held, entropy, clip = rows_by_client(federation), terms.entropy, _clip(terms)
    if terms.name == "dpsgd":
        mean_size = np.mean([len(rows) for rows in held.values()])
        per_epoch = max(1, round(mean_size / settings.batch_size))
        rate, per_round = 1 / per_epoch, per_epoch * settings.local_epochs
    else:
        peers = len(federation.clients)
        rate, per_round = min(1.0, (settings.clients_per_round or peers) / peers), 1
    steps = max(1, per_round * settings.rounds)
    multiplier = accounting.noise_multiplier(terms.budget, rate, steps)

    def dpsgd_deal(number: int) -> Deal | None:
        # This choice of clients follows the seed, so the accountant gives it no credit.
        sampling = settings.clients_per_round, settings.client_dropout, settings.seed, number
        clients = batches.sample_clients(np.array(sorted(held)), *sampling)
        if not len(clients):
            return None
        plan = dpsgd.poisson_plan([held[client] for client in clients.tolist()], rate, per_round, entropy)
        # All clients divide by the same expected batch and weigh the same, so every row counts alike.
        # A falling rate averages the noise away, as the mean of the last rounds would.
        falling = 1 - N["decay"] * (number - first_round) / settings.rounds
        hyper = {"expected": rate * mean_size, "learning_rate": settings.learning_rate * falling}
        return Deal(clients, plan, np.ones(len(clients), np.float32), hyper)

    def deal(number: int) -> Deal | None:
        if terms.name == "dpsgd":
            dealt = dpsgd_deal(number)
        else:
            dealt = dpfedavg.poisson_deal(held, rate, peers, settings, number, entropy)
        noise = {"clip": clip, "deviation": clip * multiplier, "secret": entropy.words(1).view(np.int64)[0]}
        return dealt and dealt._replace(hyper={**dealt.hyper, **noise})

    def algorithm(settings: Training, federation: Federation, network: Network) -> Rounds:
        if terms.name == "dpsgd":
            return horizontal(settings, federation, network, rule=dpsgd.dpsgd, deal=deal)
        return horizontal(settings, federation, network, deal=deal, variant=dpfedavg.dp_fedavg)

    figures = {"noise_multiplier": multiplier, "sampling_rate": rate, "steps": steps, "clip": clip}
    if terms.name == "dp-fedavg":
        from tffu.privacy import dpfedavg  # tensorflow-privacy takes seconds to import
    elif (most := federation.dataset.rows["client"].iloc[federation.rows()].value_counts().max()) > 0:
        figures["person_epsilon"] = accounting.group_epsilon(
            multiplier, rate, steps, terms.budget.delta, most
        )
    return algorithm, figures

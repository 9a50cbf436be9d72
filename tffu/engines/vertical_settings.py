"""Filling in and checking the options of vertical training."""

import dataclasses

from tffu.data import Encoder
from tffu.errors import InputError
from tffu.models import exact, parties, split
from tffu.models.blueprint import Blueprint
from tffu.options.base import flag
from tffu.options.training import Training

# A split model is never averaged, and every party takes part in every batch.
_NOT_FOR_SPLIT = {
    "proximal": (0.0,),
    "clients_per_round": (None,),
    "client_dropout": (0.0,),
    "server_optimizer": (None, "average"),
    "server_learning_rate": (None, 1.0),
    "aggregator": (None,),
    "keep_weights": (False,),
}


def resolve_vertical(settings: Training, encoder: Encoder) -> Training:
    """Settings with `parties` a dict of columns, and a split model made for the encoder's rows.

    Settings resolved before are narrowed to the columns that the encoder still has.
    """
    scheme = settings.vertical or "split"
    _check(settings, scheme, encoder)
    model = settings.model
    known = isinstance(model, Blueprint) and isinstance(settings.parties, dict)
    held = settings.parties if known else parties.assign(settings.parties, list(encoder.groups))
    if scheme == "split" and known:
        model = split.adapted(model, held, encoder)
    elif scheme == "split":
        model = split.split_blueprint("mlp" if model is None else model, settings.bottoms, held, encoder)
    return dataclasses.replace(
        settings, model=model, parties=parties.remaining(held, encoder), vertical=scheme, bottoms=None
    )


def _check(settings: Training, scheme: str, encoder: Encoder) -> None:
    if settings.parties is None:
        raise InputError("--vertical and --bottoms need --parties, to say who holds which columns.")
    if encoder.kind != "table":
        raise InputError(f"--parties shares out a table's columns, and this data is a {encoder.kind}.")
    if settings.model == exact.NAME:
        raise InputError("--model exact needs every column in one place, so it cannot train with --parties.")
    refused = _NOT_FOR_SPLIT if scheme == "split" else {"bottoms": (None,)}
    for name, allowed in {**refused, "keep_history": (False,)}.items():
        if getattr(settings, name) not in allowed:
            raise InputError(f"{flag(name)} does not apply to --vertical {scheme}.")

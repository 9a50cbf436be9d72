"""What to forget, and how."""

import dataclasses
from typing import Any

from tffu.errors import InputError
from tffu.options.base import NOT_NEGATIVE, POSITIVE, UNIT, Options, Range, flag, option
from tffu.options.training import SEEDS

# The options that each kind of request may be combined with.
_COMPANIONS = {
    "requests": (),
    "backdoored": (),
    "party": (),
    "feature": (),
    "erased": ("client",),
    "rows": ("client",),
}


@dataclasses.dataclass(frozen=True)
class Request(Options):
    """What to forget. `client`, `class_`, `since`, `until` and `fraction` narrow one another."""

    client: Any = option(None, "these clients: all their rows, unless narrowed", many=True, metavar="ID")
    fraction: Any = option(
        None,
        "a random share of each client's training rows",
        parse=float,
        within=Range(lambda value: 0 < value <= 1, "above 0 and at most 1"),
        metavar="F",
    )
    class_: Any = option(None, "this class: everywhere, or at --client", many=True, metavar="LABEL")
    since: Any = option(None, "every window that reaches this time or later", metavar="TIME")
    until: Any = option(None, "every window that begins by this time", metavar="TIME")
    rows: Any = option(None, "a file of row ids or row numbers, one a line", metavar="FILE")
    requests: Any = option(
        None,
        "a table of requests, one a line, with the columns client, class, fraction, since, until or row",
        metavar="FILE",
    )
    backdoored: bool = option(False, "the rows that train --backdoor planted a trigger in", parse=bool)
    erased: bool = option(False, "the training rows that have been erased from the data", parse=bool)
    party: Any = option(None, "a party of a vertical run", metavar="P")
    feature: Any = option(None, "these feature columns", many=True, metavar="COL")

    def __post_init__(self) -> None:
        super().__post_init__()
        given = self.given()
        if not given:
            raise InputError("Say what to forget: --client, --class, --rows, --requests, or see --help.")
        for name in given.keys() & {"client", "class_", "feature"}:
            if not given[name]:
                raise InputError(f"{flag(name)} names nothing, so there is nothing to forget.")
        for name in filter(given.__contains__, _COMPANIONS):
            for other in sorted(given.keys() - {name, *_COMPANIONS[name]}):
                raise InputError(f"{flag(name)} cannot be combined with {flag(other)}.")


@dataclasses.dataclass(frozen=True)
class Forgetting(Options):
    """How to forget. An option left as None takes the method's own default."""

    method: Any = option(
        None,
        "realign, retrain, exact, kl, finetune, neggrad-plus, projected-ascent, federaser, not, drop, none "
        "or package.module:function (default: realign; exact for --model exact; in a vertical run, drop "
        "for columns and retrain for rows)",
        metavar="M",
    )
    repair_rounds: Any = option(
        None,
        "federated rounds on the remaining rows afterwards; with 0 no other client takes part",
        parse=int,
        within=NOT_NEGATIVE,
    )
    lambda_: Any = option(
        None, "weight of the forgetting term against the remaining rows' loss", parse=float, within=UNIT
    )
    third_party: Any = option(
        None, "kl's data that the model never saw (default: reserved)", choices=("reserved", "noise")
    )
    steps: Any = option(None, "steps of the client's unlearning", parse=int, within=POSITIVE)
    learning_rate: Any = option(None, "learning rate of those steps", parse=float, within=POSITIVE)
    seed: Any = option(
        None, "seed of --fraction's draw and of the method (default: the run's)", parse=int, within=SEEDS
    )
    device: Any = option(None, "a TensorFlow device such as CPU:0 or GPU:0 (default: the run's)")

"""The built-in methods by name, and the choice of one for a request."""

import pkgutil
from typing import NamedTuple

from tffu.errors import InputError, unknown
from tffu.options.base import flag
from tffu.plugins import import_named
from tffu.unlearning.drop import can_drop
from tffu.unlearning.protocol import Method, Task


class Builtin(NamedTuple):
    home: str  # within this package
    options: tuple[str, ...] = ()  # those of `Forgetting` that it reads, besides the seed and device
    needs_rows: bool = False  # whether it reads the rows that it forgets


_STEPS = ("repair_rounds", "steps", "learning_rate")
METHODS = {
    "realign": Builtin("realign:realign", (*_STEPS, "lambda_"), needs_rows=True),
    "retrain": Builtin("retrain:retrain"),
    "kl": Builtin("kl:kl", (*_STEPS, "lambda_", "third_party"), needs_rows=True),
    "finetune": Builtin("finetune:finetune", ("repair_rounds", "learning_rate")),
    "neggrad-plus": Builtin("neggrad_plus:neggrad_plus", (*_STEPS, "lambda_"), needs_rows=True),
    "projected-ascent": Builtin("projected_ascent:projected_ascent", _STEPS, needs_rows=True),
    "federaser": Builtin("federaser:federaser", ("repair_rounds", "steps")),
    "not": Builtin("negation:negation", ("repair_rounds", "learning_rate")),
    "drop": Builtin("drop:drop", ("repair_rounds",)),
    "exact": Builtin("exact:exact"),
    "none": Builtin("none:none"),
}


# The methods that keep each party's columns with that party. The others have one client step on whole rows.
_VERTICAL = {"rows": ("retrain", "finetune", "none"), "columns": ("drop", "retrain")}


def default_for(task: Task) -> str:
    if task.model.sums:
        return "exact"
    if task.run.settings.parties:
        return "drop" if task.columns and can_drop(task) else "retrain"
    if len(task.before.missing) or not len(task.rows):
        return "retrain"
    return "realign"


def choose(task: Task) -> tuple[str, Method]:
    """The method's name, and the method."""
    name = task.option("method", None) or default_for(task)
    if callable(name):
        return f"{name.__module__}:{getattr(name, '__name__', type(name).__name__)}", name
    if ":" in str(name):
        if not callable(method := import_named(name)):
            raise InputError(f"{name} is not a function.")
        return name, method
    if name not in METHODS:
        raise unknown("method", name, [*METHODS, "package.module:function"])
    builtin, what = METHODS[name], "columns" if task.columns else "rows"
    if task.run.settings.parties and name not in _VERTICAL[what]:
        raise InputError(
            f"The method {name} cannot forget a vertical run's {what} while each party keeps its own "
            f"columns. Use one of: {', '.join(_VERTICAL[what])}."
        )
    if name == "exact" and not task.model.sums:
        raise InputError("The method exact needs a run trained with --model exact. Use --method retrain.")
    if task.model.sums and name not in ("exact", "retrain", "none"):
        raise InputError(
            f"The method {name} takes gradient steps, and this model is solved. Use --method exact."
        )
    for option in sorted(task.options.given().keys() - {"method", "seed", "device", *builtin.options}):
        raise InputError(f"The method {name} takes no {flag(option)}.")
    if builtin.needs_rows and len(task.before.missing):
        raise InputError(
            f"The method {name} reads the rows that it forgets, and {len(task.before.missing):,} of them "
            "have been erased. Use --method retrain."
        )
    return name, pkgutil.resolve_name(f"tffu.unlearning.{builtin.home}")

"""Declaring and checking options."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tffu.errors import InputError, unknown


class Range(NamedTuple):
    holds: Callable[[float], bool]
    wording: str


POSITIVE = Range(lambda value: value > 0, "above 0")
NOT_NEGATIVE = Range(lambda value: value >= 0, "0 or more")
UNIT = Range(lambda value: 0 <= value <= 1, "between 0 and 1")
SHARE = Range(lambda value: 0 <= value < 1, "at least 0 and below 1")


def option(
    default: Any,
    help: str,
    *,
    parse: type = str,
    within: Range | None = None,
    choices: Sequence[str] = (),
    many: bool = False,
    metavar: str | None = None,
) -> Any:
    """A dataclass field that is also a flag. `parse=bool` makes a switch, `many` a tuple of values."""
    details = {"help": help, "parse": parse, "within": within, "choices": choices}
    return dataclasses.field(default=default, metadata={**details, "many": many, "metavar": metavar})


def flag(name: str) -> str:
    """The command line's spelling of an option. A trailing underscore avoids a Python keyword."""
    return "--" + name.rstrip("_").replace("_", "-")


@dataclasses.dataclass(frozen=True)
class Options:
    """Base of the option groups: checks each value as it is given."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is None or not field.metadata:
                continue
            if field.metadata["many"]:
                values = [value] if isinstance(value, str | numbers.Number) else value
                value = tuple(_checked(field, item) for item in values)
            else:
                value = _checked(field, value)
            object.__setattr__(self, field.name, value)

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        pairs = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return {
            field.name: value
            for field, value in pairs
            if type(value) is not type(field.default) or value != field.default
        }


def _checked(field: dataclasses.Field, value: Any) -> Any:
    parse, within, choices = (field.metadata[key] for key in ("parse", "within", "choices"))
    if parse in (int, float):
        kind, noun = (numbers.Integral, "a whole number") if parse is int else (numbers.Real, "a number")
        if isinstance(value, bool) or not isinstance(value, kind) or not math.isfinite(value):
            raise InputError(f"{flag(field.name)} must be {noun}, not {value!r}.")
        value = parse(value)
    if within and not within.holds(value):
        raise InputError(f"{flag(field.name)} must be {within.wording}, not {value!r}.")
    if choices and value not in choices:
        raise unknown(flag(field.name), value, choices)
    return value


def sort_into(given: Mapping[str, Any], *groups: type[Options]) -> list[Any]:
    """One instance of each group from a flat mapping of keyword arguments."""
    names = [{field.name for field in dataclasses.fields(group)} for group in groups]
    known = set().union(*names)
    for name in sorted(given.keys() - known):
        raise unknown("option", name, sorted(known))
    return [group(**{name: given[name] for name in own & given.keys()}) for group, own in zip(groups, names)]

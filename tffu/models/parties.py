"""Which party holds which columns, and where those are in an encoded row."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tffu.data import Encoder, values
from tffu.errors import InputError

Parties = dict[str, list[str]]
REST = "rest"
MAX_PARTIES = 100


def assign(given: Any, columns: Sequence[str]) -> Parties:
    """Each party's columns, from a number of parties, "a,b/c,d/rest", a list of lists or a dict by party."""
    if isinstance(given, int | np.integer) or (isinstance(given, str) and given.strip().isdecimal()):
        if not 2 <= int(given) <= len(columns):
            raise InputError(f"--parties must be from 2 to the {len(columns)} columns, not {given}.")
        given = [own.tolist() for own in np.array_split(np.array(columns, object), int(given))]
    if isinstance(given, str):
        if "/" not in given:
            raise InputError(
                f"--parties takes a number, columns as in a,b/c,d/rest, or files; not {given!r}."
            )
        given = given.split("/")
    if not isinstance(given, Mapping | Sequence):
        raise InputError(f"--parties takes a number, columns by party, or files; not {given!r}.")
    if len(given) > MAX_PARTIES:
        raise InputError(f"{len(given):,} parties are too many: the limit is {MAX_PARTIES}.")
    pairs = given.items() if isinstance(given, Mapping) else enumerate(given)
    return _checked({values.spell(party): _names(own) for party, own in pairs}, columns)


def _names(own: Any) -> list[str]:
    return [name for part in (own.split(",") if isinstance(own, str) else own) if (name := str(part).strip())]


def _checked(named: Parties, columns: Sequence[str]) -> Parties:
    holder: dict[str, str] = {}
    takes_rest = None
    for party, own in named.items():
        for name in own:
            if name == REST and REST not in columns and takes_rest is None:
                takes_rest = party
            elif holder.setdefault(column := values.find_column(name, columns, "--parties"), party) != party:
                raise InputError(f"Column {column!r} is given to two parties: {holder[column]} and {party}.")
    if (spare := [name for name in columns if name not in holder]) and takes_rest is None:
        raise InputError(
            f"No party holds {', '.join(spare[:10])}{', ...' if spare[10:] else ''}. "
            "End --parties with /rest, or --ignore those columns."
        )
    parties = {party: [name for name in columns if holder.get(name, takes_rest) == party] for party in named}
    for party in (party for party, own in parties.items() if not own):
        raise InputError(f"Party {party} would hold no column.")
    return parties


def remaining(parties: Parties, encoder: Encoder) -> Parties:
    """The parties, and their columns, that the encoder still reads."""
    read = encoder.groups
    kept = {party: [name for name in own if name in read] for party, own in parties.items()}
    return {party: own for party, own in kept.items() if own}


def positions(parties: Parties, encoder: Encoder) -> dict[str, np.ndarray]:
    """Each party's positions in an encoded row, in rising order."""
    groups, row = encoder.groups, np.arange(encoder.shape[0])
    return {
        party: np.sort(np.concatenate([row[groups[name]] for name in own]))
        for party, own in remaining(parties, encoder).items()
    }

"""The errors that tffu raises on purpose."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The user's data, options or run cannot be used. The message names the cause."""


class DivergedError(InputError):
    """Training reached NaN or infinity."""


def unknown(what: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    names = {str(item).casefold(): str(item) for item in known}
    nearest = difflib.get_close_matches(str(name).casefold(), names, n=1)
    hint = f" Did you mean {names[nearest[0]]!r}?" if nearest else ""
    listed = ", ".join(list(names.values())[:20]) + (", ..." if len(names) > 20 else "")
    return InputError(f"Unknown {what} {name!r}.{hint} Known: {listed or 'none'}.")

"""A result as text for a terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from tffu.text import printable


def readable(result: Any) -> str:
    """A result's own text where it has one, else its summary as aligned lines."""
    if not isinstance(result, dict) and type(result).__str__ is not object.__str__:
        return str(result)
    pairs = list(_flattened(result if isinstance(result, dict) else result.summary()))
    width = max(len(name) for name, _ in pairs)
    lines = (f"{name:<{width}}  {_spelled(name, value)}" for name, value in pairs)
    return "\n".join(map(printable, lines))


def _flattened(summary: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in summary.items():
        name = f"{prefix}{key}".replace("_", " ")
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{name} ") if len(value) <= 20 else ()
        elif isinstance(value, list | tuple):
            yield from ((name, item) for item in value[:20] if isinstance(item, str))
        elif value is not None:
            yield name, value


def _spelled(name: str, value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.1%}" if name.endswith(("accuracy", "success")) else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)

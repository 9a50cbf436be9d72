"""Progress and notes, on stderr."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def bar(description: str, total: int, shown: bool, **options: Any) -> tqdm:
    """A progress bar. Where stderr is a file, it redraws seldom."""
    interval = 0.1 if sys.stderr.isatty() else 5.0
    return tqdm(desc=description, total=total, disable=not shown, mininterval=interval, **options)


def tell(notes: Iterable[str], shown: bool) -> None:
    for note in notes if shown else ():
        print(f"note: {note}", file=sys.stderr)

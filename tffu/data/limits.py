"""The stated limits on input, each checked before the memory is spent."""

import os

from tffu.errors import InputError

COLUMNS = 20_000
CLASSES = 1_000
CATEGORIES = 1_000  # per column; rarer ones share the all-zero code
UNPACKED_BYTES = 4 * 2**30  # per file


def memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 2**36


def check_memory(needed: float, what: str, advice: str) -> None:
    """Refuse one array that would take over half of this machine's memory."""
    if needed > memory() / 2:
        raise InputError(
            f"{what} would take {needed / 2**30:.1f} GB, over half of this machine's "
            f"{memory() / 2**30:.1f} GB of memory. {advice}"
        )

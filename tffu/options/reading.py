"""How data is read, and how it is split among clients."""

import dataclasses
import math

from tffu.errors import InputError, unknown
from tffu.options.base import POSITIVE, SHARE, Options, option

PARTITIONS = ("iid", "dirichlet", "shards", "feature", "mixed")


@dataclasses.dataclass(frozen=True)
class Reading(Options):
    label: str | None = option(
        None,
        "The column to predict (default: one named label, target, class or activity, else the last).",
        metavar="COL",
    )
    client: str | None = option(
        None,
        "The column that says whose row it is (default: one named client or subject, else the file).",
        metavar="COL",
    )
    ignore: tuple[str, ...] | None = option(None, "Columns to leave out.", many=True, metavar="COL")
    id: str | None = option(None, "The column that identifies a row.", metavar="COL")
    test: str | None = option(None, "Test data, instead of a share of each client's rows.", metavar="DATA")
    window: int | None = option(
        None,
        "Read a recording in windows of N samples (default 100); 1 reads any data as a table.",
        parse=int,
        within=POSITIVE,
        metavar="N",
    )
    stride: int | None = option(
        None,
        "Samples from one window to the next (default: half a window).",
        parse=int,
        within=POSITIVE,
        metavar="N",
    )
    time: str | None = option(None, "A recording's column of timestamps.", metavar="COL")
    rate: float | None = option(
        None,
        "Samples per second: recordings with timestamps are resampled to it.",
        parse=float,
        within=POSITIVE,
        metavar="HZ",
    )
    encoding: str | None = option(
        None, "Text encoding, such as cp1252 or utf-16 (default utf-8).", metavar="NAME"
    )
    decimal: str | None = option(
        None, "The decimal mark, where numbers such as 1,234 leave it open.", choices=("point", "comma")
    )
    dates: str | None = option(
        None,
        "The order in dates, where ones such as 01/02/2024 leave it open.",
        choices=("day-first", "month-first"),
    )
    sheet: str | None = option(None, "The sheet of an Excel workbook (default: the largest).", metavar="NAME")


@dataclasses.dataclass(frozen=True)
class Splitting(Options):
    clients: int | None = option(
        None,
        "Number of clients (default: the data's own, or 10 if it has none).",
        parse=int,
        within=POSITIVE,
        metavar="N",
    )
    partition: str | None = option(
        None,
        "Deal rows to made-up clients: iid, dirichlet:A, shards:K, feature:COL or mixed:COL.",
        metavar="KIND",
    )
    reserve: float = option(
        0.1,
        "Share of each client's non-test rows kept for validation and as third-party data.",
        parse=float,
        within=SHARE,
        metavar="F",
    )
    test_fraction: float = option(
        0.2,
        "Share of each client's rows kept for testing, unless test data is supplied.",
        parse=float,
        within=SHARE,
        metavar="F",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.scheme()

    def scheme(self) -> tuple[str, str]:
        """The partition's kind and its argument."""
        kind, _, argument = (self.partition or "iid").partition(":")
        if kind not in PARTITIONS:
            raise unknown("--partition", kind, PARTITIONS)
        valid, wanted = {
            "iid": (not argument, "no argument"),
            "dirichlet": (_is_positive(argument), "a number above 0, as in dirichlet:0.5"),
            "shards": (
                argument.isdecimal() and _is_positive(argument),
                "a whole number above 0, as in shards:2",
            ),
        }.get(kind, (bool(argument), f"a column, as in {kind}:occupation"))
        if not valid:
            raise InputError(f"--partition {kind} takes {wanted}, not {self.partition!r}.")
        return kind, argument


def _is_positive(text: str) -> bool:
    try:
        return 0 < float(text) < math.inf
    except ValueError:
        return False

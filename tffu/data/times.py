"""Timestamps in any usual spelling, as seconds."""

import itertools
import re
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from tffu.data import values
from tffu.errors import InputError

UNITS = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "millis": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
DAY = 86_400.0


DATE = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}"
    r"|\d\d?\.?[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4})([ T,].*)?"
)
DATE_NAME = re.compile(r"\b(date|datum|datetime|timestamp|dob|born|when|created|joined)\b|\w (at|on)$")


def are_day_numbers(name: str, number: np.ndarray) -> bool:
    """Whether a table's column holds dates as a spreadsheet counts them, from 1927 to 2119."""
    outside = (number <= 10_000) | (number >= 80_000)
    return bool(DATE_NAME.search(values.column_key(name))) and not outside.any()


def are_dates(column: pd.Series) -> bool:
    if pd.api.types.is_numeric_dtype(column.dtype):
        return False
    cells = (str(cell).strip() for cell in column.iloc[:1_000].dropna())
    given = (cell for cell in cells if cell not in values.MISSING and cell.lower() not in values.NOT_A_NUMBER)
    head = list(itertools.islice(given, 20))
    return sum(bool(re.fullmatch(DATE, cell)) for cell in head) > 0.8 * len(head)


class Clock(NamedTuple):
    """How a file's times map to seconds: number * unit + origin. `dated` if those count from 1970."""

    unit: float = 1.0
    origin: float = 0.0
    dated: bool = False

    def spell(self, moments: np.ndarray) -> np.ndarray:
        """Times in seconds as text that `moment` takes."""
        if self.dated:
            stamps = np.round(moments * 1000).astype("datetime64[ms]")
            return np.char.replace(np.datetime_as_string(stamps), "T", " ")
        return np.char.mod("%.15g", np.round(moments / self.unit, 6))

    def moment(self, when: object) -> float:
        """A time as the user would write it in their file, in seconds."""
        cell = pd.Series([str(when)], name="time")
        number, wrong = values.numbers(cell, "point")
        if not wrong[0] and not np.isnan(number[0]):
            clock = _clock(number, "") if self == Clock(dated=True) else self
            if clock.dated != self.dated:
                raise InputError(
                    f"This data's times are dates, so {when!r} should read like 2024-01-31 14:05:00."
                )
            return float(number[0] * clock.unit + clock.origin)
        parsed, clock = seconds(cell)
        if np.isnan(parsed[0]) or clock.dated != self.dated:
            form = (
                "a date such as 2024-01-31 14:05:00" if self.dated else "a number, or hours:minutes:seconds"
            )
            raise InputError(f"Cannot read {when!r} as a time in this data. Give {form}.")
        return float(parsed[0])


SPREADSHEET = Clock(DAY, -25_569 * DAY, dated=True)


def seconds(
    column: pd.Series, dates: str | None = None, decimal: str | None = None, *, of_table: bool = False
) -> tuple[np.ndarray, Clock]:
    """The column in seconds, NaN where a cell is no time. Times with a zone become UTC."""
    if pd.api.types.is_timedelta64_dtype(column.dtype):
        return column.dt.total_seconds().to_numpy(), Clock()
    if pd.api.types.is_datetime64_any_dtype(column.dtype):
        return _since_1970(column), Clock(dated=True)
    if not are_dates(column) and _are_numbers(column.dropna()):
        number = values.numbers(column, decimal)[0]
        days = of_table and are_day_numbers(str(column.name), number)
        clock = SPREADSHEET if days else _clock(number, str(column.name))
        return number * clock.unit + clock.origin, clock
    if isinstance(column.dtype, pd.ArrowDtype):
        try:
            stamps = pc.cast(pa.array(column), pa.timestamp("ns")).to_pandas()
            return _since_1970(stamps), Clock(dated=True)
        except pa.ArrowInvalid:
            pass
    # The first spelling sets the format, so it must not be a word for "missing".
    cells = values.respell(values.text(column), lambda cell: cell if re.search(r"\d", cell) else None)
    spellings = pd.Series(cells.cat.categories, dtype=object).str.replace(
        r"(:\d\d),(\d)", r"\1.\2", regex=True
    )
    of_day = spellings.str.fullmatch(r"\d+:\d\d(:\d\d)?(\.\d+)?").to_numpy(bool)
    if of_day.sum() > len(spellings) / 2:
        parsed, clock = _durations(spellings.where(of_day)), Clock()
    else:
        parsed, clock = _dates(spellings, dates, column.name), Clock(dated=True)
    return np.append(parsed, np.nan)[cells.cat.codes.to_numpy()], clock


def _are_numbers(column: pd.Series) -> bool:
    """The first cells decide, unless they all say that a value is missing."""
    number, wrong = values.numbers_either_way(column.iloc[:20])
    if np.isnan(number).all() and not wrong.any():
        number, wrong = values.numbers_either_way(column)
    return bool(np.sum(~np.isnan(number)) >= wrong.sum())


def _since_1970(stamps: pd.Series) -> np.ndarray:
    return (pd.to_datetime(stamps, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()


def _clock(number: np.ndarray, name: str) -> Clock:
    """The unit of a numeric time column: from its size if it is a date, else its name, else its steps."""
    known = number[~np.isnan(number)]
    if not len(known):
        return Clock()
    typical, steps = float(np.median(known)), np.diff(known)
    step = float(np.median(steps[steps > 0])) if (steps > 0).any() else 1.0
    for unit in (1.0, 1e-3, 1e-6, 1e-9):
        if 6e8 < typical * unit < 4e9 and (unit == 1 or step * unit <= 10):
            return Clock(unit, dated=True)
    if 30_000 < typical < 75_000 and step < 2e-5:
        return SPREADSHEET
    last_word = values.column_key(name).replace("(", " ").replace("[", " ").strip(")]").split()[-1:]
    if last_word and last_word[0] in UNITS:
        return Clock(UNITS[last_word[0]])
    return Clock(1.0 if step <= 1 else 1e-3 if step < 1e3 else 1e-6 if step < 1e6 else 1e-9)


def _durations(spellings: pd.Series) -> np.ndarray:
    """h:mm:ss, h:mm, or a spreadsheet's mm:ss.0."""
    short = spellings.str.count(":") == 1
    spellings = spellings.mask(
        short, ("0:" + spellings).where(spellings.str.contains(r"\."), spellings + ":00")
    )
    return pd.to_timedelta(spellings, errors="coerce").dt.total_seconds().to_numpy()


def _dates(spellings: pd.Series, dates: str | None, name: object) -> np.ndarray:
    if spellings.empty or spellings.str.match(r"\d{4}\D").iloc[0]:
        return _parse(spellings, day_first=False)
    if dates or spellings.str.match(r"\d\d?\.\d\d?\.").iloc[0]:  # only day-first countries write dots
        return _parse(spellings, dates != "month-first")
    day_first, month_first = _parse(spellings, True), _parse(spellings, False)
    unread = [np.isnan(reading).sum() for reading in (day_first, month_first)]
    differ = np.abs(day_first - month_first) > 0
    if unread[0] == unread[1] and differ.any():
        raise InputError(
            f"Column {name!r}: {spellings[differ].iloc[0]!r} may have the day or the month first. "
            "Say which: --dates day-first or --dates month-first."
        )
    return day_first if unread[0] < unread[1] else month_first


def _parse(spellings: pd.Series, day_first: bool) -> np.ndarray:
    """Parse with the format of the first unread cell, a few times over: whole seconds may lack ".0"."""
    parsed = np.full(len(spellings), np.nan)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for attempt in range(4):
            unread = spellings[np.isnan(parsed)]
            if unread.empty:
                break
            form = guess_datetime_format(unread.iloc[0], dayfirst=day_first)
            if form and form[:2] in ("%d", "%m") and "%m" in form and (form[:2] == "%d") != day_first:
                break
            if form is None and (attempt or not any(map(str.isdigit, unread.iloc[0]))):
                break
            stamps = pd.to_datetime(
                unread, format=form or "mixed", dayfirst=day_first, errors="coerce", utc=True
            )
            parsed[unread.index] = _since_1970(stamps)
    return parsed

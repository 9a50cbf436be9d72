"""Finding the table in a grid of cells: below titles, above totals, with or without a header."""

import collections
import itertools
import re
from typing import Any

import numpy as np
import pandas as pd

from tffu.data import limits, values
from tffu.errors import InputError

TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt):?")
HEAD_ROWS = 60
NUMBER = re.compile(r"[+-]?([0-9][0-9.,]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")


def commonest(counts: list[int]) -> int:
    tally = collections.Counter(counts)
    return max(tally, key=lambda count: (tally[count], count))


def find_header(records: list[list[str]], name: str) -> tuple[int, list[str] | None]:
    """Where the data starts, below any title, and the header if there is one."""
    rows = {at: [cell.strip() for cell in record] for at, record in enumerate(records)}
    rows = {at: cells for at, cells in rows.items() if any(cells)}
    if not rows:
        raise InputError(f"{name} is empty.")
    filled = {at: sum(map(bool, cells)) for at, cells in rows.items()}
    usual = commonest(list(filled.values()))
    if usual > limits.COLUMNS:
        raise InputError(f"{name} has {usual:,} columns; the limit is {limits.COLUMNS:,}.")
    width = commonest([len(cells) for cells in rows.values()])
    wide = [
        at
        for at, cells in rows.items()
        if filled[at] > usual / 2 and len(cells) >= min(usual, width - 1) and cells[0] != "sep="
    ]
    top = wide[0]
    for at, following in itertools.pairwise(wide):  # a title can be nearly as wide as a narrow table
        if not (
            filled[at] < filled[following]
            and _is_header(rows[following], [rows[b] for b in wide if b > following], True)
        ):
            break
        top = following
    if _is_header(rows[top], [rows[at] for at in wide if at > top]):
        return top + 1, rows[top]
    return top, None


def _is_header(cells: list[str], below: list[list[str]], surely: bool = False) -> bool:
    """Words over numbers make a header. Without numbers, a header's words do not recur below it."""
    columns = [
        [cell for cell in column if cell not in values.MISSING]
        for column in itertools.zip_longest(*below, fillvalue="")
    ]
    numeric = [
        cell
        for cell, column in zip(cells, columns)
        if cell not in values.MISSING
        and sum(bool(NUMBER.fullmatch(item)) for item in column) > len(column) / 2
    ]
    words = sum(not NUMBER.fullmatch(cell) and cell.lower() not in values.NOT_A_NUMBER for cell in numeric)
    if words or surely:
        return words > (len(numeric) / 2 if surely else 0)
    if len(cells) > 2 and all(cell == str(at) for at, cell in enumerate(cells[:-1])):  # pandas: 0,1,2
        return True
    return not numeric and not any(cell in column for cell, column in zip(cells, columns))


def tidy(frame: pd.DataFrame, header: list[str] | None, name: str) -> pd.DataFrame:
    """Name the columns; drop empty rows, nameless empty columns, and repeats of the header."""
    attrs: dict[str, Any] = {"notes": frame.attrs.get("notes", []), "headless": header is None}
    given = [" ".join(cell.split()) for cell in [*(header or []), *[""] * frame.shape[1]][: frame.shape[1]]]
    present = frame.notna().to_numpy()
    used = [bool(title) or bool(present[:, at].any()) for at, title in enumerate(given)]
    unwanted = ~present.any(axis=1)
    if header:
        titled = [at for at, title in enumerate(given) if title][:3]
        repeats = [(frame.iloc[:, at] == header[at]).to_numpy(bool, na_value=False) for at in titled]
        unwanted |= np.all(repeats, axis=0) & (len(titled) > 1)
    for at in np.flatnonzero(~unwanted)[:-6:-1]:
        leading = str(frame.iloc[at, present[at].argmax()]).strip()
        total = TOTAL.fullmatch(leading) and (frame.iloc[:, 0].astype(str).str.strip() == leading).sum() == 1
        remark = present[at].sum() == 1 and sum(used) > 3 and " " in leading
        if not (total or remark):
            break
        unwanted[at] = True
        attrs["notes"].append(f"{name}, line {frame.index[at]}: left out a closing line, {leading[:40]!r}.")
    frame = frame.loc[~unwanted, used] if unwanted.any() or not all(used) else frame
    frame.columns = [title or f"column{at}" for at, title in enumerate(itertools.compress(given, used), 1)]
    check_columns(frame, name)
    frame.attrs = attrs
    return frame


def check_columns(frame: pd.DataFrame, name: str) -> None:
    if frame.shape[1] > limits.COLUMNS:
        raise InputError(f"{name} has {frame.shape[1]:,} columns; the limit is {limits.COLUMNS:,}.")
    for title in frame.columns[frame.columns.duplicated()]:
        raise InputError(f"{name} has two columns named {title!r}. Rename one.")

"""Cells as people write them, turned into text and numbers. Each distinct spelling is parsed once."""

import re
import unicodedata
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tffu.errors import InputError, unknown

MISSING = ("", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>")
# Among numbers these are missing too; among words they may be categories.
NOT_A_NUMBER = ("-", "--", "–", "—", ".", "na", "n.a.", "none", "nil", "missing", "unknown", "\\n")


def spell(value: object) -> str:
    """A cell as text, with 3.0 spelt 3."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return unicodedata.normalize("NFC", str(value)).strip()


def recode(codes: np.ndarray, names: Iterable[str | None], index: pd.Index) -> pd.Series:
    """A categorical from codes into `names`, which may repeat or be None."""
    merged, distinct = pd.factorize(np.array(list(names), dtype=object))
    return pd.Series(pd.Categorical.from_codes(np.append(merged, -1)[codes], distinct), index=index)


def respell(column: pd.Series, change: Callable[[str], str | None]) -> pd.Series:
    """A categorical with each name changed; names may merge."""
    return recode(column.cat.codes.to_numpy(), map(change, column.cat.categories), column.index)


def text(column: pd.Series, missing: Iterable[str] = MISSING) -> pd.Series:
    """The column as a categorical of trimmed text."""
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:
        raise InputError(
            f"Column {column.name!r} holds lists or objects. Leave it out with --ignore."
        ) from None
    absent = set(missing)
    names = (spell(value) for value in distinct.tolist())
    return recode(codes, (None if name in absent else name for name in names), column.index)


def label_key(label: object) -> str:
    """What two spellings of one label share: case, spaces, a full stop and 1.0 for 1 do not count."""
    key = " ".join(unicodedata.normalize("NFKC", spell(label)).casefold().split())
    return re.sub(r"(?<=\d)[.,]0+$", "", key).rstrip(".") or key


def labels(column: pd.Series) -> pd.Series:
    """The column as a categorical in which each label has its commonest spelling."""
    column = text(column)
    chosen: dict[str, str] = {}
    for name in column.value_counts().index:
        chosen.setdefault(label_key(name), re.sub(r"^(-?\d+)[.,]0+$", r"\1", name))
    return respell(column, lambda name: chosen[label_key(name)])


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """Sorted as people sort: 2 before 10."""

    def key(name: str) -> tuple[list[object], str]:
        parts = re.split(r"([0-9]{1,30})", label_key(name))
        return [int(part) if at % 2 else part for at, part in enumerate(parts)], name

    return tuple(sorted(set(names), key=key))


def column_key(name: object) -> str:
    """What two spellings of one column name share."""
    return re.sub(r"[\s._-]+", " ", spell(name).casefold()).strip()


def find_column(name: str, columns: Iterable[str], where: str = "") -> str:
    columns = list(columns)
    if name in columns:
        return name
    alike = [column for column in columns if column_key(column) == column_key(name)]
    if len(alike) != 1:
        raise InputError(f"{where}{': ' if where else ''}{unknown('column', name, columns)}")
    return alike[0]


def numbers(column: pd.Series, decimal: str | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The column as float64 with NaN where it is missing, and a mask of the cells that are no number."""
    plain = _plain_numbers(column, decimal)
    if plain is not None:
        return np.where(np.isinf(plain), np.nan, plain), np.zeros(len(column), bool)
    cells = text(column)
    spellings = pd.Series(cells.cat.categories, dtype="string[pyarrow]")
    parsed = np.append(_spelt_numbers(spellings, decimal, column.name), np.nan)
    absent = spellings.str.lower().isin(NOT_A_NUMBER) | spellings.str.fullmatch(r"#[A-Z/0]+[!?]")
    wrong = np.isnan(parsed) & ~np.append(absent.to_numpy(bool), True)
    parsed[np.isinf(parsed)] = np.nan
    codes = cells.cat.codes.to_numpy()
    return parsed[codes], wrong[codes]


def numbers_either_way(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Like `numbers`, with either decimal mark: enough to tell what kind of column it is."""
    number, wrong = numbers(column, "point")
    if not wrong.any():
        return number, wrong
    other, still_wrong = numbers(column, "comma")
    return np.where(wrong, other, number), wrong & still_wrong


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that these cells prove, which settles 1.234 or 1,234 elsewhere in their file."""
    proofs = (
        re.fullmatch(r"[+-]?(?:\d+([.,])(?:\d\d?|\d{4,})|(?:0|\d{4,})([.,])\d+)", cell.strip())
        for cell in cells
    )
    marks = {proof[1] or proof[2] for proof in proofs if proof}
    return {".": "point", ",": "comma"}[marks.pop()] if len(marks) == 1 else None


def _plain_numbers(column: pd.Series, decimal: str | None) -> np.ndarray | None:
    if pd.api.types.is_numeric_dtype(column.dtype):
        return column.to_numpy(np.float64, na_value=np.nan)
    if not isinstance(column.dtype, pd.ArrowDtype):
        return None
    try:
        cells = pa.array(column)
        if decimal == "comma":
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "'"), ",", ".")
        try:
            pc.cast(cells[:100], pa.float64())  # failing is slow, so fail on a few
            return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            cells = pc.utf8_trim_whitespace(cells)
            cells = pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)
            pc.cast(cells[:100], pa.float64())
            return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def _spelt_numbers(spellings: pd.Series, decimal: str | None, name: object) -> np.ndarray:
    bare = spellings.str.normalize("NFKC")
    if not bare.str.contains("(?i)[0-9]|inf").any():  # words, which are most of a table's text
        return np.full(len(bare), np.nan)
    bare = bare.str.replace("[−–]", "-", regex=True).str.replace("^'|[$€£¥%]", "", regex=True).str.strip()
    bare = bare.str.replace(r"^\((.*)\)$", r"-\1", regex=True).str.replace(r"^(.+)-$", r"-\1", regex=True)
    bare = bare.str.replace("[ \u00a0\u202f'’]([0-9]{3})", r"\1", regex=True)

    def read(mark: str, group: str) -> np.ndarray:
        whole = rf"([0-9]*|[1-9][0-9]{{0,2}}([{group}][0-9]{{2,3}})*[{group}][0-9]{{3}})"
        fits = bare.str.fullmatch(rf"(?i)[+-]?({whole}([{mark}][0-9]*)?(e[+-]?[0-9]+)?|inf|infinity)")
        plain = bare.where(fits, "").str.replace(group, "").str.replace(mark, ".")
        return pd.to_numeric(plain.to_numpy(object), errors="coerce").astype(np.float64)

    if decimal:
        return read(".", ",") if decimal == "point" else read(",", ".")
    point, comma = read(".", ","), read(",", ".")
    read_as_point, read_as_comma = np.sum(~np.isnan(point)), np.sum(~np.isnan(comma))
    open_ = ~np.isnan(point) & (point != comma) & bare.str.contains(",").to_numpy(bool)
    if read_as_point == read_as_comma and open_.any():
        raise InputError(
            f"Column {name!r}: the comma in {spellings[open_].iloc[0]!r} may mark decimals or thousands. "
            "Say which mark is the decimal one: --decimal comma or --decimal point."
        )
    return comma if read_as_comma > read_as_point else point

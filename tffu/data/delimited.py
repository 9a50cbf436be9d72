"""Delimited text, parsed by pyarrow into cells that are still text."""

import csv
import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from tffu.data import values
from tffu.data.headers import HEAD_ROWS, commonest, find_header, tidy
from tffu.errors import InputError

DELIMITERS = ",;\t| "
HEAD_BYTES = 2**21


def as_utf8(content: bytes, name: str, encoding: str | None) -> bytes:
    try:
        plain = (
            content
            if encoding is None and content.isascii()
            else content.decode(encoding or "utf-8").encode()
        )
    except LookupError:
        raise InputError(f"--encoding {encoding} is not a known text encoding.") from None
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"{name}, line {line}: this is not {encoding or 'UTF-8'} text. Name its encoding, such as "
            "--encoding cp1252 (Windows) or --encoding utf-16 (Excel's Unicode text)."
        ) from None
    if plain[:4096].count(b"\0") > 8:
        raise InputError(
            f"{name} is not {encoding or 'UTF-8'} text. If it is UTF-16, add --encoding utf-16-le."
        )
    return plain.removeprefix(b"\xef\xbb\xbf")


def read_delimited(content: bytes, name: str) -> pd.DataFrame:
    try:
        delimiter = _delimiter(_head(content))
        content = _without_padding(content, delimiter)
        head = _head(content)
        reader = csv.reader(head, delimiter=delimiter)
        records, ends = [], [0]
        for record in reader:
            records.append(record)
            ends.append(reader.line_num)
    except csv.Error as error:
        raise InputError(f"{name} is not a table: {error}.") from None
    first, header = find_header(records, name)
    body = [record for record in records[first:] if any(record)]
    width = commonest([len(record) for record in body] or [len(header or ())])
    if header and any(cell.strip() for cell in header[width:]):
        width = len(header)
    elif header and len(header) == width - 1 and any(record[-1].strip() for record in body):
        header = ["", *header]  # R gives its row names no title
    text = pa.py_buffer(content)[sum(len(line.encode()) for line in head[: ends[first]]) :]
    if not text.size:
        return pd.DataFrame()
    frame = _parse(text, delimiter, width, first, name)
    if len(frame) and "\n" in str(frame.iloc[-1, -1]) and content.count(b'"') % 2:
        raise InputError(f"{name}, line {frame.index[-1]}: a quotation mark is never closed.")
    frame = tidy(frame, header, name)
    mark = values.decimal_mark(cell for record in body for cell in record)
    frame.attrs["decimal"] = None if mark == "comma" and delimiter == "," else mark
    return frame


def _head(content: bytes) -> list[str]:
    lines = content[:HEAD_BYTES].splitlines(keepends=True)[:HEAD_ROWS]
    return [line.decode(errors="ignore") for line in lines]


def _without_padding(content: bytes, delimiter: str) -> bytes:
    """pyarrow takes neither runs of spaces as one delimiter nor a space before an opening quote."""
    if delimiter == " ":
        return (
            re.sub(rb"(?m)^ ", b"", re.sub(rb"  +", b" ", content))
            .replace(b" \n", b"\n")
            .replace(b" \r", b"\r")
        )
    padded = f'{delimiter} "'.encode()
    return content.replace(padded, f'{delimiter}"'.encode()) if padded in content[:HEAD_BYTES] else content


def _parse(text: pa.Buffer, delimiter: str, width: int, first: int, name: str) -> pd.DataFrame:
    """The cells, indexed by row number; `first` rows precede the text."""
    keys = [str(at) for at in range(width)]
    odd: list[Any] = []

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "skip" if len(odd) < 100_000 else "error"

    try:
        table = pyarrow.csv.read_csv(
            text,
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=2**23),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(keys, pa.string()),
                strings_can_be_null=True,
                null_values=[""],
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"{name} is not a table: {str(error)[:200]}") from None
    frame = table.to_pandas(types_mapper=pd.ArrowDtype)
    numbers = np.arange(1, len(frame) + len(odd) + 1)
    frame.index = first + np.delete(numbers, np.array([row.number - 1 for row in odd], int))
    return _with_odd_rows(frame, odd, first, delimiter, name)


def _delimiter(head: list[str]) -> str:
    """The one that cuts most lines into equally many cells. csv.Sniffer trips on titles and on 1,5;2,5."""

    def merit(delimiter: str) -> tuple[bool, int, bool, int]:
        records = csv.reader(
            (line.strip(" \r\n") for line in head), delimiter=delimiter, skipinitialspace=True
        )
        widths = [len(record) for record in records if record] or [1]
        width = commonest(widths)
        return width > 1, widths.count(width) // (2 if delimiter == " " else 1), delimiter in ";\t", width

    return max(DELIMITERS, key=merit)


def _with_odd_rows(
    frame: pd.DataFrame, odd: list[Any], first: int, delimiter: str, name: str
) -> pd.DataFrame:
    """Rows of another width: blank lines and comments go, and spare delimiters at the end are harmless."""
    mended, notes, last = {}, [], frame.dropna(how="all").index.max() if odd else 0
    for row in odd:
        line, width = first + row.number, frame.shape[1]
        cells = [
            cell.strip() or None for cell in next(csv.reader([row.text[:100_000]], delimiter=delimiter), [])
        ]
        if not any(cells) or row.text.startswith(("#", "\x1a")):
            continue
        if len(cells) > width and not any(cells[width:]):
            mended[line] = cells[:width]
        elif line > last and len(cells) < width and "\n" not in row.text:
            notes.append(f"{name}, line {line}: left out an incomplete last line.")
        else:
            raise InputError(
                f"{name}, line {line}: {len(cells)} cells where other rows have {width}. "
                f"Look for a missing or stray {delimiter!r} or quotation mark."
            )
    if mended:
        extra = pd.DataFrame.from_dict(mended, orient="index", columns=frame.columns).astype(frame.dtypes)
        frame = pd.concat([frame, extra]).sort_index()
    frame.attrs["notes"] = notes
    return frame

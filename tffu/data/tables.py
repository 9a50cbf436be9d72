"""One file as a frame of cells, indexed by the row numbers that a spreadsheet shows."""

import collections
import csv
import io
import itertools
import os
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from tffu.data import limits, values
from tffu.data.files import File, check_size
from tffu.errors import InputError, unknown
from tffu.options.reading import Reading
from tffu.outputs import staged

DELIMITERS = ",;\t| "
TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt):?")
HEAD_ROWS = 60
HEAD_BYTES = 2**21
NUMBER = re.compile(r"[+-]?([0-9][0-9.,]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")


def read_cells(file: File, reading: Reading) -> pd.DataFrame:
    """Text files give text, to be typed once each column's use is known. `attrs` holds notes."""
    content = file.read()
    if file.format in (".parquet", ".pq"):
        frame = _parquet(content, file.name)
    elif file.format in (".xlsx", ".xlsm"):
        frame = _workbook(content, file.name, reading.sheet)
    elif file.format in (".xls", ".ods", ".json", ".jsonl", ".npy", ".npz", ".pkl", ".zip"):
        raise InputError(f"{file.name}: {file.format} files are not read. Save it as CSV, Parquet or .xlsx.")
    else:
        frame = _delimited(_as_utf8(content, file.name, reading.encoding), file.name)
    if frame.empty:
        raise InputError(f"{file.name} has no rows.")
    return frame


def _as_utf8(content: bytes, name: str, encoding: str | None) -> bytes:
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


def _delimited(content: bytes, name: str) -> pd.DataFrame:
    lines = content[:HEAD_BYTES].splitlines(keepends=True)[:HEAD_ROWS]
    head = [line.decode(errors="ignore") for line in lines]
    try:
        delimiter = _delimiter(head)
        if delimiter == " ":
            content = re.sub(rb"(?m)^ +| +(?=\r?$)|(?<= ) +", b"", content)
        elif any(f'{delimiter} "' in line for line in head):
            content = re.sub(re.escape(delimiter.encode()) + b' +"', delimiter.encode() + b'"', content)
        lines = content[:HEAD_BYTES].splitlines(keepends=True)[:HEAD_ROWS]
        reader = csv.reader((line.decode(errors="ignore") for line in lines), delimiter=delimiter)
        records, ends = [], [0]
        for record in reader:
            records.append(record)
            ends.append(reader.line_num)
    except csv.Error as error:
        raise InputError(f"{name} is not a table: {error}.") from None
    first, header = _find_header(records, name)
    width = _commonest([len(record) for record in records[first:] if any(record)] or [len(header or ())])
    if header and any(cell.strip() for cell in header[width:]):
        width = len(header)
    keys = [str(at) for at in range(width)]
    odd: list[Any] = []

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "skip" if len(odd) < 100_000 else "error"

    body = pa.py_buffer(content)[sum(map(len, lines[: ends[first]])) :]
    if not body.size:
        return pd.DataFrame()
    try:
        table = pyarrow.csv.read_csv(
            body,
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
    frame.index = first + np.setdiff1d(
        np.arange(1, len(frame) + len(odd) + 1), [row.number for row in odd], True
    )
    frame = _tidy(_with_odd_rows(frame, odd, first, delimiter, name), header, name)
    mark = values.decimal_mark(cell for record in records[first:] for cell in record)
    frame.attrs["decimal"] = None if mark == "comma" and delimiter == "," else mark
    return frame


def _commonest(counts: list[int]) -> int:
    tally = collections.Counter(counts)
    return max(tally, key=lambda count: (tally[count], count))


def _delimiter(head: list[str]) -> str:
    """The delimiter that cuts most lines into equally many cells. csv.Sniffer trips on titles and decimal commas."""

    def merit(delimiter: str) -> tuple[bool, int, bool, int]:
        records = csv.reader(
            (line.strip(" \r\n") for line in head), delimiter=delimiter, skipinitialspace=True
        )
        widths = [len(record) for record in records if record] or [1]
        width = _commonest(widths)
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


def _find_header(records: list[list[str]], name: str) -> tuple[int, list[str] | None]:
    """Where the data starts, below any title, and the header if there is one."""
    rows = {at: [cell.strip() for cell in record] for at, record in enumerate(records)}
    rows = {at: cells for at, cells in rows.items() if any(cells)}
    if not rows:
        raise InputError(f"{name} is empty.")
    filled = {at: sum(map(bool, cells)) for at, cells in rows.items()}
    usual = _commonest(list(filled.values()))
    if usual > limits.COLUMNS:
        raise InputError(f"{name} has {usual:,} columns; the limit is {limits.COLUMNS:,}.")
    width = _commonest([len(cells) for cells in rows.values()])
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
    if len(cells) > 2 and cells[:-1] == [
        str(at) for at in range(len(cells) - 1)
    ]:  # as pandas writes an array
        return True
    return not numeric and not any(cell in column for cell, column in zip(cells, columns))


def _tidy(frame: pd.DataFrame, header: list[str] | None, name: str) -> pd.DataFrame:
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
        if not (TOTAL.fullmatch(leading) and present[at].argmax() == 0) and not (
            present[at].sum() == 1 and sum(used) > 3 and " " in leading
        ):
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


def from_frame(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """A user's DataFrame with text for column names. A named index becomes a column."""
    named = [level for level in frame.index.names if level is not None and level not in frame.columns]
    frame = frame.reset_index(named) if named else frame.copy(deep=False)
    frame.columns = [str(title).strip() for title in frame.columns]
    check_columns(frame, name)
    frame.attrs = {}
    return frame


def _parquet(content: bytes, name: str) -> pd.DataFrame:
    from pyarrow import parquet

    try:
        source = parquet.ParquetFile(pa.BufferReader(content))
        check_size(name, source.metadata.num_rows * source.metadata.num_columns * 4)
        frame = from_frame(source.read().to_pandas(), name)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {name} as Parquet: {str(error)[:200]}") from None
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _workbook(content: bytes, name: str, sheet: str | None) -> pd.DataFrame:
    try:
        check_size(name, sum(item.file_size for item in zipfile.ZipFile(io.BytesIO(content)).infolist()))
        book = pd.ExcelFile(io.BytesIO(content), engine="openpyxl")
        if sheet is not None and sheet not in book.sheet_names:
            raise unknown("sheet", sheet, book.sheet_names)
        cells = book.parse(sheet or 0, header=None, dtype=object, keep_default_na=False, na_values=[""])
    except InputError:
        raise
    except Exception as error:  # openpyxl lets through whatever its zip and XML parsers raise
        raise InputError(f"Cannot read {name} as an Excel workbook: {str(error)[:200]}") from None
    first, header = _find_header(
        cells.head(HEAD_ROWS)
        .fillna(np.nan)
        .map(lambda cell: "" if pd.isna(cell) else values.spell(cell))
        .to_numpy()
        .tolist(),
        name,
    )
    frame = _tidy(cells.set_axis(cells.index + 1).iloc[first:], header, name).infer_objects()
    if sheet is None and len(book.sheet_names) > 1:
        frame.attrs["notes"] += [f"{name}: read the sheet {book.sheet_names[0]!r}; --sheet picks another."]
    return frame


def read_table(path: str | os.PathLike[str], **reading: Any) -> pd.DataFrame:
    """Any table as trimmed text (NaN where a cell is empty), indexed by row number."""
    cells = read_cells(File(Path(path), Path(path).name), Reading(**reading))
    frame = pd.DataFrame({name: values.text(column, [""]).astype(object) for name, column in cells.items()})
    frame.attrs = cells.attrs
    return frame


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a new file whole or not at all. Text that a spreadsheet would run gets a leading apostrophe."""
    safe = frame.rename(columns=_inert)
    for at in np.flatnonzero([not pd.api.types.is_numeric_dtype(kind) for kind in safe.dtypes]):
        safe.isetitem(at, safe.iloc[:, at].map(_inert, na_action="ignore"))
    with staged(Path(path)) as draft:
        safe.to_csv(draft, index=False)


def _inert(cell: object) -> object:
    runs = isinstance(cell, str) and re.match(r"(?s)\s*[=+@-].", cell) and not NUMBER.fullmatch(cell)
    return f"'{cell}" if runs else cell

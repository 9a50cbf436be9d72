"""One file as a frame of cells, indexed by the row numbers that a spreadsheet shows."""

import io
import os
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from tffu.data import values
from tffu.data.delimited import as_utf8, read_delimited
from tffu.data.files import File, check_size
from tffu.data.headers import HEAD_ROWS, NUMBER, check_columns, find_header, tidy
from tffu.errors import InputError, unknown
from tffu.options.reading import Reading
from tffu.outputs import staged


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
        frame = read_delimited(as_utf8(content, file.name, reading.encoding), file.name)
    if frame.empty:
        raise InputError(f"{file.name} has no rows.")
    return frame


def from_frame(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """A user's DataFrame with text for column names. A named index becomes a column."""
    if isinstance(frame.index, pd.DatetimeIndex) and frame.index.name is None:
        frame = frame.rename_axis("timestamp")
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
        sizes = {page.title: _filled(page) for page in book.book.worksheets}
        chosen = sheet or max(sizes, key=sizes.__getitem__)
        cells = book.parse(chosen, header=None, dtype=object, keep_default_na=False, na_values=[""])
    except InputError:
        raise
    except Exception as error:  # openpyxl lets through whatever its zip and XML parsers raise
        raise InputError(f"Cannot read {name} as an Excel workbook: {str(error)[:200]}") from None
    head = cells.head(HEAD_ROWS).to_numpy()
    spelt = [["" if pd.isna(cell) else values.spell(cell) for cell in row] for row in head]
    first, header = find_header(spelt, name)
    frame = tidy(cells.set_axis(cells.index + 1).iloc[first:], header, name).infer_objects()
    frame.attrs["decimal"] = values.decimal_mark(cell for cell in head[first:].flat if isinstance(cell, str))
    if sheet is None and len(sizes) > 1:
        frame.attrs["notes"] += [f"{name}: read the largest sheet, {chosen!r}; --sheet picks another."]
    return frame


def _filled(page: Any) -> int:
    """Filled cells near the top of a sheet; the size that a sheet declares is often missing or wrong."""
    page.reset_dimensions()
    return sum(cell is not None for row in page.iter_rows(max_row=1_000, values_only=True) for cell in row)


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

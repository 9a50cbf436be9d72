"""Data as it was read: features, and what is known about each row."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tffu.data import hashing, values
from tffu.data.times import Clock
from tffu.errors import InputError

if TYPE_CHECKING:
    from tffu.data.windows import Stream


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A table, windows of recordings, or arrays such as images.

    `rows` has one line per row of `features`:

    id            stable when other rows are erased from the files; distinct
    content       hash of the row's values, equal for duplicates
    name          the id or row number that the user sees in their own file
    label, client categoricals of text, missing where there is none
    is_test       the row came as test data
    segment       the unbroken stretch of recording; in other data each row is its own
    offset        a window's first sample within its segment
    start, end    times in seconds (see `moment`), NaN where there are none
    file, line, last_line   where the row was read
    """

    kind: str
    features: Any
    rows: pd.DataFrame
    name: str = "data"
    source: dict[str, Any] | None = None
    notes: tuple[str, ...] = ()
    layout: dict[str, Any] = dataclasses.field(default_factory=dict)  # what each column was taken for
    clock: Clock | None = None
    rate: float | None = None
    streams: tuple["Stream", ...] = ()  # the samples behind the windows

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"<Dataset {self.name!r}: {self.kind}, {len(self):,} rows of shape {self.shape}>"

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.features.shape[1:])

    @property
    def columns(self) -> tuple[str, ...]:
        """A table's feature columns, or a recording's channels."""
        return tuple(self.features.columns if self.kind == "table" else self.layout.get("columns", ()))

    @property
    def parties(self) -> dict[str, tuple[str, ...]]:
        """Each party's feature columns, if the data came as one table per party."""
        named = self.layout.get("parties", {})
        return {
            party: tuple(name for name in own.values() if name in self.features)
            for party, own in named.items()
        }

    @property
    def classes(self) -> tuple[str, ...]:
        return values.in_order(self.rows["label"].dropna().unique())

    @property
    def clients(self) -> tuple[str, ...]:
        """The data's own clients; empty if it names none."""
        return values.in_order(self.rows["client"].dropna().unique())

    def take(self, indices: Any) -> "Dataset":
        """The rows at these positions, or under this mask."""
        indices = np.arange(len(self))[indices]
        if np.array_equal(indices, np.arange(len(self))):
            return self
        features = (
            self.features.iloc[indices].reset_index(drop=True)
            if self.kind == "table"
            else self.features[indices]
        )
        return dataclasses.replace(
            self, features=features, rows=self.rows.iloc[indices].reset_index(drop=True)
        )

    def noting(self, *notes: str) -> "Dataset":
        return dataclasses.replace(self, notes=tuple(dict.fromkeys((*self.notes, *notes))))

    def moment(self, when: object) -> float:
        """A time such as --since takes, as a value comparable with `start` and `end`."""
        if self.clock is None:
            raise InputError(f"{self.name} has no times, so a time span selects nothing.")
        return self.clock.moment(when)

    def find_rows(self, names: Iterable[object], among: np.ndarray | None = None) -> np.ndarray:
        """Positions of the rows with these names: ids, or else row numbers (`12`, or `file.csv:12`).

        A sample's row number finds every window that holds it. `among` narrows the search, say to a client.
        """
        rows = self.rows if among is None else self.rows.iloc[among]
        wanted = pd.Index([values.spell(name) for name in names], dtype=object).unique()
        chosen = rows["name"].isin(wanted).to_numpy()
        unmatched = wanted.difference(rows["name"][chosen], sort=False)
        owners = rows.loc[chosen, ["name", "file", "client"]].drop_duplicates()
        for name in owners["name"][owners["name"].duplicated()][:1]:
            raise InputError(f"{name!r} names rows of several clients. Add --client to say whose it is.")
        if len(unmatched):
            chosen = chosen | self._at_lines(rows.reset_index(drop=True), unmatched)
        return rows.index.to_numpy()[chosen]

    def _at_lines(self, rows: pd.DataFrame, names: pd.Index) -> np.ndarray:
        """A mask of the rows that hold these lines. A recording's sample may lie in no window."""
        parts = names.to_series().str.extract(r"^(?:(.*):)?([0-9]{1,18})$")
        files, lines = parts[0].fillna("").to_numpy(), parts[1].fillna("-1").to_numpy(np.int64)
        usable = (lines >= 0) & ((files != "") | (not self.layout.get("id")))
        chosen, owners, reached = (
            np.zeros(len(rows), bool),
            np.zeros(len(names), int),
            np.zeros(len(names), bool),
        )
        for (file, _), own in rows.groupby([rows["file"].cat.codes, rows["client"].cat.codes]):
            asked = usable & ((files == "") | (file >= 0 and files == own["file"].iloc[0]))
            first, last, marks = np.sort(own["line"]), np.sort(own["last_line"]), np.sort(lines[asked])
            owners += asked & (np.searchsorted(first, lines, "right") > np.searchsorted(last, lines))
            reached |= asked & (lines < last[-1] + self.shape[0])
            chosen[own.index] = np.searchsorted(marks, own["last_line"], "right") > np.searchsorted(
                marks, own["line"]
            )
        for name in names[owners > 1][:1]:
            raise InputError(f"Row {name} fits several files or clients. Add --client, or write FILE:ROW.")
        for name in names[~reached if self.kind == "recording" else owners == 0][:1]:
            raise InputError(
                f"{self.name} has no row {name!r}. Its rows have names such as {rows['name'].iloc[0]!r}."
            )
        return chosen

    def touching(self, chosen: Any) -> np.ndarray:
        """A mask of the rows that share a sample with any of the chosen rows, those included."""
        place = (self.rows["segment"].to_numpy(np.int64) << 32) + self.rows["offset"].to_numpy(np.int64)
        reach = self.shape[0] if self.kind == "recording" else 1
        marks = np.sort(place[chosen])
        return np.searchsorted(marks, place + reach) > np.searchsorted(marks, place - reach, side="right")


def describe_rows(content: np.ndarray, **known: Any) -> pd.DataFrame:
    """The `rows` of a Dataset, with defaults for whatever is not known."""
    position = np.arange(len(content))
    nothing = pd.Categorical.from_codes(np.full(len(content), -1), pd.Index([], dtype=object))
    columns = {
        "id": hashing.identify(content),
        "content": content,
        "name": position,
        "label": nothing,
        "client": nothing,
        "is_test": False,
        "segment": position,
        "offset": 0,
        "start": np.nan,
        "end": np.nan,
        "file": nothing,
        "line": position,
    }
    columns |= {key: getattr(value, "array", value) for key, value in known.items() if value is not None}
    columns.setdefault("last_line", columns["line"])
    rows = pd.DataFrame(columns, index=pd.RangeIndex(len(content)))
    return rows.astype({"name": str, "label": "category", "client": "category", "file": "category"})


def row_keys(label: pd.Series | None, client: pd.Series | None) -> np.ndarray:
    """The part of a row's content that its label and owner make up."""
    if label is not None:
        label = values.respell(label, values.label_key)
    return hashing.mix(*(0 if part is None else hashing.of_categories(part) for part in (label, client)))


def stack(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Frames one under another, with categoricals staying categorical."""
    columns = {}
    for name, kind in frames[0].dtypes.items():
        parts = [frame[name] for frame in frames]
        if isinstance(kind, pd.CategoricalDtype):
            parts = [part.cat.set_categories(part.cat.categories.astype(object)) for part in parts]
            columns[name] = pd.api.types.union_categoricals(parts)
        else:
            columns[name] = np.concatenate(parts)
    return pd.DataFrame(columns)


def concatenate(parts: Sequence[Dataset]) -> Dataset:
    """Data sets of one form, one after another. The first lends its name and layout."""
    first = parts[0]
    if len(parts) == 1:
        return first
    rows, segments = [], 0
    for part in parts:
        if (part.kind, part.shape, set(part.columns)) != (first.kind, first.shape, set(first.columns)):
            raise InputError(
                f"{part.name} ({part.kind}, shape {part.shape}) does not have the form and columns of "
                f"{first.name} ({first.kind}, shape {first.shape})."
            )
        rows.append(part.rows.assign(segment=part.rows["segment"] + segments))
        own = sum(len(stream.segments) for stream in part.streams)
        segments += max(own, int(part.rows["segment"].max()) + 1 if len(part) else 0)
    joined = stack(rows)
    joined["label"] = values.labels(joined["label"])
    joined["id"] = hashing.identify(joined["content"].to_numpy())
    features = [part.features for part in parts]
    return dataclasses.replace(
        first,
        features=stack(features) if first.kind == "table" else np.concatenate(features),
        rows=joined,
        streams=tuple(stream for part in parts for stream in part.streams),
    ).noting(*(note for part in parts for note in part.notes))

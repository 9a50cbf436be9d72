"""From a request to the rows that it covers."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tffu.data import Federation, Role, backdoor, hashing, read_table, values
from tffu.data.layout import COUNTER
from tffu.errors import InputError, unknown
from tffu.options.forgetting import Request
from tffu.runs.run import Run
from tffu.unlearning import columns

_COLUMNS = {"client": "client", "class": "class_", "fraction": "fraction", "since": "since", "until": "until"}
_NAMED_IN_TEXT = 5


class Selection(NamedTuple):
    rows: np.ndarray  # positions of the training rows to forget
    after: Federation  # with those FORGOTTEN, and the held-out rows that the request covers WITHDRAWN
    text: str  # the request in plain words
    standing: tuple[dict[str, Any], ...] = ()  # what it covers among rows that come later; see `extend`


class _Scope(NamedTuple):
    rows: np.ndarray  # positions, in any role
    text: str
    # The clients whose erased rows this request accounts for.
    accounts_for: Iterable[int] = ()
    standing: dict[str, Any] | None = None


def select(run: Run, federation: Federation, request: Request, seed: int) -> Selection:
    """`federation` is the run's, restored with `allow_missing`."""
    if request.party is not None or request.feature is not None:
        return _columns(run, federation, request)
    if request.backdoored:
        scopes = [_Scope(backdoor.backdoored_rows(federation, run.settings.backdoor), "the backdoored rows")]
    elif request.requests is None:
        scopes = [_scope(federation, request, seed)]
    else:
        scopes = _many(federation, request.requests, seed)
    text = (
        scopes[0].text if len(scopes) == 1 else f"{len(scopes):,} requests: {_some(s.text for s in scopes)}"
    )
    _check_erased(federation, {client for scope in scopes for client in scope.accounts_for})

    covered = np.unique(np.concatenate([scope.rows for scope in scopes]))
    role = federation.role.copy()
    rows = covered[role[covered] == Role.TRAIN]
    if not len(rows) and not len(federation.missing):
        again = " They have been forgotten already." if np.any(role[covered] == Role.FORGOTTEN) else ""
        raise InputError(f"Nothing to forget: the model trains on no row among {text}.{again}")
    role[covered[role[covered] != Role.FORGOTTEN]] = Role.WITHDRAWN
    role[rows] = Role.FORGOTTEN
    left = np.unique(federation.y[role == Role.TRAIN])
    if len(left) < 2:
        rest = f"only the class {federation.classes[left[0]]!r}" if len(left) else "no training rows"
        raise InputError(f"Forgetting {text} would leave {rest}. Delete the run instead.")
    standing = [scope.standing for scope in scopes if scope.standing]
    if federation.dataset.layout.get("keyed"):  # the same id with other values is the same row
        standing.append({"ids": hashing.of_text(federation.dataset.rows["name"].iloc[covered]).tolist()})
    return Selection(rows, federation.with_roles(role), text, tuple(standing))


def _columns(run: Run, federation: Federation, request: Request) -> Selection:
    names, text = columns.named_columns(run, request)
    _check_erased(federation, set())
    return Selection(np.zeros(0, np.intp), columns.without_columns(federation, names), text)


def _scope(federation: Federation, request: Request, seed: int) -> _Scope:
    owners: Any = range(len(federation.clients))
    rows, whose = np.arange(len(federation.role)), ""
    if request.client is not None:
        owners = sorted({federation.client_index(client) for client in request.client})
        rows = rows[np.isin(federation.client, owners)]
        whose = f" of client{'s' * (len(owners) > 1)} {_some(federation.clients[at] for at in owners)}"
    if request.erased:
        return _Scope(rows[:0], f"the erased rows{whose}", owners)
    if request.rows is not None:
        return _listed(federation, request.rows, rows, whose, owners)

    text = f"the rows{whose}"
    standing: dict[str, Any] = {"client": [federation.clients[at] for at in owners]} if whose else {}
    if request.class_ is not None:
        classes = sorted({federation.class_index(label) for label in request.class_})
        rows = rows[np.isin(federation.y[rows], classes)]
        standing["class"] = [federation.classes[at] for at in classes]
        text += f" in class {_some(standing['class'])}"
    if request.since is not None or request.until is not None:
        rows = _within(federation, rows, request.since, request.until)
        span = {
            word: str(when) for word in ("since", "until") if (when := getattr(request, word)) is not None
        }
        standing |= span
        text += "".join(f" {word} {when}" for word, when in span.items())
    if request.fraction not in (None, 1):
        drawn = _draw(federation, rows[federation.role[rows] == Role.TRAIN], request.fraction, seed)
        return _Scope(drawn, f"a random {100 * request.fraction:g}% of {text}")
    if request.given().keys() <= {"client", "fraction"}:
        return _Scope(rows, f"all {text}", owners, standing or None)
    # An erased row's class and time are unknown. If rows that match remain, it went for another reason.
    return _Scope(rows, text, () if np.any(federation.role[rows] == Role.TRAIN) else owners, standing)


def _within(federation: Federation, rows: np.ndarray, since: object, until: object) -> np.ndarray:
    dataset = federation.dataset
    first = -np.inf if since is None else dataset.moment(since)
    last = np.inf if until is None else dataset.moment(until)
    if first > last:
        raise InputError(f"--since {since} is later than --until {until}.")
    start, end = (dataset.rows[name].to_numpy()[rows] for name in ("start", "end"))
    return rows[(end >= first) & (start <= last)]


def _draw(federation: Federation, rows: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """The nearest whole share of each client's rows, by position and never by value."""
    shuffled = rows[np.argsort(hashing.mix(seed, rows))]
    owners = federation.client[shuffled]
    return shuffled[hashing.occurrence(owners) < np.round(fraction * np.bincount(owners))[owners]]


def _listed(federation: Federation, given: Any, among: np.ndarray, whose: str, owners: Any) -> _Scope:
    dataset = federation.dataset
    names = pd.Index(
        [values.spell(name) for name in _names(given, dataset.layout.get("id"))], dtype=object
    ).unique()
    text = f"{len(names):,} listed row{'s' * (len(names) != 1)}{whose}"
    if not len(federation.missing):
        return _Scope(dataset.find_rows(names, among), text)
    id_ = dataset.layout.get("id")
    if not id_ or (not dataset.layout.get("keyed") and COUNTER.fullmatch(values.column_key(id_))):
        raise InputError(
            f"Rows have been erased from {dataset.name}, so its row numbers may have shifted. "
            "Forget those rows first, with --erased."
        )
    present = names[names.isin(dataset.rows["name"])]
    accounted = len(names) - len(present) >= len(federation.missing)
    return _Scope(dataset.find_rows(present, among), text, owners if accounted else ())


def _names(given: Any, id_column: str | None) -> Iterable[object]:
    """From a list, or from a table: its only column, or the one headed row, id or as the data's ids are."""
    if not isinstance(given, str | os.PathLike | pd.DataFrame):
        return [given] if np.isscalar(given) else given
    table = given if isinstance(given, pd.DataFrame) else _list_or_table(given)
    columns = {values.column_key(name): name for name in table.columns}
    for heading in (values.column_key(id_column or "row"), "row", "rows", "id"):
        if heading in columns:
            return table[columns[heading]].dropna()
    if len(columns) != 1:
        raise InputError(f"The list of rows has several columns, and none is headed {id_column or 'row'!r}.")
    return [*([] if table is given else table.columns), *table.iloc[:, 0].dropna()]


def _list_or_table(path: str | os.PathLike) -> pd.DataFrame:
    """With the first line as its heading, which in a bare list is the first name."""
    try:
        table = pd.read_csv(path, header=None, dtype=str, na_values=[""], keep_default_na=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the list of rows {path}: {error}") from error
    return table[1:].set_axis(table.iloc[0], axis=1)


def request_table(given: Any) -> pd.DataFrame:
    """A file, DataFrame or list of dicts with a request a line."""
    table = read_table(given) if isinstance(given, str | os.PathLike) else pd.DataFrame(given, dtype=object)
    return table.rename(columns=lambda name: str(name).casefold().rstrip("_"))


def _many(federation: Federation, given: Any, seed: int) -> list[_Scope]:
    """One bad line refuses them all."""
    table = request_table(given)
    for name in table.columns.difference([*_COLUMNS, "row"]):
        raise unknown("column of requests", name, [*_COLUMNS, "row"])
    if not len(table):
        raise InputError("Nothing to forget: the table of requests is empty.")
    scopes = []
    for number, line in enumerate(table.to_dict("records"), 1):
        try:
            scopes.append(_scope(federation, _request(line), seed))
        except InputError as error:
            raise InputError(f"Request {number}: {error}") from error
    return scopes


def _request(line: Mapping[str, Any]) -> Request:
    cells = {name: value for name, value in line.items() if not pd.isna(value) and value != ""}
    options = {_COLUMNS[name]: value for name, value in cells.items() if name != "row"}
    with contextlib.suppress(KeyError, ValueError):  # Request names a fraction that is no number
        options["fraction"] = float(options["fraction"])
    return Request(**options, rows=[cells["row"]] if "row" in cells else None)


def _check_erased(federation: Federation, accounted: set[int]) -> None:
    missing = federation.missing
    if lost := missing.take(~np.isin(missing.client, list(accounted))).counts():
        listed = _some(f"{count:,} of client {client}" for client, count in lost.items())
        raise InputError(
            f"{federation.dataset.name} has changed since training, outside this request. Rows changed or "
            f"missing: {listed}. Put them back, or if they were erased on purpose, forget them with --erased."
        )


def _some(names: Iterable[str]) -> str:
    names = list(names)
    rest = len(names) - _NAMED_IN_TEXT
    return ", ".join(names[:_NAMED_IN_TEXT]) + (f" and {rest:,} more" if rest > 0 else "")

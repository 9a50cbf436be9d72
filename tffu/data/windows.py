"""Cutting recordings into windows that never span a gap or a change of label."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tffu.data import hashing, limits, values
from tffu.data.dataset import Dataset, describe_rows, row_keys

WINDOW = 100


@dataclasses.dataclass(frozen=True, eq=False)
class Stream:
    """The samples of one client from one file, in time order."""

    client: str | None
    file: str
    samples: np.ndarray  # float32 [n, channels]
    times: np.ndarray  # seconds
    lines: np.ndarray
    segments: pd.DataFrame  # first, stop, label: the unbroken stretches


def find_segments(label: pd.Series | None, usable: np.ndarray, breaks: np.ndarray) -> pd.DataFrame:
    """Stretches of usable samples with one label. `breaks` marks the samples that follow a gap."""
    codes = np.where(usable, -1 if label is None else label.cat.codes.to_numpy(), -2)
    first = np.flatnonzero(breaks | (np.diff(codes, prepend=-3) != 0))
    stop = np.append(first[1:], len(codes))[: len(first)]
    kept = usable[first]
    names = None if label is None else label.iloc[first[kept]].to_numpy(object)
    return pd.DataFrame({"first": first[kept], "stop": stop[kept], "label": names})


def cut(
    streams: Sequence[Stream], window: int, stride: int, wanted: np.ndarray | None = None
) -> tuple[np.ndarray, pd.DataFrame]:
    """Windows every `stride` samples from each segment's start, and their `rows`.

    With `wanted`, only the windows with those contents, at whatever offset they now lie.
    """
    # pandas takes milliseconds a call, so text is handled for all streams at once.
    sizes = [len(stream.segments) for stream in streams]
    label = values.text(pd.Series(np.concatenate([stream.segments["label"] for stream in streams])))
    clients = np.repeat(np.array([stream.client for stream in streams], object), sizes)
    files = np.repeat(np.array([stream.file for stream in streams], object), sizes)
    keys = row_keys(label, values.text(pd.Series(clients), missing=()))
    copies = None if wanted is None else pd.Series(wanted).value_counts()
    found = [
        _windows_of(stream, keys, before, window, stride if wanted is None else 1, copies)
        for stream, before in zip(streams, np.cumsum([0, *sizes]))
    ]
    starts = [own.pop("sample") for own in found]
    known = pd.DataFrame({name: np.concatenate([own[name] for own in found]) for name in found[0]})
    segment = known["segment"].to_numpy()
    known["label"] = values.labels(pd.Series(label.array[segment]))
    for column, owners in (("client", clients), ("file", files)):
        codes, names = pd.factorize(owners[segment])
        known[column] = values.recode(codes, names, known.index)
    known["name"] = known["line"].astype(str) + "-" + known["last_line"].astype(str)
    if len({stream.file for stream in streams}) > 1:
        known["name"] = known["file"].astype(str) + ":" + known["name"]
    return _gather(streams, starts, window), describe_rows(known.pop("content").to_numpy(), **known)


def _windows_of(
    stream: Stream, keys: np.ndarray, before: int, window: int, step: int, copies: pd.Series | None
) -> dict[str, np.ndarray]:
    """`keys` covers every stream's segments, of which `before` come first. `copies` limits each content."""
    first, stop = (stream.segments[end].to_numpy(np.int64) for end in ("first", "stop"))
    counts = np.maximum(0, (stop - first - window) // step + 1)
    segment = np.repeat(np.arange(len(first)), counts)
    offset = (np.arange(len(segment)) - np.repeat(np.cumsum(counts) - counts, counts)) * step
    content = hashing.mix(
        hashing.of_windows(stream.samples, window)[first[segment] + offset], keys[before + segment]
    )
    if copies is not None:
        allowed = copies.reindex(content, fill_value=0).to_numpy()
        found = np.flatnonzero(allowed)
        found = found[hashing.occurrence(content[found]) < allowed[found]]
        segment, offset, content = segment[found], offset[found], content[found]
    start = first[segment] + offset
    last = start + window - 1
    return {
        "sample": start,
        "content": content,
        "segment": before + segment,
        "offset": offset,
        "start": stream.times[start],
        "end": stream.times[last],
        "line": np.minimum(stream.lines[start], stream.lines[last]),
        "last_line": np.maximum(stream.lines[start], stream.lines[last]),
    }


def _gather(streams: Sequence[Stream], starts: Sequence[np.ndarray], window: int) -> np.ndarray:
    shape = (sum(map(len, starts)), window, streams[0].samples.shape[1])
    limits.check_memory(
        8.0 * shape[0] * shape[1] * shape[2],
        f"{shape[0]:,} windows, raw and encoded,",
        "Use a larger --stride.",
    )
    windows, filled = np.empty(shape, np.float32), 0
    for stream, start in zip(streams, starts):
        if len(start):
            every = np.lib.stride_tricks.sliding_window_view(stream.samples, shape[1:])[:, 0]
            windows[filled : filled + len(start)] = every[start]
            filled += len(start)
    return windows


def windowed(
    streams: Sequence[Stream], channels: Sequence[str], window: int | None, stride: int | None
) -> Dataset:
    window = window or WINDOW
    stride = stride or max(1, window // 2)
    features, rows = cut(streams, window, stride)
    layout = {
        "kind": "recording",
        "columns": dict.fromkeys(channels, "number"),
        "window": window,
        "stride": stride,
    }
    return Dataset("recording", features, rows, layout=layout, streams=tuple(streams))

"""Sheets of sensor samples as streams: in time order, at one rate, and broken at every gap."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tffu.data import limits, times, values, windows
from tffu.data.dataset import Dataset
from tffu.data.sheets import Sheet
from tffu.data.windows import Stream
from tffu.errors import InputError
from tffu.options.reading import Reading

GAP = 2.5  # in steps: jitter and one dropped sample are no gap
SAME_RATE = 0.1


class Trace(NamedTuple):
    """A stream with its measured rate and clock, if it has timestamps."""

    stream: Stream
    rate: float | None
    clock: times.Clock | None
    notes: list[str]


def traces(sheet: Sheet, layout: Mapping[str, Any], reading: Reading, unlabelled: bool) -> list[Trace]:
    """One for each client in the sheet. `unlabelled` keeps the stretches that have no label."""
    samples = np.empty((len(sheet.cells), len(layout["columns"])), np.float32)
    for at, name in enumerate(layout["columns"]):
        samples[:, at] = sheet.numbers(name, reading)
    label, client, lines = sheet.labels(layout), sheet.clients(layout), sheet.lines.astype(np.int32)
    seconds, clock = _seconds(sheet, layout.get("time"), reading)
    takes = [pd.factorize(sheet.cells[name])[0] for name in layout.get("takes", ()) if name in sheet.cells]
    usable = ~np.isnan(samples @ np.zeros(samples.shape[1], np.float32))
    faults = {
        "an empty channel": ~usable,
        "no client": np.zeros(1, bool) if client is None else client.isna().to_numpy(),
        "no time": np.zeros(1, bool) if seconds is None else np.isnan(seconds),
    }
    notes = sheet.notes + [
        f"{sheet.name}: skipped samples with {fault}: {mask.sum():,}, from line {lines[mask.argmax()]}."
        for fault, mask in faults.items()
        if mask.any()
    ]
    if label is not None and not unlabelled:
        usable &= label.notna().to_numpy()
    everyone = {None: np.arange(len(samples))}
    found = []
    for owner, rows in (
        everyone if client is None else client.groupby(client.array, observed=True).indices
    ).items():
        if seconds is None:
            moments, rate = np.zeros(len(rows)), None
            apart = np.diff(rows, prepend=rows[0]) > 1
            breaks = apart & (apart.mean() < 0.5)  # unless interleaved, another client's rows mark a break
        else:
            rows, moments = _in_time(rows[~np.isnan(seconds[rows])], seconds, samples)
            rate, breaks = _rate_and_gaps(moments)
        if len(rows):
            for take in takes:
                breaks[1:] |= np.diff(take[rows]) != 0
            segments = windows.find_segments(
                None if label is None else label.iloc[rows], usable[rows], breaks
            )
            stream = Stream(owner, sheet.name, samples[rows], moments, lines[rows], segments)
            found.append(Trace(stream, rate, clock, notes))
    return found


def _seconds(
    sheet: Sheet, name: str | None, reading: Reading
) -> tuple[np.ndarray | None, times.Clock | None]:
    if name not in sheet.cells.columns:
        return None, None
    try:
        seconds, clock = times.seconds(sheet.cells[name], reading.dates, sheet.decimal(reading))
    except InputError as error:
        raise InputError(f"{sheet.name}: {error}") from None
    unread = np.flatnonzero(np.isnan(seconds))
    if not len(unread):
        return seconds, clock
    unread = unread[sheet.cells.iloc[unread].notna().sum(axis=1).to_numpy() > 1]  # a lone cell is a remark
    written = unread[values.text(sheet.cells[name].iloc[unread]).notna().to_numpy()]
    if len(written):
        cell = str(sheet.cells[name].iloc[written[0]])[:40]
        raise InputError(f"{sheet.place(written[0], str(name))}: cannot read {cell!r} as a time.")
    return seconds, clock


def _in_time(rows: np.ndarray, seconds: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows in time order without repeats, and their times. A clock that restarts begins a new take."""
    steps = np.diff(seconds[rows])
    if np.all(steps > 0):
        return rows, seconds[rows]
    if np.sum(steps < 0) > np.sum(steps > 0):
        rows, steps = rows[::-1], -steps[::-1]
    if np.any(steps < 0) and (np.mean(steps < 0) > 0.05 or steps.min() > -10 * np.median(steps[steps > 0])):
        rows = rows[np.argsort(seconds[rows], kind="stable")]
    tied = np.diff(seconds[rows]) == 0
    repeated = tied & (samples[rows[1:]] == samples[rows[:-1]]).all(axis=1)
    if tied.mean() < 0.6:  # under a coarse clock, equal samples are a sensor at rest
        rows = rows[np.append(True, ~repeated)]
    return rows, _spread_ties(seconds[rows])


def _spread_ties(seconds: np.ndarray) -> np.ndarray:
    """A clock coarser than the sensor stamps several samples alike: space them over the tick."""
    first = np.flatnonzero(np.diff(seconds, prepend=np.nan) != 0)
    if len(first) < 2 or len(first) > 0.9 * len(seconds):
        return seconds
    sizes = np.diff(first, append=len(seconds))
    tick = np.median(np.abs(np.diff(seconds[first])))
    within = np.arange(len(seconds)) - np.repeat(first, sizes)
    full = np.maximum(sizes, np.median(sizes))
    late = np.where(
        np.abs(np.diff(seconds[first], prepend=-np.inf)) > 1.5 * tick, full - sizes, 0
    )  # began mid-tick
    return seconds + (within + np.repeat(late, sizes)) * tick / np.repeat(full, sizes)


def _rate_and_gaps(seconds: np.ndarray) -> tuple[float | None, np.ndarray]:
    steps = np.diff(seconds)
    if not np.any(steps > 0):
        return None, np.zeros(len(seconds), bool)
    gaps = (steps > GAP * np.median(steps[steps > 0])) | (steps < 0)
    return float(1 / steps[~gaps].mean()), np.append(False, gaps)


def resampled(stream: Stream, own_rate: float, rate: float) -> Stream:
    """Each segment interpolated linearly at `rate`, after a moving average when that is slower.

    The new samples fall on whole multiples of the step, so they stay the same when others are erased.
    """
    from scipy.ndimage import convolve1d

    needed = stream.samples.nbytes * 8 * rate / own_rate
    limits.check_memory(needed, f"{stream.file} at {rate:g} Hz", "Lower --rate.")
    width = min(round(own_rate / rate), len(stream.samples)) | 1
    samples, moments, lines = [stream.samples[:0]], [stream.times[:0]], [stream.lines[:0]]
    for first, stop in zip(stream.segments["first"], stream.segments["stop"]):
        old = stream.times[first:stop]
        new = np.arange(np.ceil(old[0] * rate - 1e-3), np.floor(old[-1] * rate + 1e-3) + 1) / rate
        smooth = convolve1d(stream.samples[first:stop], np.full(width, 1 / width), axis=0, mode="nearest")
        samples.append(np.stack([np.interp(new, old, channel) for channel in smooth.T], 1, dtype=np.float32))
        moments.append(new)
        lines.append(stream.lines[first + np.interp(new, old, np.arange(len(old))).round().astype(int)])
    edges = np.cumsum([len(part) for part in moments])
    return dataclasses.replace(
        stream,
        samples=np.concatenate(samples),
        times=np.concatenate(moments),
        lines=np.concatenate(lines),
        segments=stream.segments.assign(first=edges[:-1], stop=edges[1:]),
    )


def one_after_another(streams: Sequence[Stream], step: float) -> list[Stream]:
    """Without timestamps, a client's time runs on from one file to the next."""
    elapsed: dict[str | None, float] = {}
    timed = []
    for stream in streams:
        start = elapsed.get(stream.client, 0.0)
        timed.append(dataclasses.replace(stream, times=start + np.arange(len(stream.samples)) * step))
        elapsed[stream.client] = start + len(stream.samples) * step
    return timed


def recording(found: Sequence[Trace], layout: Mapping[str, Any], reading: Reading) -> Dataset:
    if not found:
        raise InputError("The recording has no samples with a time and a client.")
    notes = [note for trace in found for note in trace.notes]
    timed = [trace for trace in found if trace.rate and len(trace.stream.samples) >= 20]
    rate = reading.rate or layout.get("rate")
    if rate is None and timed:
        slowest, fastest = (pick(timed, key=lambda trace: trace.rate or 0) for pick in (min, max))
        rate = float(f"{np.median([trace.rate or 0 for trace in timed]):.3g}")
        if not (_alike(slowest.rate, rate) and _alike(fastest.rate, rate)):
            raise InputError(
                f"The recordings have different rates: {_who(slowest)} has {slowest.rate:.3g} Hz and "
                f"{_who(fastest)} {fastest.rate:.3g} Hz. Resample them all with --rate {slowest.rate:.3g}."
            )
    streams, changed = [], []
    for trace in found:
        if rate and trace.rate and not _alike(trace.rate, rate):
            changed.append(f"{_who(trace)} from {trace.rate:.3g} Hz")
            streams.append(resampled(trace.stream, trace.rate, rate))
        else:
            streams.append(trace.stream)
    if changed:
        more = f" and {len(changed) - 3:,} more" if changed[3:] else ""
        notes.append(f"Resampled to {rate:g} Hz: {', '.join(changed[:3])}{more}.")
    if found[0].clock is None:
        streams = one_after_another(streams, 1 / (rate or 1.0))
    dataset = windows.windowed(
        streams,
        list(layout["columns"]),
        layout.get("window") or reading.window,
        reading.stride or layout.get("stride"),
    )
    layout = {**layout, **dataset.layout, "rate": rate}
    return dataclasses.replace(
        dataset, layout=layout, rate=rate, clock=found[0].clock or times.Clock()
    ).noting(*notes)


def _alike(rate: float | None, other: float) -> bool:
    return rate is not None and abs(rate / other - 1) <= SAME_RATE


def _who(trace: Trace) -> str:
    stream = trace.stream
    return (
        stream.file
        if stream.client is None or stream.file.split(".")[0] == stream.client
        else f"client {stream.client} in {stream.file}"
    )

"""Which rows each client trains on at each step. Every choice follows from (seed, round, client)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tffu.data import hashing


class Plan(NamedTuple):
    """Batches of row indices, client after client. -1 pads a client's last batch."""

    batches: np.ndarray  # [steps, batch size]
    first: np.ndarray  # each client's first step
    steps: np.ndarray  # and its number of steps
    seeds: np.ndarray  # an int64 for each client's dropout


def _mix(value: np.ndarray, salt: np.ndarray | int) -> np.ndarray:
    """Draw number `salt` of the stream `value`: a stream for each client without a generator for each."""
    return hashing.mix(value + np.atleast_1d(salt).astype(np.uint64) * np.uint64(hashing.ODD))


def shuffler(
    rows: Sequence[np.ndarray], clients: ArrayLike, batch_size: int, epochs: int, seed: int
) -> Callable[[int], Plan]:
    """For a round's number, `epochs` shuffled passes over each of `rows`, which belong to `clients`."""
    sizes = np.repeat([len(own) for own in rows], epochs)
    pass_of = np.repeat(np.arange(len(sizes)), sizes)
    position = np.arange(len(pass_of)) - (np.cumsum(sizes) - sizes)[pass_of]
    every = np.concatenate([own for own in rows for _ in range(epochs)]).astype(np.int32)
    steps = -(-sizes // batch_size)
    first = np.cumsum(steps) - steps
    places, by_pass = first[pass_of] * batch_size + position, pass_of.astype(np.uint64) << np.uint64(40)
    shares = first[::epochs].astype(np.int32), (steps[::epochs] * epochs).astype(np.int32)
    rounds = _mix(np.zeros(1, np.uint64), seed)

    def plan(round_: int) -> Plan:
        streams = _mix(_mix(rounds, round_), np.asarray(clients))
        passes = _mix(np.repeat(streams, epochs), np.tile(np.arange(epochs), len(rows)))
        keys = by_pass | (_mix(np.repeat(passes, sizes), position) >> np.uint64(24))
        batches = np.full(padded(int(steps.sum())) * batch_size, -1, np.int32)
        # NumPy sorts 16-bit digits by radix, which is faster than comparing whole keys.
        batches[places] = every[np.lexsort(keys.astype("<u8").view("<u2").reshape(-1, 4).T)]
        return Plan(batches.reshape(-1, batch_size), *shares, streams.view(np.int64))

    return plan


def shuffled(
    rows: Sequence[np.ndarray], clients: ArrayLike, batch_size: int, epochs: int, seed: int, round_: int
) -> Plan:
    return shuffler(rows, clients, batch_size, epochs, seed)(round_)


def padded(count: int) -> int:
    """The next power of four from 64. XLA compiles once for each shape, so sizes are kept few."""
    size = 64
    while size < count:
        size *= 4
    return size


def sample_clients(
    eligible: np.ndarray, count: int | None, dropout: float, seed: int, round_: int
) -> np.ndarray:
    """The clients that report this round, which may be none."""
    if count is None and not dropout:
        return eligible
    generator = np.random.default_rng([seed, round_])
    chosen = np.sort(generator.choice(eligible, min(count or len(eligible), len(eligible)), replace=False))
    return chosen[generator.random(len(chosen)) >= dropout]

"""Running TensorFlow calls side by side. They release the interpreter's lock, so threads suffice."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import tensorflow as tf
from threadpoolctl import ThreadpoolController

from tffu.runtime import cores

Item = TypeVar("Item")
Result = TypeVar("Result")
_NAME = "tffu-client"


@functools.cache
def _pool(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, thread_name_prefix=_NAME)


def side_by_side(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`function` of each item, in order, on the caller's TensorFlow device."""
    if len(items) < 2 or not _has_help() or not tf.executing_eagerly():  # one thread builds a graph
        return [function(item) for item in items]
    device = current_device()

    def placed(item: Item) -> Result:
        with tf.device(device):
            return function(item)

    return list(_pool(cores()).map(placed, items))


def ahead(function: Callable[[], Result]) -> Callable[[], Result]:
    """`function`, started now if a core could be spare."""
    return _pool(cores()).submit(function).result if _has_help() else function


def _has_help() -> bool:
    return cores() > 1 and not threading.current_thread().name.startswith(_NAME)


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """For small NumPy algebra between TensorFlow calls, on whose cores idle BLAS threads would spin."""
    with _blas().limit(limits=1, user_api="blas"):
        yield


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


def current_device() -> str:
    """Where TensorFlow puts this thread's float operations."""
    return tf.identity(0.0).device

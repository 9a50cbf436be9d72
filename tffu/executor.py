"""Independent jobs in this process, in local processes or on a Dask cluster.

A job is `function(shared, item)`. `function` and `shared` reach each worker once, and may be closures.
"""

import concurrent.futures
import contextlib
import functools
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
import uuid
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import cloudpickle

from tffu.errors import InputError
from tffu.options.executing import Executing
from tffu.runtime import configure, cores

Job = Callable[[Any, Any], Any]
HERE = Executing()
SECONDS_TO_CONNECT = 10
_THREAD_LIMITS = ("TFFU_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS")


class Outcome(NamedTuple):
    at: int  # the item's position
    value: Any = None
    error: Exception | None = None
    trace: str = ""


Outcomes = Generator[Outcome, None, None]


class WorkerError(RuntimeError):
    """A worker died, or failed in a way that could not be sent back as it was."""


def results(
    function: Job,
    shared: Any,
    items: Sequence[Any],
    executing: Executing = HERE,
    on_done: Callable[[], Any] = lambda: None,
) -> list[Any]:
    """`function(shared, item)` for each item, in order. The first failure stops the rest and is raised."""
    values = [None] * len(items)
    with contextlib.closing(outcomes(function, shared, items, executing)) as finished:
        for at, value, error, trace in finished:
            if error is not None:
                remote = error.__traceback__ is None and trace
                raise error from WorkerError(trace) if remote else error.__cause__
            values[at] = value
            on_done()
    return values


def outcomes(function: Job, shared: Any, items: Sequence[Any], executing: Executing = HERE) -> Outcomes:
    """Each job's value or error, as it finishes. Closing the generator stops the jobs.

    Without `workers` or `scheduler` they run in this process.
    """
    workers = min(executing.workers or 1, len(items))
    if items and executing.scheduler is not None:
        yield from _on_dask(function, shared, items, executing.scheduler)
    elif workers > 1:
        yield from _in_processes(function, shared, items, workers)
    else:
        for at, item in enumerate(items):
            yield _attempt(at, functools.partial(function, shared, item))


def _attempt(at: int, call: Callable[[], Any]) -> Outcome:
    try:
        return Outcome(at, call())
    except Exception as error:
        return Outcome(at, error=error, trace=traceback.format_exc())


def _packed(value: Any) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"This cannot be sent between processes ({error}). Use --workers 1.") from error


# On a worker.

_unpacked_once = functools.lru_cache(1)(pickle.loads)


def _answer(common: bytes, at: int, item: bytes) -> bytes:
    def call() -> bytes:
        function, shared = _unpacked_once(common)
        return _packed(Outcome(at, function(shared, pickle.loads(item))))

    outcome = _attempt(at, call)
    if outcome.error is None:
        return outcome.value
    try:
        return _packed(pickle.loads(_packed(outcome)))
    except Exception:  # not every exception survives pickling
        return _packed(outcome._replace(error=WorkerError(repr(outcome.error))))


# Local processes talk over pipes. The pools of multiprocessing and loky outlive a killed parent, and
# fail every job when one worker dies.


def serve() -> None:
    """A local worker's life. It ends, even within a job, when the parent's end of the pipe closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    configure()
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    inbox: queue.SimpleQueue = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                inbox.put(pickle.load(requests))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    common = inbox.get()
    try:
        while True:
            _send(replies, _answer(common, *inbox.get()))
    finally:
        os._exit(1)


def _send(pipe: IO[bytes], message: Any) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


class _Processes:
    """One process for each thread that calls `answer`, replaced when it dies."""

    def __init__(self, common: bytes, threads: int) -> None:
        self._common, self._threads = common, threads
        self._by_thread: dict[int, Any] = {}
        self._lock, self._closed = threading.Lock(), False

    def _own(self) -> Any:
        thread = threading.get_ident()
        with self._lock:
            if self._closed:
                raise concurrent.futures.CancelledError
            if thread in self._by_thread:
                return self._by_thread[thread]
            program = "import sys; sys.path[:] = sys.argv[1:]; from tffu.executor import serve; serve()"
            share = dict.fromkeys(_THREAD_LIMITS, str(self._threads))
            self._by_thread[thread] = process = subprocess.Popen(
                [sys.executable, "-u", "-c", program, *sys.path, ""],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | share,
            )
        _send(self._by_thread[thread].stdin, self._common)
        return process

    def answer(self, at: int, item: Any) -> Outcome:
        try:
            process = self._own()
            _send(process.stdin, (at, _packed(item)))
            reply = pickle.load(process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            with self._lock:
                status = _ended(self._by_thread.pop(threading.get_ident()))
            cause = "was killed, perhaps for lack of memory" if status < 0 else f"exited with status {status}"
            return Outcome(at, error=WorkerError(f"The worker process {cause}."))
        return pickle.loads(reply)

    def kill(self) -> None:
        with self._lock:
            self._closed = True
            for process in self._by_thread.values():
                process.kill()

    def close(self) -> None:
        for process in self._by_thread.values():
            _ended(process)


def _ended(process: subprocess.Popen) -> int:
    with contextlib.suppress(BrokenPipeError), process:
        process.kill()
    return process.wait()


def _in_processes(function: Job, shared: Any, items: Sequence[Any], workers: int) -> Outcomes:
    processes = _Processes(_packed((function, shared)), max(1, cores() // workers))
    threads = concurrent.futures.ThreadPoolExecutor(workers)
    try:
        started = (threads.submit(processes.answer, at, item) for at, item in enumerate(items))
        for future in concurrent.futures.as_completed(started):
            yield future.result()
    finally:
        processes.kill()
        threads.shutdown(cancel_futures=True)
        processes.close()


# Dask.

_one_at_a_time = threading.Lock()  # Keras cannot build or trace on two threads


def _answer_on_dask(common: bytes, at: int, item: bytes) -> bytes:
    from distributed import get_worker

    os.environ.setdefault("TFFU_THREADS", str(get_worker().state.nthreads))
    configure()
    with _one_at_a_time:
        return _answer(common, at, item)


def _drop_shared() -> None:
    """A cluster outlives the jobs, and should not go on holding their data."""
    _unpacked_once.cache_clear()


def is_own_code(module: Any) -> bool:
    """Whether a module is the user's own source, rather than tffu's or an installed package's."""
    file = getattr(module, "__dict__", {}).get("__file__")
    if not isinstance(file, str) or not file.endswith(".py") or "-packages" in file:
        return False
    return not any(map(Path(file).is_relative_to, (Path(os.__file__).parent, Path(__file__).parent)))


@contextlib.contextmanager
def _own_code_by_value() -> Iterator[None]:
    """Workers share no disk with the caller, so modules that are not installed travel with the job."""
    known = cloudpickle.list_registry_pickle_by_value()
    modules = {name: module for name, module in [*sys.modules.items()] if is_own_code(module)}
    own = [module for name, module in modules.items() if name == module.__name__ and name not in known]
    with contextlib.ExitStack() as stack:
        for module in own:
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _client(scheduler: Any) -> contextlib.AbstractContextManager:
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'tffu[dask]'.") from None
    if isinstance(scheduler, distributed.Client):
        return contextlib.nullcontext(scheduler)
    if not scheduler:  # Dask would start a cluster of its own, with open ports
        raise InputError("--scheduler needs an address, such as tcp://127.0.0.1:8786.")
    try:
        return distributed.Client(scheduler, timeout=SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"Cannot reach the Dask scheduler {scheduler}: {error}") from error


def _on_dask(function: Job, shared: Any, items: Iterable[Any], scheduler: Any) -> Outcomes:
    with _client(scheduler) as client:
        from distributed import as_completed

        with _own_code_by_value():
            common, parcels = _packed((function, shared)), [_packed(item) for item in items]
        name = f"tffu-{uuid.uuid4().hex}"
        with warnings.catch_warnings():
            # A task, unlike scattered data, is kept by the scheduler and so outlives any worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            held = client.submit(bytes, common, key=f"{name}-shared")
            futures = {
                client.submit(_answer_on_dask, held, at, parcel, key=(name, at)): at
                for at, parcel in enumerate(parcels)
            }
        try:
            for future in as_completed(futures, loop=client.loop):
                reply = _attempt(futures.pop(future), future.result)
                yield reply if reply.error else pickle.loads(reply.value)
        finally:
            if client.status == "running":
                client.cancel([*futures, held])
                client.run(_drop_shared, on_error="ignore")

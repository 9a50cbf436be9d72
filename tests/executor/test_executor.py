import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from tffu import executor
from tffu.errors import InputError
from tffu.options.executing import Executing

TWO = Executing(workers=2)


@pytest.mark.parametrize("workers", [None, 1, 2])
def test_results_come_in_order(workers):
    done = []
    found = executor.results(lambda a, b: a * b, 3, range(7), Executing(workers), lambda: done.append(1))
    assert found == [0, 3, 6, 9, 12, 15, 18]
    assert len(done) == 7


def test_workers_get_shared_once_and_their_share_of_cores(monkeypatch):
    monkeypatch.setenv("TFFU_THREADS", "6")

    def job(seen, item):
        print("this must not disturb the pipe")
        seen.append(item)
        return os.getpid(), len(seen), (os.environ["TFFU_THREADS"], os.environ["TF_NUM_INTEROP_THREADS"])

    found = executor.results(job, [], range(10), TWO)
    assert {threads for _, _, threads in found} == {("3", "3")}
    for pid in {pid for pid, _, _ in found}:
        counts = [count for own, count, _ in found if own == pid]
        assert counts == list(range(1, len(counts) + 1))
        assert not psutil.pid_exists(pid)


def test_a_failure_or_a_death_costs_only_its_own_job():
    def job(_, item):
        if item == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        return threading.Lock() if item == "lock" else 1 / item

    found = sorted(executor.outcomes(job, None, ["die", 0, "die", "lock", 2, 4], TWO))
    kinds = [executor.WorkerError, ZeroDivisionError, executor.WorkerError, InputError]
    assert [type(each.error) for each in found[:4]] == kinds
    assert [each.value for each in found[4:]] == [0.5, 0.25]
    assert "in job" in found[1].trace


def test_the_first_failure_is_raised_and_stops_the_rest():
    def job(_, item):
        if item:
            time.sleep(600)
        raise InputError("bad row")

    before = {*psutil.Process().children()}
    with pytest.raises(InputError, match="bad row"):
        executor.results(job, None, [1, 0, 1], TWO)
    assert {*psutil.Process().children()} <= before


UNGUARDED = """
import os, time
from tffu import executor
from tffu.options.executing import Executing

def job(_, item):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(600)

executor.results(job, None, range(4), Executing(2))
"""


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_busy_workers_open_no_socket_and_end_with_their_parent(tmp_path, how):
    (tmp_path / "script.py").write_text(UNGUARDED)
    with subprocess.Popen(
        [sys.executable, tmp_path / "script.py"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        try:
            workers = [psutil.Process(int(parent.stderr.readline())) for _ in range(2)]
            assert not any(each.net_connections() for each in (*workers, psutil.Process(parent.pid)))
        finally:
            parent.send_signal(how)
        parent.communicate(timeout=60)  # the workers hold this pipe for as long as they live


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 2, "scheduler": "tcp://127.0.0.1:1"}])
def test_bad_options(options):
    with pytest.raises(InputError, match="--workers"):
        Executing(**options)


def test_an_empty_address_starts_no_cluster():
    with pytest.raises(InputError, match="needs an address"):
        executor.results(max, 0, [1], Executing(scheduler=""))

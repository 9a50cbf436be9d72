"""Run a command where it can reach only its own loopback, and leave none of its processes behind.

Stock TFF's worker and Ray listen on every interface without authentication and can outlive their parent.
This file imports nothing from its folder, so that tests can load it on its own.
"""

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

# The process namespace also ends children that left the process group.
_UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
_LOOPBACK_UP = ["sh", "-c", 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"', "sh"]


def can_confine() -> bool:
    """Whether this machine has `unshare` and `ip`, and lets this user make namespaces."""
    try:
        return subprocess.run([*_UNSHARE, *_LOOPBACK_UP, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def run_confined(
    command: Sequence[str | Path],
    log: Path,
    timeout: float,
    env: Mapping[str, str] | None = None,
    on_start: Callable[[int], None] | None = None,
) -> None:
    """Run `command` to its end with its output in `log`, or raise RuntimeError with the end of that log.

    `env` adds to the environment. `on_start` gets the id of the process at the root of the command's tree.
    Where namespaces are refused, the command does not run at all.
    """
    with log.open("wb") as output:
        process = subprocess.Popen(
            [*_UNSHARE, *_LOOPBACK_UP, "timeout", "--signal=KILL", str(timeout), *map(str, command)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            env={**os.environ, **(env or {})},
            start_new_session=True,
        )
    try:
        if on_start:
            on_start(process.pid)
        status = process.wait()  # `timeout` runs inside, so the limit holds even if this process is killed
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    if status:
        cause = f"was killed (limit: {timeout:g} s)" if status == 128 + signal.SIGKILL else f"exited {status}"
        raise RuntimeError(
            f"The command {cause}. Its output ends:\n{log.read_text(errors='replace')[-2000:]}"
        )

"""A run's latest audit. It comes after the run, so the manifest does not list it."""

import json
from pathlib import Path
from typing import Any

from tffu.errors import InputError
from tffu.outputs import staged
from tffu.runs import folder
from tffu.runs.run import Run

FILE = "audit.json"


def _file(run: Run, path: Path) -> Path:
    return path / (folder.OWNER_ONLY if run.privacy else "") / FILE


def keep_audit(run: Run, summary: dict[str, Any]) -> None:
    run.audit = summary
    if run.path is not None and run.path.is_dir():
        with staged(_file(run, run.path), replace=True) as draft:
            draft.write_bytes(folder.to_bytes(FILE, {"run": run.id, "audit": summary}))


def audit_of(run: Run) -> dict[str, Any] | None:
    """The summary of the run's latest audit, or None if it has had none."""
    if run.audit is not None or run.path is None or not (file := _file(run, run.path)).is_file():
        return run.audit
    try:
        stored = json.loads(file.read_bytes())
        return stored["audit"] if stored["run"] == run.id else None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged. Audit the run again.") from error

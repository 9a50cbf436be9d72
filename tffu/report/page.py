"""The `report` verb: one self-contained HTML page."""

import base64
import contextlib
import datetime
import io
import math
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style

import tffu
from tffu.errors import InputError
from tffu.outputs import check_free, staged
from tffu.report import contents, plots
from tffu.runs.run import Run
from tffu.runs.saving import RunLike, open_run

Runs = RunLike | Iterable[RunLike] | Mapping[str, RunLike]
# Text stays text in the picture, so that the browser's fonts draw any script.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "tffu", "font.sans-serif": ["Arial", "DejaVu Sans"]}


def write(runs: Runs, out: str | os.PathLike) -> Path:
    """Write the report on a run, a list of runs or a dict of them by name, to a new file."""
    path = Path(out)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report's name must end in .html, which {path} does not.")
    check_free(path)
    named = _named(runs)
    with staged(path) as draft:
        if any(run.privacy and run.roster is not None for run in named.values()):
            draft.touch(0o600)  # like owner-only/, whose figures it shows
        draft.write_text(html(named), "utf-8", "replace")
    return path


def html(runs: Runs) -> str:
    """The report as text."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tffu.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"percent": _spelling(".1%"), "count": _spelling(","), "figure": _spelling(".4g")}
    named = _named(runs)
    return environment.get_template("page.html").render(
        views=[contents.describe(run, name) for name, run in named.items()],
        with_curves={name: run for name, run in named.items() if not run.history.empty},
        picture=_picture,
        exp=lambda power: math.exp(min(power, 700)),
        listed=contents.LISTED,
        version=tffu.__version__,
        today=datetime.date.today(),
    )


def _named(runs: Runs) -> dict[str, Run]:
    if isinstance(runs, Mapping):
        named = {str(name): open_run(run) for name, run in runs.items()}
    else:
        opened = [open_run(run) for run in ([runs] if isinstance(runs, RunLike) else runs)]
        names = [run.path.resolve().name if run.path else f"run {at}" for at, run in enumerate(opened, 1)]
        named = {
            name if names.count(name) == 1 else f"{name} ({at})": run
            for at, (name, run) in enumerate(zip(names, opened), 1)
        }
    if not named:
        raise InputError("Name a run to report on.")
    return named


def _spelling(style: str) -> Any:
    return lambda value: "–" if value is None or isinstance(value, jinja2.Undefined) else format(value, style)


def _picture(plot: str, *arguments: Any) -> str | None:
    """A plot as a data URL, or None if there is nothing to draw."""
    with (
        contextlib.suppress(InputError),
        matplotlib.style.context(["default", _STYLE]),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        drawn = io.BytesIO()
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        getattr(plots, plot)(*arguments).savefig(drawn, format="svg", metadata=metadata)
        return f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}"
    return None

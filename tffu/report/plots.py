"""Plots of runs, audits and sweeps. Each returns a matplotlib figure, and draws into `ax` if given one."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tffu.errors import InputError, unknown
from tffu.report.drawing import BY_MODEL, COLOURS, INK, RULE, canvas, finished, name_ticks

MOST_NAMED = 30  # clients or columns; more are drawn as a distribution
_PARTS = {"train": "training", "validation": "validation", "test": "test"}
_COMPARED = {
    "forget_accuracy": "Forgotten\nrows",
    "retain_accuracy": "Remaining\nrows",
    "test_accuracy": "Test\nrows",
    "backdoor_success": "Backdoor\nsuccess",
    "mia_accuracy": "Membership\nattack",
}


def _opened(run: Any) -> Any:
    from tffu.runs.saving import open_run

    return open_run(run)


def _findings(audit: Any) -> Mapping[str, Any]:
    """Of an audit, its summary, or an audited run."""
    from tffu.runs.audits import audit_of

    found = audit if isinstance(audit, Mapping) else getattr(audit, "findings", None)
    if not (found := found or audit_of(_opened(audit))):
        raise InputError("This run has not been audited.")
    return found


def _words(name: str) -> str:
    return name.replace("_", " ").strip()


def _as_percent(axis: Any, metric: str) -> None:
    if metric.endswith(("accuracy", "success")):
        axis.set_major_formatter(PercentFormatter(1))


def learning_curves(runs: Any, metric: str = "accuracy", ax: Axes | None = None) -> Figure:
    """Accuracy, loss, auc or macro_f1 by round: of one run, or on test data of a dict of runs by name."""
    if isinstance(runs, Mapping):
        column = metric if metric.startswith(tuple(_PARTS)) else f"test_{metric}"
        wanted = [(name, _opened(run).history, column) for name, run in runs.items()]
    else:
        history = _opened(runs).history
        wanted = [(name, history, f"{part}_{metric}") for part, name in _PARTS.items()]
    ax, entries = canvas(ax), []
    colours = COLOURS if isinstance(runs, Mapping) else (BY_MODEL["original"], COLOURS[2], COLOURS[0])
    for (name, history, column), colour in zip(wanted, itertools.cycle(colours)):
        if column in history and len(known := history.dropna(subset=column)):
            marker = "o" if len(known) <= 25 else ""
            (line,) = ax.plot(known["round"], known[column], color=colour, marker=marker, markersize=3)
            entries.append((line, name))
    if not entries:
        raise InputError(f"No {metric} was recorded by round.")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    _as_percent(ax.yaxis, metric)
    return finished(ax, "round", _words(metric), entries)


def comparison(audit: Any, ax: Axes | None = None) -> Figure:
    """Original against unlearned against retrained. Whiskers are retraining's standard deviation."""
    found = _findings(audit)
    names = [name for name in _COMPARED if found["unlearned"].get(name) is not None]
    ax, entries = canvas(ax, "x"), []
    for at, (model, colour) in enumerate(BY_MODEL.items()):
        values = np.array([found[model].get(name) for name in names], float)
        if np.isnan(values).all():
            continue
        spread = [found["retrained_deviation"][name] for name in names] if model == "retrained" else None
        places = np.arange(len(names)) + 0.27 * (at - 1)
        bars = ax.barh(places, values, 0.24, color=colour, xerr=spread, error_kw={"ecolor": INK, "lw": 1})
        ax.bar_label(bars, [f"{value:.1%}" for value in values], padding=3, fontsize=8.5, color=INK)
        entries.append((bars, model))
    ax.set_yticks(range(len(names)), [_COMPARED[name] for name in names])
    ax.set(xlim=(0, 1.16), ylim=(max(1, len(names)) - 0.5, -0.5), xticks=np.linspace(0, 1, 5))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return finished(ax, "accuracy", entries=entries)


def clients(source: Any, ax: Axes | None = None) -> Figure:
    """Each client's accuracy on its own test rows: of an audit, a run, or the `by_client()` of either."""
    if not isinstance(source, pd.DataFrame):
        source = (source if hasattr(source, "by_client") else _opened(source)).by_client()
    colours = {**BY_MODEL, "accuracy": COLOURS[0]}
    models = [name for name in colours if name in source and source[name].notna().any()]
    if not models:
        raise InputError("No client has test rows.")
    ax, entries, named = canvas(ax), [], len(source) <= MOST_NAMED
    places = np.arange(len(source))
    if named:
        ax.vlines(places, source[models].min(axis=1), source[models].max(axis=1), color=RULE, lw=3)
    for at, (model, marker) in enumerate(zip(models, "osD")):
        values = source[model].to_numpy(float)
        if named:
            shift = 0.16 * (at - (len(models) - 1) / 2)
            (line,) = ax.plot(places + shift, values, marker, color=colours[model], markersize=5)
        else:
            shares = np.linspace(0, 1, min(len(values), 400))
            (line,) = ax.plot(shares, np.nanquantile(values, shares, method="nearest"), color=colours[model])
        entries.append((line, model))
    if named:
        crowded = len(source) * (source["client"].astype(str).str.len().max() + 1) > 45
        name_ticks(ax.xaxis, source["client"], 14, rotation=90 if crowded else 0)
        ax.set_xlim(-0.5, len(source) - 0.5)
    else:
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    low, high = source[models].min(axis=None), source[models].max(axis=None)
    edge = 0.04 * (high - low) + 0.002
    ax.set_ylim(max(low - 0.02, 0) - edge, min(high + 0.02, 1) + edge)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    across = "client" if named else f"share of the {len(source):,} clients, lowest first"
    return finished(ax, across, "test accuracy", entries if len(models) > 1 else ())


def importances(run: Any, ax: Axes | None = None, top: int = 15) -> Figure:
    """The columns that matter most in the last explained round: the clients' mean, and a dot for each.

    Takes a run, or rows of `tffu.privacy.importances(run)`.
    """
    from tffu.privacy import importances as of_run

    table = run if isinstance(run, pd.DataFrame) else of_run(_opened(run))
    table = table[table["round"] == table["round"].max()]
    means = table.groupby("column")["importance"].mean().nlargest(top)
    ax = canvas(ax, "x", 1 + 0.22 * len(means))
    ax.barh(range(len(means)), means, 0.7, color=COLOURS[0])
    shown = table[table["column"].isin(means.index)]
    ax.plot(shown["importance"], means.index.get_indexer(shown["column"]), ".", color=INK, markersize=3)
    name_ticks(ax.yaxis, means.index, 24)
    ax.set_ylim(len(means) - 0.5, -0.5)
    return finished(ax, "importance")


def means(
    results: pd.DataFrame, x: str, y: str, hue: str | Sequence[str] | None = None, ax: Axes | None = None
) -> Figure:
    """A sweep's `y` against `x`: the mean over seeds with its 95% interval, in a colour for each `hue`.

    `hue` defaults to the other settings that vary. Takes a sweep's results or its `curves`.
    """
    from tffu.sweeps import intervals

    if x not in results:
        raise unknown("column", x, results.columns)
    if hue is None:
        others = intervals(results, y).columns if "settings" in results.attrs else ()
        hue = [name for name in others if name in results.attrs["settings"] and name != x]
        hue = [name for name in hue if results.groupby(x)[name].nunique(dropna=False).max() > 1]
    hues = [hue] if isinstance(hue, str) else list(hue)
    table = intervals(results, y, [*hues, x]).dropna(subset=x)
    groups = list(table.groupby(hues, sort=False, dropna=False)) if hues else [((), table)]
    numeric = pd.api.types.is_numeric_dtype(table[x]) and table[x].dtype != bool
    places = pd.Index(table[x].unique())
    ax, entries = canvas(ax), []
    for at, (key, own) in enumerate(groups):
        style: dict[str, Any] = {
            "color": COLOURS[at % len(COLOURS)],
            "marker": "osD^"[at // len(COLOURS) % 4],
        }
        if numeric:
            own = own.sort_values(x)
            (line,) = ax.plot(own[x], own["mean"], **style, markersize=4 if len(own) <= 25 else 0)
            ax.fill_between(own[x], own["low"], own["high"], color=style["color"], alpha=0.15, lw=0)
        else:
            across = places.get_indexer(own[x]) + 0.6 * ((at + 0.5) / len(groups) - 0.5)
            line = ax.errorbar(across, own["mean"], own["high"] - own["mean"], linestyle="", **style)[0]
        parts = [(name, value) for name, value in zip(hues, key) if pd.notna(value)]
        words = [value if isinstance(value, str) else f"{_words(name)} {value:g}" for name, value in parts]
        entries.append((line, ", ".join(words) or "default"))
    if not numeric:
        slanted = {"rotation": 30, "ha": "right"} if sum(len(str(name)) + 2 for name in places) > 45 else {}
        name_ticks(ax.xaxis, places, 24, **slanted)
        ax.set_xlim(-0.5, max(1, len(places)) - 0.5)
    elif x != "round" and 0 < 50 * table[x].min() <= table[x].max():
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:g}")
    elif pd.api.types.is_integer_dtype(table[x]):
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    _as_percent(ax.yaxis, y)
    if y.endswith(("accuracy", "success", "auc")):  # a t interval of a few seeds can pass the possible
        low, high = ax.get_ylim()
        ax.set_ylim(max(low, -0.02), min(high, 1 + 0.03 * (1 - max(low, 0)) + 0.002), auto=None)
    return finished(ax, _words(x), _words(y), entries if hues else ())

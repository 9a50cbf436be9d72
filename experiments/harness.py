"""What every experiment shares: its flags, its cached sweeps, and its tables beside the published ones."""

import argparse
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

import tffu
from tffu.report.drawing import Plot
from tffu.sweeps import intervals, sweep

HERE = Path(__file__).parent
Options = argparse.Namespace
Experiment = Callable[[Options], pd.DataFrame]
Tables = Callable[[pd.DataFrame], list[str]]


def main(script: str, experiment: Experiment, tables: Tables, about: str | None) -> None:
    """Run an experiment, write its CSV and print its tables."""
    parser = argparse.ArgumentParser(description=about, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="a tiny dry run that downloads nothing")
    parser.add_argument("--seeds", type=int, help="how many (default: 3, or 2 with --quick)")
    parser.add_argument("--out", type=Path, help="default: experiments/results, or CACHE/quick with --quick")
    parser.add_argument("--cache", type=Path, default=HERE.parent / "runs/experiments", help="finished cells")
    parser.add_argument("--workers", type=int, help="local processes")
    parser.add_argument("--scheduler", help="the address of a Dask scheduler")
    options = parser.parse_args()
    if options.seeds is None:
        options.seeds = 2 if options.quick else 3
    if options.seeds < 1:
        parser.error("--seeds must be 1 or more")
    options.out = options.out or (options.cache / "quick" if options.quick else HERE / "results")
    options.name = Path(script).stem
    tffu.configure()
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        found = experiment(options)
    except (tffu.InputError, OSError) as error:
        parser.exit(2, f"{error}\n")
    path = options.out / f"{options.name}.csv"
    found.to_csv(path, index=False, float_format="%.6g")
    print(*tables(pd.read_csv(path)), f"Wrote {path}", sep="\n\n")


def run(options: Options, cell: Callable[..., Any], *grids: dict[str, Any]) -> pd.DataFrame:
    """Every combination in each grid, for every seed. Experiments share their common cells."""
    settings = [{**grid, "seed": range(options.seeds)} for grid in grids]
    where = {"workers": options.workers, "scheduler": options.scheduler}
    results = sweep(
        {"cell": cell, "settings": settings}, options.cache / cell.__name__, progress=True, **where
    )
    for error in results["error"].dropna():
        raise tffu.InputError(f"A cell failed, and the others are kept: {error}")
    return results


def summarised(
    results: pd.DataFrame, metrics: Sequence[str], by: Sequence[str], published: str | None = None
) -> pd.DataFrame:
    """Means and 95% intervals over seeds, and the figures of a file in published/ that share their keys."""
    found = intervals(results, metrics, by).drop(columns="std")
    if published is None:
        return found
    theirs = read_published(published)
    theirs = theirs.melt(theirs.columns.intersection(by), None, "metric", "published").dropna(
        subset="published"
    )
    return found.merge(theirs, "left")


def read_published(name: str) -> pd.DataFrame:
    return pd.read_csv(HERE / "published" / f"{name}.csv")


def table(found: pd.DataFrame, down: Sequence[str], across: Sequence[str]) -> str:
    """Markdown, with cells of the form: mean ± half its 95% interval (the published figure)."""
    cells = found.assign(text=[_cell(row) for row in found.to_dict("records")])
    wide = cells.pivot_table("text", down, across, "first", fill_value="", sort=False)
    heads = [", ".join(map(_name, across, key)) for key in wide.columns.to_frame().itertuples(index=False)]
    lines = [[*map(_words, down), *heads], ["-"] * (len(down) + len(heads))]
    lines += [list(map(_words, row)) for row in wide.reset_index().itertuples(index=False)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _words(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value).replace("_", " ").strip()


def _name(column: str, value: object) -> str:
    symbol = {"epsilon": "ε", "lambda_": "λ"}.get(column, column)
    return _words(value) if isinstance(value, str) else f"{symbol} {_words(value)}"


def _cell(row: dict[str, Any]) -> str:
    def shown(value: float) -> str:
        if row["metric"].endswith(("accuracy", "success", "importance")):
            return f"{round(100 * value, 1) + 0:.1f}"
        if row["metric"].endswith(("speedup", "rows", "transfers", "epsilon")):
            return f"{value:,.0f}"
        return f"{value:.2f}" if row["metric"].endswith("seconds") else f"{round(value, 3) + 0:.3f}"

    half, published = row["high"] - row["mean"], row.get("published")
    ours = "unmeasured" if pd.isna(row["mean"]) else shown(row["mean"]) + (f" ± {shown(half)}" * (half > 0))
    return ours if pd.isna(published) else f"{ours} ({shown(published)})"


def panels(rows: int, columns: int, **shared: Any) -> tuple[Figure, Any]:
    figure = Plot((3.7 * columns, 2.9 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def save(options: Options, figure: Figure, part: str = "", legend: bool = True) -> None:
    """With `legend`, the panels' legends become one, beneath them."""
    entries = {}
    for own in filter(None, (ax.get_legend() for ax in figure.axes if legend)):
        entries |= dict(zip((text.get_text() for text in own.get_texts()), own.legend_handles))
        own.remove()
    if entries:
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=7, frameon=False)
    drawn = io.BytesIO()
    figure.savefig(drawn, dpi=90)
    # A palette makes the committed files a third of the size.
    small = Image.open(drawn).convert("RGB").quantize(method=Image.Quantize.FASTOCTREE)
    small.save(options.out / f"{options.name}{part and '_'}{part}.png", optimize=True)

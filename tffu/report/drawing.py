"""What all plots share. Nothing here touches pyplot or the global style."""

import io
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tffu.text import printable

INK, MUTED, RULE = "#1c2430", "#5b6675", "#e3e7ec"
# After Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#5b6675")
BY_MODEL = {"original": "#9aa4b1", "unlearned": "#0072b2", "retrained": "#e69f00"}
SIZE = (4.8, 3.2)
# Names from data are drawn as they are, never as mathtext or TeX.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


class Plot(Figure):
    """A figure that shows itself in Jupyter without pyplot."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png", dpi=110)
        return picture.getvalue()


def canvas(ax: Axes | None, grid: Any = "y", height: float = SIZE[1]) -> Axes:
    ax = ax or Plot((SIZE[0], height), layout="constrained").subplots()
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(RULE)
    ax.grid(axis=grid, color=RULE)
    ax.set_axisbelow(True)
    ax.tick_params(which="both", length=0, labelcolor=MUTED)
    return ax


def label(text: object, longest: int = 32) -> str:
    shown = printable(str(text))
    return shown if len(shown) <= longest else f"{shown[: longest // 2]}…{shown[1 - longest // 2 :]}"


def name_ticks(axis: Any, names: Iterable[object], longest: int = 32, **style: Any) -> None:
    labels = [label(name, longest) for name in names]
    axis.set_ticks(range(len(labels)), labels, **LITERAL, **style)


def finished(ax: Axes, x: str = "", y: str = "", entries: Sequence[tuple[Any, object]] = ()) -> Figure:
    """Name the axes, and add a legend of (artist, name) pairs: above the plot if it fits on a line."""
    ax.set_xlabel(label(x, 60), color=MUTED, **LITERAL)
    ax.set_ylabel(label(y, 60), color=MUTED, **LITERAL)
    if entries:
        names = [label(name, 48) for _, name in entries]
        place: dict[str, Any] = {"fontsize": "small", "framealpha": 0.8, "edgecolor": "none"}
        if sum(len(name) + 4 for name in names) <= 42 and not ax.get_title():
            place = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": len(names), "frameon": False}
            place |= {"handlelength": 1.1, "columnspacing": 1, "handletextpad": 0.4, "borderaxespad": 0}
        legend = ax.legend([artist for artist, _ in entries], [" "] * len(names), **place)
        for text, name in zip(legend.get_texts(), names):
            text.set(text=name, color=INK, **LITERAL)
    figure = ax.figure
    while not isinstance(figure, Figure):
        figure = figure.figure
    return figure

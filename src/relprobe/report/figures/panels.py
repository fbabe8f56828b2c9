"""Grids of panels, curves with their bands, and legends."""

import textwrap
from io import BytesIO
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullLocator

from relprobe.report.palette import Style

UNCONVERGED, BELOW = "did not converge", "lies below the axis"
_MARKS: dict[str, dict[str, Any]] = {
    UNCONVERGED: {"marker": "o", "ms": 7, "mfc": "none", "color": "#B00020", "linestyle": ""},
    BELOW: {"marker": 11, "ms": 4, "color": "0.3", "linestyle": ""},
}
_MOST_TICKS = 9
_LEAST_KL = 1e-5  # An exact fit would stretch a logarithmic axis down to rounding error.


class Picture(Figure):
    """A notebook shows it without pyplot."""

    def _repr_png_(self) -> bytes:
        self.savefig(stream := BytesIO(), format="png", dpi=130)
        return stream.getvalue()


def grid(rows: int, columns: int, size: tuple[float, float] = (2.1, 1.55)) -> tuple[Figure, Any]:
    inches = max(4.2, 0.6 + columns * size[0]), 0.9 + rows * size[1]
    figure = Picture(figsize=inches, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def wrapped(*lines: str, width: int = 28) -> str:
    return "\n".join(textwrap.fill(line, width, break_on_hyphens=False) for line in lines)


def blank(axes: Axes, text: str) -> None:
    axes.text(0.5, 0.5, text, ha="center", va="center", color="0.4", transform=axes.transAxes)


def _look(style: Style) -> dict[str, Any]:
    dashes = "--" if style.dashed else "-"
    return {"color": style.colour, "marker": style.marker, "linestyle": dashes, "markersize": 3}


def style_for(rows: pl.DataFrame, style: Style) -> Style:
    """A method without a layer is a dashed level."""
    return style._replace(marker="", dashed=True) if rows["layer"].has_nulls() else style


def curve(axes: Axes, rows: pl.DataFrame, metric: str, style: Style, x: str = "layer") -> bool:
    """A line with its 95% band: level for a method without a layer. Says whether there was one."""
    if metric not in rows.columns or (rows := rows.drop_nulls(metric).sort(x)).is_empty():
        return False
    values, low, high = (rows[metric + end].to_numpy() for end in ("", "_low", "_high"))
    band: dict[str, Any] = {"color": style.colour, "alpha": 0.15, "linewidth": 0}
    if rows[x].has_nulls():
        axes.axhline(values[0], **_look(style), linewidth=1.1)
        axes.axhspan(low[0], high[0], **band)
        return True
    places = rows[x].to_numpy()
    axes.plot(places, values, **_look(style), linewidth=1.1, markevery=max(1, len(rows) // 8))
    if len(rows) == 1:
        axes.vlines(places, low, high, color=style.colour, linewidth=1.1)
    else:
        axes.fill_between(places, low, high, **band)
    if "converged" in rows and len(stopped := rows.filter(converged=False)):
        axes.plot(stopped[x], stopped[metric], **_MARKS[UNCONVERGED], label=UNCONVERGED)
    if x == "layer":
        own = (line for line in axes.lines if line.get_transform() is axes.transData)
        drawn = sorted({place for line in own for place in np.ravel(line.get_xdata())})
        axes.set_xticks(drawn[:: -(-len(drawn) // _MOST_TICKS)])
    return True


def floor_at(axes: Axes, floor: float) -> None:
    """End the axis there. A value below it leaves the panel, and an arrow at the edge says so."""
    for line in [line for line in axes.lines if line.get_transform() is axes.transData]:
        x, y = np.asarray(line.get_xydata()).T
        if (below := y < floor).any():
            look: dict[str, Any] = _MARKS[BELOW] | {"color": line.get_color()}
            axes.plot(x[below], np.full(below.sum(), floor), **look, clip_on=False, label=BELOW)
    axes.set_ylim(floor, 1.02)


def kl_axis(axes: Axes) -> None:
    """Logarithmic, since a diverging fit can be a hundred times the others."""
    least, most = (max(end, _LEAST_KL) for end in axes.dataLim.intervaly)
    axes.set_ylim(least / 1.3, most * 1.3)
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1,) if most > 100 * least else (1, 2, 5)))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter("{x:g}")


def legend(place: Figure | Axes, styles: dict[str, Style]) -> None:
    """Below a figure, or below a panel's axis label."""
    handles = [Line2D([], [], **_look(style)) for style in styles.values()]
    panels = place.axes if isinstance(place, Figure) else []
    marks = [
        mark for mark in _MARKS if any(line.get_label() == mark for p in panels for line in p.lines)
    ]
    handles, names = handles + [Line2D([], [], **_MARKS[mark]) for mark in marks], [*styles, *marks]
    if not names:
        return
    longest = max(map(len, names))
    if isinstance(place, Figure):
        columns = max(1, int(place.get_figwidth() / (0.6 + 0.065 * longest)))
        place.legend(handles, names, loc="outside lower center", ncols=columns, frameon=False)
    else:
        place.legend(
            handles,
            names,
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            borderaxespad=4.6,
            ncols=max(1, 30 // (longest + 5)),
            columnspacing=0.8,
            fontsize=6.5,
            labelspacing=0.2,
            frameon=False,
        )

"""The geometry of the page's own charts. The templates draw them as SVG.

Every position is a percentage of the chart's width or height. A chart therefore stretches to fit
any screen, while its text keeps its size.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from relprobe.report.palette import KL_EXPLAINED_FLOOR, Style
from relprobe.storage.stamps import Record

_MAX_LAYER_TICKS = 7
_LAYER_STEPS = (1, 2, 4, 5, 8, 10, 20, 40)
_MAX_MARKERS = 9
# The shapes are SVG paths around the origin, by Matplotlib's names for them.
_SHAPES = {
    "o": "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "s": "M-3.5-3.5h7v7h-7z",
    "^": "M0-4.5l4.5 8h-9z",
    "D": "M0-5l5 5l-5 5l-5-5z",
}
_OTHER_SHAPE = "M-1.5-4.5h3v3h3v3h-3v3h-3v-3h-3v-3h3z"


class Scale(NamedTuple):
    """An axis from the value `start`, at its left or top, to the value `end`."""

    start: float
    end: float

    def unclipped(self, value: float) -> float:
        return round(100 * (value - self.start) / (self.end - self.start), 1)

    def __call__(self, value: float) -> float:
        """The position of a value, or of the end of the axis beyond which it lies."""
        return min(max(self.unclipped(value), 0), 100)

    def holds(self, value: float) -> bool:
        return min(self) <= value <= max(self)


SHARE_SCALE = Scale(KL_EXPLAINED_FLOOR, 1)
_VERTICAL_SCALE = Scale(1, KL_EXPLAINED_FLOOR)


class Tick(NamedTuple):
    position: float
    label: str


SHARE_TICKS = [Tick(SHARE_SCALE(share), f"{share:.0%}") for share in (0, 0.5, 1)]
VERTICAL_TICKS = [Tick(_VERTICAL_SCALE(share), f"{share:.0%}") for share in (0, 0.5, 1)]


def shape(style: Style) -> str:
    return _SHAPES.get(style.marker, _OTHER_SHAPE)


class Whisker(NamedTuple):
    """An estimate and its interval along one axis."""

    estimate: float
    low: float
    high: float
    is_beyond_axis: bool
    style: Style


def _ends(row: Record, column: str) -> tuple[float, float]:
    """The ends of an interval. One that is missing is unbounded."""
    low = row[f"{column}_low"]
    high = row[f"{column}_high"]
    return -math.inf if low is None else low, math.inf if high is None else high


def whisker(row: Record, column: str, style: Style, scale: Scale = SHARE_SCALE) -> Whisker:
    low, high = _ends(row, column)
    estimate = row[column]
    return Whisker(scale(estimate), scale(low), scale(high), not scale.holds(estimate), style)


class Curve(NamedTuple):
    name: str
    style: Style
    line: str
    """The points of an SVG polyline."""
    band: str
    """The points of an SVG polygon."""
    markers: list[tuple[float, Whisker]]
    """The horizontal position and the value of each point that gets a marker."""


class Chart(NamedTuple):
    """KL explained, along some horizontal axis."""

    title: str
    x_label: str
    x_ticks: list[Tick]
    curves: list[Curve]


def _points(xs: Sequence[float], ys: Sequence[float]) -> str:
    return " ".join(f"{x:g},{y:g}" for x, y in zip(xs, ys, strict=True))


def curve(name: str, style: Style, xs: Sequence[float], rows: Sequence[Record]) -> Curve:
    """The `kl_explained` of the rows, at these horizontal positions."""
    points = [(x, row) for x, row in zip(xs, rows, strict=True) if row["kl_explained"] is not None]
    xs = [x for x, _ in points]
    whiskers = [whisker(row, "kl_explained", style, _VERTICAL_SCALE) for _, row in points]
    # The line is not clipped, so that it leaves the chart where its values do.
    ys = [_VERTICAL_SCALE.unclipped(row["kl_explained"]) for _, row in points]
    outline = [each.low for each in whiskers] + [each.high for each in reversed(whiskers)]
    step = math.ceil(len(points) / _MAX_MARKERS)
    markers = [
        (x, value)
        for index, (x, value) in enumerate(zip(xs, whiskers, strict=True))
        if style.marker and (index % step == 0 or value.is_beyond_axis)
    ]
    return Curve(name, style, _points(xs, ys), _points([*xs, *reversed(xs)], outline), markers)


def flat_line(name: str, style: Style, row: Record) -> Curve:
    return curve(name, style._replace(marker="", dashed=True), [0, 100], [row, row])


def layer_ticks(depth: int) -> list[Tick]:
    fitting_steps = (step for step in _LAYER_STEPS if depth < step * _MAX_LAYER_TICKS)
    step = next(fitting_steps, depth)
    scale = Scale(0, depth)
    return [Tick(scale(layer), str(layer)) for layer in range(0, depth + 1, step)]


def learning_chart(learning: pl.DataFrame, explained: str, name: str, style: Style) -> Chart:
    """The points are evenly spaced, since each has about twice the rows of the one before."""
    scale = Scale(0, len(learning) - 1)
    ticks = [Tick(scale(index), f"{count:,}") for index, count in enumerate(learning["rows"])]
    probe = curve(name, style, [tick.position for tick in ticks], learning.to_dicts())
    return Chart(f"{explained} by training rows", "training rows", ticks, [probe])

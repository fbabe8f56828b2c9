"""The geometry of the page's layer curves. As SVG, each point can name the target behind it."""

from typing import Any, NamedTuple

import polars as pl

from relprobe.report.formats import heading, shown
from relprobe.report.palette import Style

LEFT, RIGHT, TOP, BOTTOM = 34, 350, 8, 168


class Line(NamedTuple):
    style: Style
    path: str
    band: str
    points: list[tuple[float, float, str]]


class Chart(NamedTuple):
    title: str
    lines: list[Line]
    x_ticks: list[tuple[float, int]]
    y_ticks: list[tuple[float, float]]


def chart(rows: pl.DataFrame, metric: str, depth: int, styles: dict[str, Style]) -> Chart:
    """A metric that is at most 1. What lies below the axis is drawn at its foot."""
    floor = -0.25 if metric == "kl_explained" else 0

    def x(layer: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * layer / depth, 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (max(value, floor) - floor) / (1 - floor), 1)

    def through(points: list[dict[str, Any]], column: str) -> str:
        return " ".join(f"{x(point['layer'])},{y(point[column])}" for point in points)

    lines = []
    for method, style in styles.items():
        own = rows.filter(method=method).drop_nulls(metric).sort("layer").to_dicts()
        if own and own[0]["layer"] is None:
            own = [own[0] | {"layer": edge} for edge in (0, depth)]
        band = f"{through(own, f'{metric}_high')} {through(own[::-1], f'{metric}_low')}"
        points = [(x(p["layer"]), y(p[metric]), f"{shown(p, metric)}\n{p['target']}") for p in own]
        lines += [Line(style, through(own, metric), band, points)] if own else []
    x_ticks = [(x(layer), layer) for layer in range(0, depth + 1, max(1, depth // 6))]
    return Chart(heading(metric), lines, x_ticks, [(y(v), v) for v in (0, 0.25, 0.5, 0.75, 1)])

"""Okabe and Ito's colours, which colour-blind readers tell apart, with a marker to go with each."""

from typing import NamedTuple

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_GREYS = ("#555555", "#999999")
_MARKERS = "os^DPX<>*"  # A downward triangle is kept for values below an axis.


class Style(NamedTuple):
    colour: str
    marker: str
    dashed: bool = False


def nth(index: int) -> Style:
    return Style(_COLOURS[index % len(_COLOURS)], _MARKERS[index % len(_MARKERS)])


def styles(names: list[str], nulls: list[str] | None = None) -> dict[str, Style]:
    """A style for each name. Nulls are grey and dashed."""
    grey = [name for name in names if name in (nulls or ())]
    found = {name: nth(i) for i, name in enumerate(name for name in names if name not in grey)}
    found |= {name: Style(_GREYS[i % 2], "x+"[i % 2], True) for i, name in enumerate(grey)}
    return {name: found[name] for name in names}

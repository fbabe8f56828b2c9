"""The figures, in a style for print and for colour-blind readers."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
import seaborn
from matplotlib.figure import Figure

from relprobe.report.contents import FIGURES
from relprobe.report.figures import files
from relprobe.report.results import Results
from relprobe.storage import paths

_STYLE = {
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.fonttype": "none",
    "svg.hashsalt": "relprobe",  # Without a salt, the same figure would differ between runs.
    "text.parse_math": False,  # A name with dollar signs stays text.
    "font.family": "DejaVu Sans",
    "axes.titlesize": 8.5,
    "axes.titley": 1.0,  # Matplotlib would otherwise measure every tick to place a title.
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "axes.labelsize": 8.5,
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "legend.fontsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "0.92",
}
_WRITERS = {"png": files.as_png, "pdf": files.as_pdf}


@contextmanager
def house_style() -> Iterator[None]:
    """Apply the figures' style, and restore the caller's Matplotlib settings afterwards."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        seaborn.set_theme("paper", "whitegrid", color_codes=False, rc=_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


@house_style()
def draw(name: str, results: Results) -> list[bytes]:
    """The content of the figure's file in each of its formats."""
    exhibit = FIGURES[name]
    made = exhibit.make(results)
    sheets = [made] if isinstance(made, Figure) else made
    if len(sheets) > 1:
        _number(sheets)
    metadata = {"Title": exhibit.title, "Subject": results.digest}
    return [_WRITERS[file_format](sheets, metadata) for file_format in paths.FIGURE_FORMATS]


def _number(sheets: list[Figure]) -> None:
    for number, sheet in enumerate(sheets, start=1):
        label = f"sheet {number} of {len(sheets)}"
        if number == files.MAX_SHEETS_IN_PNG < len(sheets):
            label += "; the others are only in the PDF"
        sheet.suptitle(label, x=0.99, ha="right", fontsize=7.5, color="0.4")

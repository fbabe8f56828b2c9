"""The figures, in a style for print and for colour-blind readers."""

import warnings

import matplotlib
import seaborn

from relprobe import cells, store
from relprobe.report.contents import FIGURES
from relprobe.report.figures import answers, beyond, layers
from relprobe.report.results import Results

_DRAWINGS = {
    "figure-1": answers.simplex,
    "figure-2": layers.paraphrases,
    "figure-3": layers.methods,
    "figure-5": answers.peakedness,
    "appendix-svm": layers.svm,
    "appendix-paraphrases": layers.all_paraphrases,
    "transfer": beyond.transfer,
    "ranks": beyond.ranks,
    "steering": beyond.steering,
    "erasure": beyond.erasure,
}
_STYLE = {
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "text.parse_math": False,  # A name with dollar signs stays text.
    "font.family": "DejaVu Sans",
    "axes.titlesize": 8.5,
    "axes.labelsize": 8.5,
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "legend.fontsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "0.92",
}


def draw(name: str, results: Results) -> None:
    matplotlib.use("agg")
    seaborn.set_theme("paper", "whitegrid", rc=_STYLE)
    warnings.filterwarnings("ignore", "Glyph .* missing from font")
    figure = _DRAWINGS[name](results)
    for format in cells.FIGURE_FORMATS:
        with store.whole(results.path(cells.FIGURE, figure=name, format=format)) as partial:
            about = {"Title": FIGURES[name].title} | (
                {"CreationDate": None} if format == "pdf" else {}
            )
            figure.savefig(partial, format=format, dpi=200, metadata=about)
            figure.set_layout_engine("none")  # The layout is found once, for both formats.

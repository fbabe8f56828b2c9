"""The paper's claims as paired differences between two cells, on the same test rows."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from relprobe.report.comparisons import cell_differences
from relprobe.report.results import Results, frame
from relprobe.storage.paths import Cell, Question, middle_layer
from relprobe.storage.stamps import Record

_COLUMNS = (*Question._fields, "claim", "metric", "difference", "target", "against")
_EARLY_LAYER_DIVISOR = 8


class _Comparison(NamedTuple):
    """A metric of the first cell minus the same metric of the second."""

    claim: str
    metric: str
    first: Cell
    second: Cell


def _comparisons(results: Results, question: Question) -> Iterator[_Comparison]:
    """All comparisons for a question. Their layers follow from the depth, not from any score."""
    depth = results.depth(question)
    layers = {"early": depth // _EARLY_LAYER_DIVISOR, "middle": middle_layer(depth), "last": depth}

    def cell(method: str, position: str = "middle") -> Cell:
        return Cell(question, method, layers[position])

    for probe, null in (("klrp", "random"), ("klrp-adam", "random-adam")):
        early = cell(probe, "early")
        middle = cell(probe, "middle")
        last = cell(probe, "last")
        yield _Comparison(f"{null} less {probe}", "kl", cell(null), middle)
        yield _Comparison(f"{probe}, middle less early", "kl_explained", middle, early)
        yield _Comparison(f"{probe}, last less middle", "kl", last, middle)
        for lre in ("lre", "lre-paper"):
            yield _Comparison(f"{probe} less {lre}", "f1_llm", middle, cell(lre))

    klrp = cell("klrp")
    yield _Comparison("klrp less lre-calibrated", "kl_explained", klrp, cell("lre-calibrated"))

    for position in layers:
        yield _Comparison(
            f"klrp-mean less klrp, {position}",
            "kl_explained",
            cell("klrp-mean", position),
            cell("klrp", position),
        )

    main = results.main_paraphrase(question)
    if main != question:
        main_klrp = klrp._replace(question=main)
        for metric in ("f1_llm", "kl_explained"):
            yield _Comparison(f"klrp, {main.paraphrase} less this", metric, main_klrp, klrp)


def _compare(results: Results, comparison: _Comparison) -> Record:
    """The table's columns for one comparison, apart from those that name the question."""
    claim, metric, first, second = comparison
    paired = cell_differences(results, first, second).get(metric, {})
    return {
        "claim": claim,
        "metric": metric,
        **{name: paired.get(name) for name in ("difference", "difference_low", "difference_high")},
        "converged": all(results.converged(cell) for cell in (first, second)),
        "beta_at_cap": results.read(second.target).get("beta_at_cap", False),
        "target": first.target,
        "against": second.target,
    }


def claims(results: Results) -> pl.DataFrame:
    """A row for each comparison of which the study has both cells."""
    results = results.predicting("answers")
    study_cells = set(results.cells)
    records = []
    for question in results.questions:
        for comparison in _comparisons(results, question):
            if comparison.first in study_cells and comparison.second in study_cells:
                records.append(question._asdict() | _compare(results, comparison))
    if not records:
        return pl.DataFrame(schema=dict.fromkeys(_COLUMNS, pl.String))
    return frame(records)

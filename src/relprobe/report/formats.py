"""A table as CSV, Markdown and LaTeX. Text from the user is escaped in all three."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import polars as pl

from relprobe.report import latex
from relprobe.storage.paths import Question

HEADINGS = {
    "dataset": "data set",
    "f1_gt": "F1(GT)",
    "f1_llm": "F1(LLM)",
    "f1_llm_wrong": "F1(LLM), model wrong",
    "majority_f1": "majority F1",
    "kl": "KL",
    "r2": "R²",
    "mae": "mean absolute error",
    "beta": "β",
    "css": "CSS",
    "n_wrong": "rows model wrong",
    "n_test": "test rows",
    "n_tested": "rows tested",
    "n_seen": "rows seen in training",
    "seen_in_training": "test rows seen in training",
    "n": "rows",
    "n_positives": "positives",
    "n_negatives": "negatives",
    "n_threshold_negatives": "validation negatives",
    "fpr": "rate reached",
    "empty": "dropped as empty",
    "too_long": "dropped as too long",
    "by_preparation": "dropped in preparation",
    "over_limit": "dropped beyond the limit",
    "auroc_llm": "AUROC(LLM)",
    "auroc_gt": "AUROC(GT)",
    "explained": "probe explains",
    "planted_explained": "a planted linear relation",
    "words_explained": "n-grams",
    "auroc_lead": "probe's lead in AUROC",
    "gain": "KL explained that the probe adds",
    "label_explained": "the label",
}
INTERVAL_SUFFIXES = ("", "_low", "_high")
"""The suffixes of the columns that hold an estimate and the ends of its confidence interval."""


class _Mark(NamedTuple):
    """A footnote sign for the rows in which `column` has this `value`."""

    column: str
    value: bool
    sign: str
    note: str


_MARKS = (
    _Mark("converged", False, "†", "The fit did not converge."),
    _Mark("beta_at_cap", True, "‡", "LRE's β is at the top of its range."),
)
_MARKABLE_COLUMNS = ("method", "verdict", "claim")
_TARGET_COLUMNS = ("target", "against")
_SUBHEADING_FORMATS = dict.fromkeys(Question._fields, "{}") | {"fitted_on": "fitted on {}"}
_THREE_DECIMALS_BELOW = 0.095

_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
_FORMULA_AT_START = r"^(\s*[=+\-@]|[\t\r'])"
_FORMULA_AFTER_SEPARATOR = r"([;\t\n\r][^\S\t\n\r]*)([=+\-@])"


def _group_and_name(column: str) -> tuple[str, str]:
    """The parts of a column's name, such as `lang/kl`. Most columns are in no group."""
    group, _, name = column.rpartition("/")
    return group, name


def heading(column: str) -> str:
    words = column.replace("_", " ")
    return HEADINGS.get(column, re.sub(r"\bkl\b", "KL", words))


def explained_heading(metrics: Iterable[str]) -> str:
    """The heading of shares that are explained, which for numbers are an R²."""
    return " or ".join(map(heading, dict.fromkeys(metrics)))


class Table(NamedTuple):
    title: str
    rows: pl.DataFrame
    """The CSV holds all columns. Print omits the targets, and joins intervals to their values."""
    unprinted: tuple[str, ...] = ()
    is_compact: bool = False
    """Whether it is printed to fit on one page: in small type, and without its intervals."""

    @property
    def columns(self) -> list[str]:
        """The columns that are printed."""
        mark_columns = [mark.column for mark in _MARKS]
        hidden = {*_TARGET_COLUMNS, *mark_columns, *self.unprinted}
        return [
            column
            for column in self.rows.columns
            if _group_and_name(column)[1] not in hidden and not column.endswith(("_low", "_high"))
        ]

    def is_numeric(self, column: str) -> bool:
        return self.rows.schema[column].is_numeric()

    @property
    def numeric_flags(self) -> list[bool]:
        """For each printed column, whether it holds numbers."""
        return [self.is_numeric(column) for column in self.columns]

    def cells(self, intervals: bool) -> list[list[str]]:
        """The text of each printed cell, row by row, with the footnote signs."""
        columns = self.columns
        marked_columns = self._marked_columns()

        def text(row: dict[str, Any], column: str) -> str:
            value = shown(row, column, intervals and not self.is_compact)
            return value + _signs(row, column) if column in marked_columns else value

        return [
            [text(row, column) for column in columns] for row in self.rows.iter_rows(named=True)
        ]

    def _marked_columns(self) -> set[str]:
        """The columns that carry footnote signs: the last of each group, or one naming the row."""
        columns = self.columns
        last_by_group = {_group_and_name(column)[0]: column for column in columns if "/" in column}
        naming_columns = [name for name in _MARKABLE_COLUMNS if name in columns]
        return {*last_by_group.values(), *naming_columns[:1]}

    @property
    def footnote(self) -> str:
        notes = []
        if "confidence" in self.rows:
            for level in self.rows["confidence"].unique().to_list():
                notes.append(f"Brackets are {100 * level:.4g}% confidence intervals.")
        for mark in _MARKS:
            flags = self.rows.select(pl.selectors.matches(f"(^|/){mark.column}$"))
            if any(mark.value in column.to_list() for column in flags):
                notes.append(f"{mark.sign} {mark.note}")
        return " ".join(notes)


def _signs(row: dict[str, Any], column: str) -> str:
    """The footnote signs that apply to a column's group in this row, each after a space."""
    prefix = column.removesuffix(_group_and_name(column)[1])
    return "".join(
        f" {mark.sign}" for mark in _MARKS if row.get(prefix + mark.column) is mark.value
    )


def _rounded(value: float) -> str:
    return f"{value:z.3f}" if 0 < abs(value) < _THREE_DECIMALS_BELOW else f"{value:z.2f}"


def shown(row: dict[str, Any], column: str, intervals: bool = True) -> str:
    """A value as it is printed. If `intervals` is set, its confidence interval follows it."""
    value = row[column]
    if value is None:
        return "–"
    if isinstance(value, int):
        return f"{value:,}"
    if not isinstance(value, float):
        return str(value)
    if intervals and row.get(f"{column}_low") is not None:
        low = _rounded(row[f"{column}_low"])
        high = _rounded(row[f"{column}_high"])
        return f"{_rounded(value)} [{low}, {high}]"
    return _rounded(value)


def as_csv(rows: pl.DataFrame, header: bool = True) -> str:
    """The rows as CSV, with an apostrophe before any text that a spreadsheet would evaluate."""
    header_row = pl.DataFrame([rows.columns], orient="row")
    parts = (header_row, rows) if header else (rows,)
    return "".join(_csv_lines(part) for part in parts)


def _csv_lines(rows: pl.DataFrame) -> str:
    columns = [_escape_formulas(column.rename(str(index))) for index, column in enumerate(rows)]
    return pl.DataFrame(columns).write_csv(include_header=False)


def _escape_formulas(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column
    escaped = column.str.replace(_FORMULA_AT_START, "'${1}")
    # Where the list separator is a semicolon, a spreadsheet starts a cell at one, even in quotes.
    escaped = escaped.str.replace_all(_FORMULA_AFTER_SEPARATOR, "${1}'${2}")
    is_number_or_null = column.str.contains(_NUMBER).fill_null(True)
    return column.zip_with(is_number_or_null, escaped)


def markdown_text(text: str) -> str:
    """The text with Markdown's special characters and its line breaks escaped."""
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", text).replace("\n", r"\n")


def _markdown_row(cells: list[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def as_markdown(table: Table) -> str:
    numeric_flags = table.numeric_flags
    headings = [
        f"{markdown_text(group)} {heading(name)}".lstrip()
        for group, name in map(_group_and_name, table.columns)
    ]
    alignments = ["---:" if is_numeric else "---" for is_numeric in numeric_flags]
    lines = [f"{table.title}.", "", _markdown_row(headings), _markdown_row(alignments)]
    for cells in table.cells(intervals=True):
        escaped = [
            cell if is_numeric else markdown_text(cell)
            for cell, is_numeric in zip(cells, numeric_flags, strict=True)
        ]
        lines.append(_markdown_row(escaped))
    if table.footnote:
        lines += ["", table.footnote]
    return "\n".join(lines) + "\n"


def as_latex(table: Table) -> str:
    """The table as LaTeX.

    A question becomes a subheading above its rows, since its four columns would fill half a line.
    """
    subheading_columns = []
    if table.is_compact:
        has_rows_per_model = "model" in table.columns and table.rows["model"].is_duplicated().any()
        subheading_columns = ["model"] if has_rows_per_model else []
    elif "model" in table.columns:
        subheading_columns = [column for column in table.columns if column in _SUBHEADING_FORMATS]

    def subheading(row: dict[str, Any]) -> str:
        return " / ".join(
            _SUBHEADING_FORMATS[column].format(row[column]) for column in subheading_columns
        )

    body = table._replace(unprinted=(*table.unprinted, *subheading_columns))
    parts = [_group_and_name(column) for column in body.columns]
    return latex.tabulars(
        title=table.title,
        groups=[group for group, _ in parts],
        headings=[heading(name) for _, name in parts],
        numeric_flags=body.numeric_flags,
        rows=body.cells(intervals=True),
        subheadings=[subheading(row) for row in table.rows.to_dicts()],
        footnote=table.footnote,
        layout=latex.COMPACT if table.is_compact else latex.ROOMY,
    )

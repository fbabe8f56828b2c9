"""A study's stored results, as the tables, figures and page read them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from relprobe.arrays import Array
from relprobe.config import Intervention, Method
from relprobe.data.replies import Outcomes
from relprobe.data.rows import Rows
from relprobe.report.palette import Style, styles
from relprobe.scoring.targets import Target
from relprobe.storage import paths, receipts, stamps, store
from relprobe.storage.paths import Cell, Question, middle_layer
from relprobe.storage.privacy import shareable, without_quotations


class Pair(NamedTuple):
    """A data set, and a query that is asked about it."""

    dataset: str
    query: str


def pair_of(question: Question) -> Pair:
    return Pair(question.dataset, question.query)


def source_question(transfer_row: stamps.Record) -> Question:
    """The question on which the probe in a row of the transfer table was fitted."""
    return Question(
        transfer_row["model"],
        transfer_row["source_dataset"],
        transfer_row["source_query"],
        transfer_row["source_paraphrase"],
    )


def target_question(transfer_row: stamps.Record) -> Question:
    """The question to which the probe in a row of the transfer table was applied."""
    return Question(*(transfer_row[field] for field in Question._fields))


def _scalars(record: stamps.Record) -> stamps.Record:
    return {key: value for key, value in record.items() if not isinstance(value, list | dict)}


def frame(records: list[stamps.Record]) -> pl.DataFrame:
    """A table of the records' scalar values. A metric that is null throughout is still a float."""
    table = pl.DataFrame([_scalars(record) for record in records], infer_schema_length=None)
    null_columns = [name for name, dtype in table.schema.items() if dtype == pl.Null]
    return table.cast({name: pl.Int64 if name == "layer" else pl.Float64 for name in null_columns})


def _metrics_table(records: list[stamps.Record]) -> pl.DataFrame:
    """A table of stored records, without their format and digest, and with the target last."""
    return frame(records).select(pl.exclude("format", "digest", "target"), "target")


def head_scores(values_by_cell: Mapping[Cell, stamps.Record]) -> pl.DataFrame:
    """A row for each attention head of the cells that were fitted with `per_head`."""
    records = [
        cell.names() | scores | {"is_kept": scores["head"] == values["head"]}
        for cell, values in values_by_cell.items()
        for scores in values.get("by_head", ())
    ]
    return frame(records)


def for_question(table: pl.DataFrame, question: Question) -> pl.DataFrame:
    """The rows of a table that belong to a question."""
    return table.filter(**question._asdict())


def best_on_validation(controls: pl.DataFrame, question: Question, method: str = "klrp") -> Cell:
    """The method's cell with the lowest KL on the validation rows. Ties go to the lowest layer."""
    rows = for_question(controls, question).filter(method=method)
    best_layer = rows.sort("validation_kl", "layer")["layer"][0]
    return Cell(question, method, best_layer)


@dataclass
class Results:
    """What a study selects, and access to the files that it has built."""

    name: str
    questions: list[Question]
    cells: list[Cell]
    controls: list[Cell]
    probe: str
    """The method that the verdicts judge."""
    settings: dict[str, Method]
    """The settings of each method that the study names."""
    credits: dict[str, str | None]
    seed: int
    rows: Callable[[Question], Rows]
    rows_of: Callable[[Cell], Rows]
    """The rows of a cell. A method that reads inside the replies has one for each reply."""
    outcomes: Callable[[Question], Outcomes]
    """The replies to one of the `questions_with_replies`."""
    asked: Callable[[Question], stamps.Record]
    """The provenance of a question's answers, without anything that must stay private."""
    show_texts: bool
    readable: Mapping[str, str]
    """The job's inputs, with their digests. Any other file could be missing or stale."""
    digest: str
    evaluated: Sequence[str] = ()
    """The data sets that are only evaluated on."""
    traits: Sequence[str] = ()
    """What decides the study's tables and figures."""

    def __post_init__(self) -> None:
        self._list_names()

    def _list_names(self) -> None:
        """List the methods, models and data sets of the questions and the cells."""
        self.methods = list(dict.fromkeys(cell.method for cell in self.cells))
        self.kinds = {method: self.settings[method].kind for method in self.methods}
        self.inapplicable_methods = [name for name in self.settings if name not in self.methods]
        self.nulls = [method for method in self.methods if self.settings[method].is_null]
        self.probes = [
            method for method in self.methods if not isinstance(self.settings[method], Intervention)
        ]
        self.models = list(dict.fromkeys(question.model for question in self.questions))
        self.datasets = list(dict.fromkeys(question.dataset for question in self.questions))
        self.pairs = list(dict.fromkeys(pair_of(question) for question in self.questions))

    @cached_property
    def styles(self) -> dict[str, Style]:
        """Each method's style, which is the same in every figure and on the page."""
        verdict_methods = list(dict.fromkeys(cell.method for cell in self.controls))
        # These are the judged probe, then its permutation and constant baselines, then n-grams.
        baselines = verdict_methods[1:3]
        names = list(dict.fromkeys([*self.probes, *verdict_methods]))
        return styles(names, [*self.nulls, *baselines])

    def _checked(self, path: str) -> str:
        """The path itself, once it is known to be among the job's inputs."""
        if path not in self.readable:
            raise LookupError(f"{path} is read, but is not among the stage's inputs.")
        return path

    def read(self, path: str) -> stamps.Record:
        record = stamps.read_json(self._checked(path))
        return record | {"provenance": shareable(record["provenance"], self.show_texts)}

    def converged(self, cell: Cell) -> bool:
        """Whether a cell's fit converged. It is True for a method that does not record this."""
        return bool(self.read(cell.target).get("converged", True))

    def read_png(self, figure: str) -> bytes:
        path = self._checked(self.path(paths.FIGURE, figure=figure, format="png"))
        return receipts.read_bytes(path, self.readable[path])

    def table(self, pattern: str) -> pl.DataFrame:
        return store.read_table(self._checked(self.path(pattern)))

    def predictions(self, cell: Cell) -> Array:
        """A fitted probe's log-probabilities, or its numbers, for the test rows."""
        key = self.target(cell.question).predictions_key
        stored, _ = store.read_arrays(self._checked(cell.probe), [key])
        return stored[key].astype(np.float64)

    def target(self, question: Question) -> Target:
        return self.rows(question).target

    def predicting(self, target: str) -> "Results":
        """The same results, with only the questions whose target has this name."""
        part = copy(self)  # A copy keeps the tables that have been read.
        part.styles = self.styles
        part.questions = [
            question for question in self.questions if self.target(question).name == target
        ]
        part.cells = [cell for cell in self.cells if cell.question in part.questions]
        part._list_names()
        return part

    @property
    def explained_metrics(self) -> list[str]:
        """The metrics in which the study's targets state the share that is explained."""
        return list(dict.fromkeys(self.target(question).explained for question in self.questions))

    def evidence(self, question: Question, names: list[str]) -> dict[str, Array]:
        """These arrays of a verdict's evidence."""
        path = question.path(paths.EVIDENCE, study=self.name)
        arrays, _ = store.read_arrays(self._checked(path), names)
        return arrays

    def gather(self, cells: Iterable[Cell]) -> pl.DataFrame:
        """A table with a row for each of these cells."""
        return _metrics_table([self._row(cell.names(), cell.target) for cell in cells])

    def gather_llm(self) -> pl.DataFrame:
        """A table of the model's own metrics, with a row for each question."""
        rows = [
            self._row(question._asdict(), question.path(paths.LLM)) for question in self.questions
        ]
        return _metrics_table(rows)

    def _row(self, names: stamps.Record, target: str) -> stamps.Record:
        return names | self.read(target) | {"target": target}

    def path(self, pattern: str, **wildcards: str) -> str:
        return pattern.format(study=self.name, **wildcards)

    @cached_property
    def metrics(self) -> pl.DataFrame:
        return self.table(paths.METRICS)

    @cached_property
    def llm(self) -> pl.DataFrame:
        return self.table(paths.LLM_METRICS)

    @cached_property
    def control_metrics(self) -> pl.DataFrame:
        return self.table(paths.CONTROL_METRICS)

    @cached_property
    def learning(self) -> pl.DataFrame:
        return self.table(paths.LEARNING)

    @cached_property
    def comparisons(self) -> pl.DataFrame:
        return self.table(paths.COMPARISONS)

    @cached_property
    def verdicts(self) -> list[stamps.Record]:
        """Each question's verdict. They are read from JSON, since the CSV has lost their types."""
        provenance = store.read_provenance(self._checked(self.path(paths.CONTROL_METRICS)))
        return list(provenance["verdicts"])

    @cached_property
    def recall_curves(self) -> list[stamps.Record]:
        """The points of the figure `recall`, each with the names of its row of transfer."""
        provenance = store.read_provenance(self._checked(self.path(paths.TRANSFER)))
        return list(provenance["recall_curves"])

    def verdict(self, question: Question) -> stamps.Record:
        return self._verdict_by_question[question]

    @cached_property
    def _verdict_by_question(self) -> dict[Question, stamps.Record]:
        return {target_question(verdict): verdict for verdict in self.verdicts}

    def by_depth(self, question: Question) -> pl.DataFrame:
        """The curve from a verdict's folds, with each layer as a share of the model's `depth`."""
        curve = frame(self.verdict(question)["by_layer"])
        return curve.with_columns(depth=pl.col("layer") / self.depth(question))

    @cached_property
    def all_metrics(self) -> pl.DataFrame:
        """A row for each cell, whether it is a control or was selected."""
        combined = pl.concat([self.control_metrics, self.metrics], how="diagonal_relaxed")
        return combined.unique("target", maintain_order=True)

    def best(self, question: Question) -> Cell:
        """The cell that the verdict on a question judges."""
        return best_on_validation(self.control_metrics, question, self.probe)

    def transfer_at_verdicts(self) -> pl.DataFrame:
        """The rows of the transfer table in which a probe is at the layer of its verdict."""
        targets = [
            self.best(question)._replace(method=method).target
            for question in self.questions
            for method in (self.probe, *self.probes)
        ]
        return self.table(paths.TRANSFER).filter(pl.col("probe").is_in(targets))

    def census(self, dataset: str) -> stamps.Record:
        census = self.read(paths.CENSUS.format(dataset=dataset))
        if self.show_texts:
            return census
        return census | {"warnings": [without_quotations(line) for line in census["warnings"]]}

    def depth(self, question: Question) -> int:
        """The number of the last layer of a question's model."""
        return int(self.asked(question)["model"]["depth"])

    def answer_words(self, question: Question) -> list[str]:
        """The answers as the model gives them, since a label may be just a number."""
        provenance = self.asked(question)
        answers = provenance.get("paraphrase", {}).get("answers", {})
        return [answers.get(label, label) for label in provenance["labels"]]

    def paraphrases(self, model: str, pair: Pair) -> list[Question]:
        """A model's questions for a data set and query, with the main paraphrase first."""
        return [
            question
            for question in self.questions
            if question.model == model and pair_of(question) == pair
        ]

    def across_models(self) -> list[list[Question]]:
        """The questions, in sets that differ only in their model."""
        question_sets: dict[tuple[Pair, str], list[Question]] = {}
        for question in self.questions:
            question_sets.setdefault((pair_of(question), question.paraphrase), []).append(question)
        return list(question_sets.values())

    def main_paraphrase(self, question: Question) -> Question:
        """The question with the same model, data set and query that has the main paraphrase."""
        return self.paraphrases(question.model, pair_of(question))[0]

    @property
    def main_questions(self) -> list[Question]:
        return [
            question for question in self.questions if question == self.main_paraphrase(question)
        ]

    @property
    def questions_with_replies(self) -> list[Question]:
        return [question for question in self.questions if "replies" in self.asked(question)]

    def of_kind(self, *kinds: str) -> list[str]:
        """The study's methods that are of one of these kinds."""
        return [method for method, kind in self.kinds.items() if kind in kinds]

    def controls_of(self, question: Question, method: str) -> list[Cell]:
        return [
            cell for cell in self.controls if cell.question == question and cell.method == method
        ]

    def method_metrics(self, question: Question, method: str) -> pl.DataFrame:
        """The rows of `metrics` for one question and method."""
        return for_question(self.metrics, question).filter(method=method)

    def at_middle(self, question: Question, method: str) -> pl.DataFrame:
        """The method's row at the layer nearest the middle, or no row if it has no such cell."""
        distance = (pl.col("layer") - middle_layer(self.depth(question))).abs()
        return self.method_metrics(question, method).sort(distance, "layer").head(1)

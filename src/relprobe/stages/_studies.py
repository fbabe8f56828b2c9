"""The base class and the inputs of the stages that summarise a study."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from relprobe.config import Method
from relprobe.plan.grid import Grid
from relprobe.report.contents import traits_of
from relprobe.stages import BatchKey, Cost, Spec, Stage
from relprobe.stages.extract_answers import StoredRows
from relprobe.stages.fit_probe import CellStage, ProbeCell, probe_cell
from relprobe.stages.intervene import any_cell
from relprobe.stages.read_texts import Texts
from relprobe.stages.score_model import ModelScores
from relprobe.storage.paths import Cell, Question
from relprobe.storage.privacy import shareable
from relprobe.storage.stamps import Record

if TYPE_CHECKING:
    from relprobe.report.results import Results

# Estimates for a job's resource request.
_BASE_MEGABYTES = 3_000
_MEGABYTES_PER_FEATURE_VALUE = 4e-6
_MEGABYTES_PER_ROW = 2e-3
_BASE_MINUTES = 6
_CONTROL_ROWS_PER_MINUTE = 5e6


class StudyInputs(Spec):
    """The questions and cells that a study selects, and the rows of those questions."""

    name: str
    questions: Sequence[Question]
    cells: Sequence[Cell]
    controls: Sequence[Cell]
    probe: str
    show_texts: bool
    methods: dict[str, Method]
    credits: dict[str, str | None]
    texts: Sequence[Texts]
    stored: Sequence[StoredRows]
    scores: Sequence[ModelScores]
    traits: Sequence[str]
    evaluated: Sequence[str] = ()
    """The data sets of `evaluate`."""
    shares_of_reply: dict[str, float] | None = None
    """The share of a reply that is read, for each method that reads one."""

    @classmethod
    def from_config(cls, grid: Grid, study: str) -> Self:
        entry = grid.study(study)
        questions, cells, controls = grid.selection(study)
        method_names = dict.fromkeys([*entry.methods, *(cell.method for cell in cells)])
        datasets = [*entry.pairs, *entry.evaluate]
        shares_of_reply = {
            name: share
            for name in dict.fromkeys(cell.method for cell in (*cells, *controls))
            if (share := grid.share_of_reply(grid.methods[name])) is not None
        }
        return cls(
            name=study,
            questions=questions,
            cells=cells,
            controls=controls,
            probe=entry.probe,
            show_texts=entry.show_texts,
            traits=traits_of(
                [grid.methods[cell.method] for cell in cells], map(grid.paraphrase, questions)
            ),
            methods={name: grid.methods[name] for name in method_names},
            credits={dataset: grid.dataset(dataset).credit for dataset in datasets},
            texts=[Texts.from_config(grid, dataset) for dataset in datasets],
            stored=[StoredRows.from_config(grid, question) for question in questions],
            scores=[ModelScores.from_config(grid, question) for question in questions],
            evaluated=tuple(entry.evaluate),
            shares_of_reply=shares_of_reply or None,
        )

    @property
    def seed(self) -> int:
        return self.stored[0].contexts.seed

    def stored_by_question(self) -> dict[Question, StoredRows]:
        return dict(zip(self.questions, self.stored, strict=True))

    def most_rows(self) -> int:
        """The number of rows in the study's largest data set."""
        return max(texts.size().rows for texts in self.texts)


class SelectedCells(Spec):
    """The cells of the methods that a study selects."""

    stages: Sequence[CellStage]

    @classmethod
    def from_config(cls, grid: Grid, study: str) -> Self:
        return cls(stages=[any_cell(grid, cell) for cell in grid.selection(study).cells])


class ControlCells(Spec):
    """The cells that a study's verdicts depend on."""

    stages: Sequence[ProbeCell]

    @classmethod
    def from_config(cls, grid: Grid, study: str) -> Self:
        return cls(stages=[probe_cell(grid, cell) for cell in grid.selection(study).controls])


class StudyStage(Stage):
    """A stage that summarises a study. Its `version` covers the code that such stages share."""

    version = 4
    version_key = "_studies.StudyStage"

    study: str
    outline: StudyInputs

    @classmethod
    def of_study(cls, grid: Grid, study: str) -> list[Stage]:
        return [cls.from_config(grid, study)]

    def batch(self, cores: int | None) -> BatchKey:
        return BatchKey("sum_up", self.study)

    def results(self) -> "Results":
        from relprobe.report.results import Results

        outline = self.outline
        stored = outline.stored_by_question()
        shares = outline.shares_of_reply or {}
        return Results(
            name=self.study,
            questions=list(outline.questions),
            cells=list(outline.cells),
            controls=list(outline.controls),
            probe=outline.probe,
            settings=outline.methods,
            credits=outline.credits,
            seed=outline.seed,
            rows=lambda question: stored[question].rows,
            rows_of=lambda cell: stored[cell.question].rows_at(shares.get(cell.method)),
            outcomes=lambda question: stored[question].answers.outcomes,
            asked=lambda question: self._shareable_provenance(stored[question]),
            show_texts=outline.show_texts,
            readable={path: stage.digest for stage in self.sources for path in stage.paths},
            digest=self.digest,
            evaluated=outline.evaluated,
            traits=outline.traits,
        )

    def provenance(self) -> Record:
        provenance_by_question = {
            str(question): self._shareable_provenance(stored)
            for question, stored in self.outline.stored_by_question().items()
        }
        return {"study": self.study, "seed": self.outline.seed, "questions": provenance_by_question}

    def _shareable_provenance(self, stored: StoredRows) -> Record:
        return shareable(stored.answers.provenance, self.outline.show_texts)

    def cost(self) -> Cost:
        rows = self.outline.most_rows()
        width = max(stored.answers.parts[0].network.shape.width for stored in self.outline.stored)
        megabytes_per_row = width * _MEGABYTES_PER_FEATURE_VALUE + _MEGABYTES_PER_ROW
        return Cost(
            megabytes=_BASE_MEGABYTES + rows * megabytes_per_row,
            minutes=_BASE_MINUTES + len(self.outline.controls) * rows / _CONTROL_ROWS_PER_MINUTE,
        )

"""The data sets of a study's `evaluate`, whose rows are all test rows."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, Self

from relprobe.arrays import Array
from relprobe.config.values import fold
from relprobe.errors import InputError, listing, located
from relprobe.plan.evaluation import evaluated_questions
from relprobe.plan.grid import Grid
from relprobe.scoring.detection import Detector
from relprobe.stages import Spec
from relprobe.stages._stored_activations import StoredActivations
from relprobe.stages._studies import ControlCells, SelectedCells
from relprobe.stages.extract_answers import StoredAnswers
from relprobe.stages.fit_probe import ProbeCell
from relprobe.stages.read_texts import Texts
from relprobe.storage.paths import Question

if TYPE_CHECKING:
    from relprobe.data.rows import Rows


class Applied(NamedTuple):
    """A probe's predictions for the test rows of a question."""

    probe: ProbeCell
    question: Question
    rows: "Rows"
    predicted: Array
    detector: Detector | None
    converged: bool


class Evaluation(Spec):
    """The probes of one of a study's questions, and one data set that they are applied to."""

    question: Question
    """The probes' question, but about that data set."""
    probes: Sequence[ProbeCell]
    texts: Texts
    answers: StoredAnswers | None
    """It is `None` if no model is asked, since the data set need not have every label."""
    activations: dict[str, StoredActivations]
    """What each method with a layer reads, by its name."""

    @classmethod
    def from_config(cls, grid: Grid, study: str, source: Question, question: Question) -> Self:
        cells = (
            *ControlCells.from_config(grid, study).stages,
            *SelectedCells.from_config(grid, study).stages,
        )
        probes = [
            cell
            for cell in dict.fromkeys(cells)
            if isinstance(cell, ProbeCell) and cell.question == source and not cell.settings.is_null
        ]
        with located(f"studies.{study}.evaluate"):
            activations = {
                probe.method: StoredActivations.read_by(grid, question, probe.settings)
                for probe in probes
                if probe.layer is not None
            }
        is_asked = grid.paraphrase(question).source == "model"
        return cls(
            question=question,
            probes=probes,
            texts=Texts.from_config(grid, question.dataset),
            answers=StoredAnswers.from_config(grid, question) if is_asked else None,
            activations=activations,
        )

    @classmethod
    def of_study(cls, grid: Grid, study: str) -> tuple[Self, ...]:
        return tuple(
            cls.from_config(grid, study, source, question)
            for source in grid.selection(study).questions
            for question in evaluated_questions(grid, study, source)
        )

    def rows(self, share_of_reply: float | None) -> "Rows":
        """The rows with their answers, or a row for each reply, all in the test part."""
        import polars as pl

        from relprobe.data.answer_keys import answers_from_data
        from relprobe.data.rows import Rows

        table = self.texts.table()
        source = self.probes[0].stored
        labels = source.rows.labels
        if self.answers:
            rows = self.answers.rows(table, share_of_reply)
        else:
            paraphrase = source.answers.paraphrase
            if paraphrase.source == "labels":
                answers = dict(zip(labels, labels, strict=True))
                paraphrase = paraphrase.model_copy(update={"answers": answers})
            answered = answers_from_data(paraphrase, table, table, self.question.dataset)
            rows = Rows.as_asked(table, answered, paraphrase)
        if set(map(fold, rows.labels)) != set(map(fold, labels)):
            raise InputError(
                f"its labels give the answers {listing(rows.labels)}, and the probes have "
                f"{listing(labels)}. List those under the paraphrase's `answers`."
            )
        if not len(rows.all):
            raise InputError("no row has a label, and `from: labels` has nothing else to score by.")
        return rows.split_as(rows.whole_table.with_columns(split=pl.lit("test"), validation=False))

    def applied(self) -> Iterator[Applied]:
        from relprobe.analysis.predictions import predictions

        rows_at = cache(self.rows)
        for probe in self.probes:
            with located(f"evaluating on {self.question}"):
                rows = rows_at(probe.stored.share_of_reply)
            if probe.layer is None:
                inputs = rows.texts(rows.test)
            else:
                inputs = self.activations[probe.method].read(probe.layer, rows.test.ids)
            weights = probe.read_weights()
            predicted = predictions(probe.settings.kind, weights, inputs)
            detector = Detector.among(weights)
            yield Applied(probe, self.question, rows, predicted, detector, probe.read_convergence())

"""When is the answer settled? Reads points along the replies, and cross-validates a probe there."""

from collections.abc import Sequence
from dataclasses import field
from functools import partial
from typing import Self

from relprobe.errors import InputError, located
from relprobe.plan.grid import Grid
from relprobe.plan.timings import Timings
from relprobe.probes import Features, klrp, lexical
from relprobe.stages import BatchKey, Cost, Spec, Stage
from relprobe.stages._shards import Shard, shard_count
from relprobe.stages.cross_fit import cross_fitting_batch, question_number
from relprobe.stages.extract_activations import Activations
from relprobe.stages.extract_answers import StoredRows
from relprobe.stages.fit_probe import CellStage, fitting_cost
from relprobe.stages.generate_replies import Generations
from relprobe.storage import paths, stamps
from relprobe.storage.paths import Question
from relprobe.storage.privacy import shareable

_FITS = 150  # for five points, five folds, and five layers and n-grams; it sizes a job's request


def _column(share: float, layer: int) -> str:
    return f"at_{share:g}_layer_{layer}"


class ReplyPoints(Shard):
    """The residual stream before each reply and at four points along it, at five layers."""

    rule = "extract_along_replies"
    outputs = (paths.ALONG_REPLIES,)
    uses = (Activations,)

    question: Question
    generations: Generations

    @classmethod
    def from_config(cls, grid: Grid, question: Question, part: int) -> Self:
        generations = Generations.from_config(grid, question, part)
        return cls(
            question=question,
            part=part,
            network=generations.network,
            texts=generations.texts,
            shards=generations.shards,
            generations=generations,
        )

    def run(self) -> None:
        from relprobe.analysis.replying import vectors_along_replies
        from relprobe.data.replies import SHARES_OF_REPLY
        from relprobe.storage import store

        prompter = self.generations.wording.prompter(self.network, self.texts.table())
        model = self.network.model
        samples = self.generations.by_sample()
        layers = paths.layers_along_replies(model.depth)
        columns = [_column(share, layer) for share in SHARES_OF_REPLY for layer in layers]
        chunks = vectors_along_replies(model, prompter, samples, self.title, self.prepare_folder())
        flat_chunks = (chunk.reshape(len(chunk), len(columns), -1) for chunk in chunks)
        ids = samples["id"].to_numpy()
        provenance = self.provenance(model)
        store.write_vectors(self.target, ids, columns, flat_chunks, provenance, self.lineage)

    @property
    def batch_order(self) -> tuple[int]:
        return (1,)

    def cost(self) -> Cost:
        return self.generations.reading_cost()

    def measured_seconds(self, timings: Timings) -> float | None:
        return timings.asking(self.question, 1 / self.shards)


class Settling(Stage):
    rule = "settle_answers"
    outputs = (paths.SETTLING,)
    uses = (CellStage, klrp.Settings, lexical.Settings)

    study: str
    question: Question
    folds: int | None
    stored: StoredRows
    points: Sequence[ReplyPoints]
    number: int = field(compare=False)
    """The question's index in the study, which spreads the questions over the cores."""

    @classmethod
    def from_config(cls, grid: Grid, study: str, question: Question) -> Self:
        number = question_number(grid, study, question)
        parts = range(shard_count(grid, question.dataset))
        return cls(
            study=study,
            question=question,
            folds=grid.study(study).folds,
            stored=StoredRows.from_config(grid, question),
            points=[ReplyPoints.from_config(grid, question, part) for part in parts],
            number=number,
        )

    def run(self) -> None:
        from relprobe.analysis.settling import settling_curve
        from relprobe.storage import store

        def features(share: float, layer: int) -> Features:
            targets = [part.target for part in self.points]
            return partial(store.read_vectors, targets, _column(share, layer))

        contexts = self.stored.contexts
        paraphrase = self.points[0].generations.wording.paraphrase
        with located(f"studies.{self.study}.folds, for {self.question}"):
            curve = settling_curve(
                self.stored.rows_at,
                features,
                paths.layers_along_replies(self.points[0].network.depth),
                self.folds,
                contexts.seed,
                paraphrase.names(contexts.texts.entry.named),
            )
        provenance = shareable(self.stored.answers.provenance, show_texts=False)
        stamps.write_json(self.target, {"curve": curve}, provenance, self.lineage)

    def batch(self, cores: int | None) -> BatchKey | None:
        # The question's verdict is on the core before.
        return cross_fitting_batch(self.study, self.number + 1, cores)

    def cost(self) -> Cost:
        return fitting_cost(self.stored, _FITS * klrp.Settings.passes)


class Settlings(Spec):
    """The curve of each of a study's questions that has replies."""

    stages: Sequence[Settling]

    @classmethod
    def from_config(cls, grid: Grid, study: str) -> Self:
        questions = grid.questions_with_replies(study)
        if not questions:
            raise InputError(f"No paraphrase of the study `{study}` has `generate`.")
        return cls(stages=[Settling.from_config(grid, study, question) for question in questions])

"""The steps of `relprobe.probe` that run the model. An `Analysis` takes the others."""

from functools import cache, cached_property
from typing import Any

import numpy as np
import polars as pl

from relprobe.analysis import steps
from relprobe.analysis.fit_cell import FittedCell, Layer, fit_cell
from relprobe.analysis.wording_trial import prompter_for
from relprobe.api.analysis import QUESTION, STUDY, Analysis, LayerVectors, Plan
from relprobe.api.arguments import Source, census_warnings
from relprobe.api.session_replies import SessionReplies
from relprobe.api.vector_memory import remembered_vectors
from relprobe.arrays import Array
from relprobe.config import Intervention, Method, Representation, load_config
from relprobe.data.answer_keys import answers_from_data, check_labels_have_answers
from relprobe.data.context import contexts_of
from relprobe.data.rows import Rows
from relprobe.data.split import split
from relprobe.data.texts import ReadRows, texts_from
from relprobe.errors import InputError
from relprobe.lm import sites
from relprobe.lm.model import LanguageModel
from relprobe.lm.prompt import Prompter
from relprobe.plan.grid import Grid
from relprobe.probes import Weights
from relprobe.probes._jacobians import JacobianMethod, inputs_at
from relprobe.scoring.scores import Answered, question_warnings
from relprobe.storage.paths import Cell


class Session:
    """The state of one call of `relprobe.probe`. `run` computes its results."""

    def __init__(
        self, source: Source, model: LanguageModel, config: dict[str, Any], input_rows: pl.DataFrame
    ) -> None:
        """`input_rows` holds the user's rows, as a data set's reader would give them."""
        self.source = source
        self.config = config
        self.input_rows = input_rows
        self.grid = Grid(load_config((), config))
        self.fingerprint = source.fingerprint
        self.model_record = model.describe()
        self.vectors: dict[str, Array] = {}
        """The vectors of each representation, as rows × layers × width."""
        self.reading_warnings: dict[str, list[str]] = {}
        self.replies: SessionReplies | None = None
        self._model = model
        self._seed = self.grid.config.seed
        self._paraphrase = self.grid.paraphrase(QUESTION)
        self._jacobians = cache(self._extract_jacobians)
        self._plan = self._make_plan()

        for name in self.grid.study(STUDY).methods:
            if reason := self.grid.obstacle(QUESTION, self.grid.methods[name]):
                raise InputError(f"`{name}` cannot run: {reason}.")
        dataset = self.grid.dataset(QUESTION.dataset)
        texts, self._census = texts_from(ReadRows(input_rows), dataset)
        self._table = split(texts, self._seed)
        # These labels were given for this very query, so it is a mistake if they do not suit it.
        if (answers := self._paraphrase.answers) and not self._paraphrase.grade:
            check_labels_have_answers(self._table, list(answers), "labels")

    def _make_plan(self) -> Plan:
        study = self.grid.study(STUDY)
        selection = self.grid.selection(STUDY)
        within = self.grid.representation(self.grid.methods[study.probe].reads).within
        dataset = self.grid.dataset(QUESTION.dataset)
        return Plan(
            methods=self.grid.methods,
            cells=selection.cells,
            controls=selection.controls,
            folds=study.folds,
            seed=self._seed,
            fields_seen=self._paraphrase.fields_seen(dataset.named, within),
        )

    def run(self) -> None:
        """Compute everything that needs the model, which may be available only during this call."""
        representations = self._checked_representations()
        contexts = contexts_of(self._table)
        for name, reads in representations.items():
            self.reading_warnings[name] = steps.reading_warnings(
                self._model.tokens, contexts, reads
            )

        self.answered = self._answers()
        self.rows = self._rows()
        for name, reads in representations.items():
            prompter = None if reads.within == "context" else self._prompter
            table = (
                self.replies.samples if self.replies and reads.within == "reply" else self._table
            )
            self.vectors[name] = remembered_vectors(
                self.source, self._model, contexts_of(table), reads, prompter, name
            )
        self.analysis = Analysis(
            self._plan, self.rows, self._vectors_by_method(), self._fit_with_model
        )
        self.analysis.run()
        if self.replies:
            self.replies.find_settling(self._plan.folds, self._seed)

    def _checked_representations(self) -> dict[str, Representation]:
        """The representations that the cells read, by name. It checks that their sites exist."""
        representations = {}
        for cell in self._plan.all_cells:
            if cell.layer is not None:
                name = self.grid.reads(QUESTION, self.grid.methods[cell.method])
                representations[name] = self.grid.representation(name)
                sites.layout(self._model, representations[name].site).width_at(cell.layer)
        return representations

    def _vectors_by_method(self) -> dict[str, LayerVectors]:
        vectors_by_method = {}
        for name, vectors in self.vectors.items():
            reads = self.grid.representation(name)
            rows = self._rows_reading(reads)
            layout = sites.layout(self._model, reads.site)
            by_layer = {layer: vectors[:, layer, :width] for layer, width in layout.widths.items()}
            for method_name, method in self.grid.methods.items():
                if self.grid.reads(QUESTION, method) == name:
                    vectors_by_method[method_name] = LayerVectors(rows, by_layer, layout.n_heads)
        return vectors_by_method

    @property
    def contexts(self) -> pl.DataFrame:
        """The texts with their split."""
        return self._table

    @property
    def warnings(self) -> list[str]:
        lines = census_warnings(self._census)
        for representation_warnings in self.reading_warnings.values():
            lines += representation_warnings
        lines += question_warnings("This query", self.answered.asked, self.analysis.model_scores)
        return list(dict.fromkeys(lines))

    @cached_property
    def _prompter(self) -> Prompter:
        return prompter_for(self._model.tokens, self._paraphrase, self._table, "labels")

    def _answers(self) -> Answered:
        if self._paraphrase.source != "model":
            return answers_from_data(self._paraphrase, self._table, self._table, "labels")
        if self._paraphrase.generate:
            self.replies = SessionReplies(
                self._model, self._prompter, self._paraphrase, self._table
            )
            return self.replies.outcomes.answered()
        return steps.answers_from_model(self._model, self._prompter, self._table, "answers")

    def _rows(self) -> Rows:
        if self.replies:
            return self.replies.rows_at(None)
        return Rows.as_asked(self._table, self.answered, self._paraphrase)

    def _rows_reading(self, reads: Representation) -> Rows:
        """The rows of the probes that read this representation."""
        return self.replies.rows_at(reads.share_of_reply) if self.replies else self.rows

    def _fit_with_model(self, cell: Cell, features: Layer) -> FittedCell:
        method = self.grid.methods[cell.method]
        layer = cell.layer or 0
        if not isinstance(method, Intervention):
            extra = self._extra(method, layer)
            return fit_cell(self.rows, method, features, self._seed, extra=extra)
        probe: Weights = {}
        if "probe" in method.needs:
            probe = self.analysis.fit_once(cell._replace(method="klrp")).weights
        values = steps.intervene(
            method, self._model, self._prompter, self.rows, layer, features, probe, self._seed
        )
        return FittedCell(values, weights={}, test_predictions=np.empty(0))

    def _extra(self, method: Method, layer: int) -> Weights:
        """The final representations or the Jacobians, whichever the method needs."""
        if "finals" in method.needs:
            return self._final_states
        if not isinstance(method, JacobianMethod):
            return {}
        depth = self._model.depth
        arrays = self._jacobians(method.samples, method.jacobian_layers(layer, depth))
        return inputs_at(layer, depth, lambda names: {name: arrays[name] for name in names})

    def _extract_jacobians(self, samples: int, reach: str) -> Weights:
        return steps.jacobians(
            self._model, self._prompter, self._table, samples, reach, self._seed, "Jacobians"
        )

    @cached_property
    def _final_states(self) -> Weights:
        head, chunks = steps.final_states(self._model, self._prompter, self._table, "final states")
        states = np.concatenate([*chunks])[:, 0]
        return head | {"finals": states[self.rows.places(self.rows.train.ids)]}

"""A study of one question in memory. It takes the workflow's steps, and writes no file."""

from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np
import polars as pl

from relprobe.analysis import steps
from relprobe.analysis.fit_cell import FittedCell, Layer, fit_cell
from relprobe.analysis.verdicts.crossfit import cross_fit
from relprobe.analysis.wording_trial import prompter_for
from relprobe.api.arguments import Source
from relprobe.api.session_replies import SessionReplies
from relprobe.api.vector_memory import remembered_vectors
from relprobe.arrays import Array
from relprobe.config import Intervention, Method, Representation, load_config
from relprobe.data.answer_keys import answers_from_labels, check_labels_have_answers
from relprobe.data.context import contexts_of
from relprobe.data.rows import Rows
from relprobe.data.split import split
from relprobe.data.texts import ReadRows, texts_from
from relprobe.errors import InputError
from relprobe.lm.model import LanguageModel
from relprobe.lm.prompt import Prompter
from relprobe.plan.grid import Grid
from relprobe.probes import Fit, Weights
from relprobe.probes._jacobians import JacobianMethod, inputs_at
from relprobe.progress import progress
from relprobe.scoring.scores import Answered, model_scores, question_warnings
from relprobe.storage.paths import Cell, Question

STUDY = "notebook"
QUESTION = Question("model", "texts", "query", "asked")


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
        self.selection = self.grid.selection(STUDY)
        self.fingerprint = source.fingerprint
        self.model_record = model.describe()
        self.fitted: dict[Cell, FittedCell] = {}
        self.vectors: dict[str, Array] = {}
        """The vectors of each representation, as rows × layers × width."""
        self.reading_warnings: dict[str, list[str]] = {}
        self.replies: SessionReplies | None = None
        self._model = model
        self._seed = self.grid.config.seed
        self._paraphrase = self.grid.paraphrase(QUESTION)
        self._jacobians = cache(self._extract_jacobians)
        self._layer = lru_cache(1)(self._read_layer)

        for name in self.grid.study(STUDY).methods:
            if reason := self.grid.obstacle(QUESTION, self.grid.methods[name]):
                raise InputError(f"`{name}` cannot run: {reason}.")
        dataset = self.grid.dataset(QUESTION.dataset)
        texts, self._census = texts_from(ReadRows(input_rows), dataset)
        self._table = split(texts, self._seed)
        # These labels were given for this very query, so it is a mistake if they do not suit it.
        if (answers := self._paraphrase.answers) and not self._paraphrase.grade:
            check_labels_have_answers(self._table, list(answers), "labels")

    def run(self) -> None:
        """Compute everything that needs the model, which may be available only during this call."""
        cells = sorted(
            {*self.selection.cells, *self.selection.controls},
            key=lambda cell: (cell.layer or 0, cell.method),
        )
        representations = self._representations_read_by(cells)
        contexts = contexts_of(self._table)
        for name, reads in representations.items():
            self.reading_warnings[name] = steps.reading_warnings(
                self._model.tokens, contexts, reads
            )

        self.answered = self._answers()
        self.rows = self._rows()
        self.model_scores = model_scores(self.rows.all, self.rows.ratings, self.rows.token_mass)
        for name, reads in representations.items():
            prompter = None if reads.within == "context" else self._prompter
            table = self.replies.samples if self.replies and reads.within == "reply" else self._table
            self.vectors[name] = remembered_vectors(
                self.source, self._model, contexts_of(table), reads, prompter, name
            )
        with progress("cells", len(cells) + 1, "cell") as bar:
            for cell in cells:
                self._fit_once(cell)
                bar.update()
            self.evidence = self._cross_fit()
            bar.update()
        if self.replies:
            self.replies.find_settling(self.grid.study(STUDY).folds, self._seed)

    def _representations_read_by(self, cells: list[Cell]) -> dict[str, Representation]:
        methods = [self.grid.methods[cell.method] for cell in cells if cell.layer is not None]
        names = dict.fromkeys(self.grid.reads(QUESTION, method) for method in methods)
        return {name: self.grid.representation(name) for name in names}

    @property
    def contexts(self) -> pl.DataFrame:
        """The texts with their split."""
        return self._table

    @property
    def warnings(self) -> list[str]:
        lines = list(self._census["warnings"])
        if n_empty := self._census["dropped"]["empty"]:
            lines.append(f"{n_empty:,} texts are empty, and were left out.")
        for representation_warnings in self.reading_warnings.values():
            lines += representation_warnings
        lines += question_warnings("This query", self.answered.asked, self.model_scores)
        return list(dict.fromkeys(lines))

    @cached_property
    def _prompter(self) -> Prompter:
        return prompter_for(self._model.tokens, self._paraphrase, self._table, "labels")

    def _answers(self) -> Answered:
        if self._paraphrase.source == "labels":
            return answers_from_labels(self._paraphrase, self._table, self._table, "labels")
        if self._paraphrase.generate:
            self.replies = SessionReplies(self._model, self._prompter, self._paraphrase, self._table)
            return self.replies.outcomes.answered()
        return steps.answers_from_model(self._model, self._prompter, self._table, "answers")

    def _rows(self) -> Rows:
        if self.replies:
            return self.replies.rows_at(None)
        return Rows.as_asked(self._table, self.answered, self._paraphrase)

    def rows_reading(self, representation: str) -> Rows:
        """The rows of the probes that read this representation."""
        share = self.grid.representation(representation).share_of_reply
        return self.replies.rows_at(share) if self.replies else self.rows

    def _features(self, method: Method, layer: int) -> Layer:
        return self._layer(self.grid.reads(QUESTION, method), layer)

    def _read_layer(self, representation: str, layer: int) -> Layer:
        ids = self.rows_reading(representation).whole_table["id"].to_numpy()
        return Layer(lambda _: self.vectors[representation][:, layer], ids)

    def _fit_once(self, cell: Cell) -> FittedCell:
        if cell not in self.fitted:
            self.fitted[cell] = self._fit(cell)
        return self.fitted[cell]

    def _fit(self, cell: Cell) -> FittedCell:
        method = self.grid.methods[cell.method]
        layer = cell.layer
        if layer is None:
            return fit_cell(self.rows, method, None, self._seed)
        features = self._features(method, layer)
        if not isinstance(method, Intervention):
            extra = self._extra(method, layer)
            rows = self.rows_reading(method.reads)
            return fit_cell(rows, method, features, self._seed, extra=extra)
        probe: Weights = {}
        if "probe" in method.needs:
            probe = self._fit_once(cell._replace(method="klrp")).weights
        values = steps.intervene(
            method, self._model, self._prompter, self.rows, layer, features, probe, self._seed
        )
        return FittedCell(values, weights={}, test_log_probs=np.empty(0))

    def _extra(self, method: Method, layer: int) -> Weights:
        """The final representations or the Jacobians, if the method needs them."""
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

    def _cross_fit(self) -> dict[str, Array]:
        study = self.grid.study(STUDY)
        judged = self.grid.methods[study.probe]
        cells = (cell for cell in self.selection.controls if cell.method == study.probe)
        fitted_by_layer = {cell.layer or 0: self.fitted[cell] for cell in cells}

        def cell_fit(layer: int) -> Fit:
            fitted = fitted_by_layer[layer]
            return Fit(fitted.weights, notes=fitted.values)

        within = self.grid.representation(judged.reads).within
        dataset = self.grid.dataset(QUESTION.dataset)
        fields = self._paraphrase.fields_seen(dataset.named, within)
        features = partial(self._features, judged)
        layers = list(fitted_by_layer)
        rows = self.rows_reading(judged.reads)
        return cross_fit(rows, judged, features, layers, study.folds, self._seed, cell_fit, fields)

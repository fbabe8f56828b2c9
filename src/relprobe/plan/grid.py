"""Which cells exist, and which of them a study selects."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from relprobe.config import (
    Config,
    Dataset,
    Layers,
    Method,
    Model,
    Paraphrase,
    Representation,
    Study,
)
from relprobe.data.download import checksum
from relprobe.errors import InputError, Mistakes, located, look_up
from relprobe.plan import catalogue, sources
from relprobe.plan.skips import Skips
from relprobe.storage.paths import MODEL, Cell, Question, middle_layer, named_layers

VERDICT_METHODS = ("klrp", "random", "constant", "lexical")
FOR_NUMBERS = "least-squares"
RESERVED = ("preflight",)
_BEFORE_THE_BLOCKS = "it reads a site inside a block, and the first block is layer 1"


def null_for(reads: str) -> str:
    """The name of the permutation baseline (`random`) that reads this representation."""
    return "random" if reads == "last" else f"random-{reads}"


def checksums_key(dataset: str) -> str:
    """The key of the checksums of a data set's files in `Grid.checksums_by_key`."""
    return f"datasets.{dataset}.files"


def weights_key(source: str) -> str:
    """The key of the digest of a model's folder in `Grid.checksums_by_key`."""
    return f"models.{source}"


class Selection(NamedTuple):
    """The questions and cells of a study."""

    questions: list[Question]
    cells: list[Cell]
    controls: list[Cell]
    """The cells for the verdicts: the probe, its permutation baseline, `constant` and `lexical`."""


def _methods_of(config: Config) -> dict[str, Method]:
    """The settings of the config's methods, and of a permutation baseline per representation."""
    entries = dict(config.methods)
    for representation in config.representations:
        entries.setdefault(null_for(representation), {"kind": "random", "reads": representation})
    return {name: catalogue.settings(name, entry) for name, entry in entries.items()}


def _with_defaults_for_numbers(study: Study) -> Study:
    """The study with `least-squares` where it has `klrp` only by default."""
    if study.methods == Study.model_fields["methods"].default:
        study = study.model_copy(update={"methods": [FOR_NUMBERS, "random"]})
    if study.probe == "klrp" and "klrp" not in study.methods:
        study = study.model_copy(update={"probe": FOR_NUMBERS})
    return study


class Grid:
    """All the cells that a config defines, with cached look-ups of its models and data."""

    def __init__(
        self,
        config: Config,
        checksums: dict[str, Any] | None = None,
        command: str = "snakemake -j4 --",
    ) -> None:
        self.config = config
        self.command = command
        """The command that builds a target of this config, when run in the working folder."""
        self.checksums_by_key = checksums or {}
        """The checksums of the data sets and models that have been used so far."""
        self.stages: dict[Any, Any] = {}
        """The stages that have been planned."""
        self.methods = _methods_of(config)
        self.paraphrase = cache(self._paraphrase)
        self.shape = cache(self._shape)
        self.selection = cache(self._selection)
        self._check_built_in_names()
        self._check_heads_are_read()

    def _check_built_in_names(self) -> None:
        """Raise if the config changes the meaning of a name that the workflow relies on."""
        for name in VERDICT_METHODS:
            method = self.methods[name]
            if method.kind != name or method.reads != "last":
                raise InputError(
                    f"methods.{name}: verdicts need it to be of kind `{name}`, and to read `last`."
                )
        if self.config.representations["last"].model_dump(exclude_defaults=True):
            raise InputError(
                "representations.last: that name is reserved for the last token. Choose another."
            )

    def _check_heads_are_read(self) -> None:
        for name, method in self.methods.items():
            if method.per_head and self.representation(method.reads).site != "heads":
                raise InputError(
                    f"methods.{name}: `per_head` needs a representation with `site: heads`, and "
                    f"`{method.reads}` is not one. Set `reads` to `heads`."
                )

    def model(self, name: str) -> Model:
        return look_up("model", name, self.config.models)

    def dataset(self, name: str) -> Dataset:
        return look_up("data set", name, self.config.datasets)

    def method(self, name: str) -> Method:
        return look_up("method", name, self.methods)

    def study(self, name: str) -> Study:
        study = look_up("study", name, self.config.studies)
        return _with_defaults_for_numbers(study) if self._asks_only_numbers(study) else study

    def _asks_only_numbers(self, study: Study) -> bool:
        return all(
            paraphrase.target == "numbers"
            for queries in study.pairs.values()
            for query in queries
            for name, paraphrase in self.config.queries[query].items()
            if name in self._paraphrase_names(study, query)
        )

    def _paraphrase(self, question: Question) -> Paraphrase:
        query = look_up("query", question.query, self.config.queries)
        paraphrase = look_up(f"{question.query} paraphrase", question.paraphrase, query)
        dataset = self.dataset(question.dataset)
        with located(f"queries.{question.query}.{question.paraphrase}"):
            catalogue.check_paraphrase(paraphrase, dataset, question.dataset)
        return paraphrase

    def representation(self, name: str) -> Representation:
        return look_up("representation", name, self.config.representations)

    def reads(self, question: Question, method: Method) -> str:
        """The name of the representation that the method reads for this question."""
        return method.representation(self.paraphrase(question).starts_with_context)

    def share_of_reply(self, method: Method) -> float | None:
        """The share of each reply that the method reads, or `None` if it reads no reply."""
        return self.representation(method.reads).share_of_reply

    def questions_with_replies(self, study: str) -> list[Question]:
        questions = self.selection(study).questions
        return [question for question in questions if self.paraphrase(question).generate]

    def checksums(self, dataset: str) -> list[str]:
        """The checksums of a data set's files.

        Files are identified by their content, so touching one or moving `data_dir` reruns nothing.
        """
        key = checksums_key(dataset)
        if key not in self.checksums_by_key:
            files = self.dataset(dataset).files
            with located(key):
                self.checksums_by_key[key] = [
                    checksum(file, self.config.data_dir) for file in files
                ]
        return list(self.checksums_by_key[key])

    def origin(self, model: str) -> sources.Origin:
        """The weights that a model's name refers to."""
        entry = self.model(model)
        model_record = MODEL.format(model=model)
        with located(f"models.{model}"):
            return sources.origin(entry.source, entry.revision, self._folder_content, model_record)

    def _folder_content(self, source: str) -> str | None:
        key = weights_key(source)
        if key not in self.checksums_by_key:
            self.checksums_by_key[key] = sources.folder_content(source)
        content: str | None = self.checksums_by_key[key]
        return content

    def check_study(self, name: str, mistakes: Mistakes) -> None:
        """Collect the mistakes in a study that show only when its files and models are examined."""
        study = self.study(name)
        for model in study.models:
            with mistakes:
                self.shape(model)
        for dataset in study.evaluate:
            with mistakes:
                self.checksums(dataset)
        any_model = study.models[0]  # A paraphrase's checks do not depend on the model.
        for dataset, queries in study.pairs.items():
            with mistakes:
                self.checksums(dataset)
            for query in queries:
                for paraphrase in self._paraphrase_names(study, query):
                    with mistakes:
                        self.paraphrase(Question(any_model, dataset, query, paraphrase))

    def check(self, cell: Cell) -> Method:
        """The cell's method. Raises if the cell cannot be built."""
        question = cell.question
        method = self.method(cell.method)
        self.model(question.model)  # This raises if the model is not defined.
        if reason := self.obstacle(question, method):
            raise InputError(f"`{cell.method}` cannot run on {question}: {reason}.")
        needs_layer = "activations" in method.needs
        if not needs_layer and cell.layer is not None:
            corrected = cell._replace(layer=None)
            raise InputError(f"`{cell.method}` has no layer: ask for {corrected.target}")
        if needs_layer and cell.layer is None:
            corrected = cell._replace(layer=middle_layer(self.shape(question.model).depth))
            raise InputError(f"`{cell.method}` needs a layer, as in {corrected.target}")
        self.layers(question.model, [cell.layer or 0])  # This raises if there is no such layer.
        representation = self.representation(self.reads(question, method))
        if cell.layer is not None and cell.layer < representation.first_layer:
            raise InputError(f"`{cell.method}` cannot run at layer 0: {_BEFORE_THE_BLOCKS}.")
        return method

    def obstacle(self, question: Question, method: Method) -> str | None:
        """Why the method cannot run on this question, or `None` if it can."""
        dataset = self.dataset(question.dataset)
        paraphrase = self.paraphrase(question)
        representation = self.representation(self.reads(question, method))
        return catalogue.obstacle(method, dataset, paraphrase, representation)

    def layers(self, model: str, layers: Layers) -> list[int]:
        """The numbers of the chosen layers. Raises if the model does not have one of them."""
        depth = self.shape(model).depth
        if isinstance(layers, str):
            return named_layers(layers, depth)
        if max(layers) > depth:
            raise InputError(f"There is no layer {max(layers)}: `{model}` has layers 0 to {depth}.")
        return layers

    def _shape(self, name: str) -> sources.Shape:
        model = self.model(name)
        content = self.origin(name).content
        with located(f"models.{name}"):
            return sources.shape(model, content)

    def _selection(self, name: str) -> Selection:
        study = self.study(name)
        with located(f"studies.{name}.skip"):
            skips = Skips(study.skip, self.config, self.methods)
            questions = self._questions(study, skips)
        with located(f"studies.{name}"):
            self._check_methods_suit_replies(study, questions)
            cells = self._study_cells(study, questions)
            controls = self._control_cells(study, questions)
        cells = [cell for cell in cells if not skips.covers(*cell.question, cell.method)]
        if not cells:
            method = study.methods[0]
            reason = self.obstacle(questions[0], self.methods[method]) or "`skip` leaves it out"
            raise InputError(f"studies.{name}: `{method}` cannot run on any question: {reason}.")
        return Selection(questions, cells, controls)

    def _check_methods_suit_replies(self, study: Study, questions: list[Question]) -> None:
        """Refuse a method that replies rule out, or that needs them, if it can run nowhere."""
        all_generate = all(self.paraphrase(question).generate for question in questions)
        for name in study.methods:
            method = self.methods[name]
            if all_generate or self.share_of_reply(method) is not None:
                reasons = [self.obstacle(question, method) for question in questions]
                if all(reasons):
                    raise InputError(f"`{name}` cannot run on any question: {reasons[0]}.")

    def _paraphrase_names(self, study: Study, query: str) -> list[str]:
        return study.paraphrases.get(query) or list(self.config.queries[query])

    def _questions(self, study: Study, skips: Skips) -> list[Question]:
        """The study's questions that are not skipped. Every model must keep at least one."""
        questions = [
            Question(model, dataset, query, paraphrase)
            for model in study.models
            for dataset, queries in study.pairs.items()
            for query in queries
            for paraphrase in self._paraphrase_names(study, query)
            if not skips.covers(model, dataset, query, paraphrase)
        ]
        unused_models = set(study.models) - {question.model for question in questions}
        if unused_models:
            raise InputError(
                f"No question is left for `{min(unused_models)}`: take it out of `models`."
            )
        return questions

    def _study_cells(self, study: Study, questions: list[Question]) -> list[Cell]:
        """The cells of the study's methods, before `skip` removes any method."""
        methods = list(study.methods)
        # A probe that is chosen for the verdicts belongs in the tables too.
        if study.probe not in ("klrp", FOR_NUMBERS) and study.probe not in methods:
            methods.append(study.probe)
        cells: list[Cell] = []
        for method in methods:
            layers = study.method_layers.get(method, study.layers)
            cells += self._cells(method, self._questions_for(study, method, questions), layers)
        return cells

    def _questions_for(
        self, study: Study, method: str, questions: list[Question]
    ) -> list[Question]:
        """The questions that `method_paraphrases` leaves to a method."""
        if method not in study.method_paraphrases:
            return questions
        names = study.method_paraphrases[method]
        defined = dict.fromkeys(name for query in self.config.queries.values() for name in query)
        with located(f"method_paraphrases.{method}"):
            for name in names:
                look_up("paraphrase", name, defined)
        return [question for question in questions if question.paraphrase in names]

    def _control_cells(self, study: Study, questions: list[Question]) -> list[Cell]:
        """The cells of the verdicts' probe and of its controls, at the probe's layers."""
        layers = study.method_layers.get(study.probe, study.layers)
        cells: list[Cell] = []
        for method in self._verdict_methods(study.probe, questions):
            cells += self._cells(method, questions, layers)
        return cells

    def _cells(self, name: str, questions: list[Question], layers: Layers) -> Iterator[Cell]:
        """A method's cells, on those of the questions that it can run on."""
        method = self.methods[name]
        for question in questions:
            if self.obstacle(question, method):
                continue
            if "activations" not in method.needs:
                yield Cell(question, name, None)
            else:
                first_layer = self.representation(self.reads(question, method)).first_layer
                chosen_layers = self.layers(question.model, layers)
                if max(chosen_layers) < first_layer:
                    raise InputError(f"`{name}` cannot run at layer 0: {_BEFORE_THE_BLOCKS}.")
                for layer in chosen_layers:
                    if layer >= first_layer:
                        yield Cell(question, name, layer)

    def _verdict_methods(self, name: str, questions: list[Question]) -> list[str]:
        """The names of the verdicts' probe and its controls. Raises if verdicts cannot use it."""
        probe = self.methods[name]
        has_other_needs = bool(set(probe.needs) - {"activations", "labels"})
        if not probe.is_linear or not probe.validates or probe.is_null or has_other_needs:
            raise InputError(
                f"`probe` is `{name}`, but verdicts need a linear probe that is chosen on "
                "validation rows by KL: one of the kinds `klrp`, `least-squares`, `labels` and "
                "`mass-mean`."
            )
        baseline_name = null_for(probe.reads)
        baseline = self.methods[baseline_name]
        if baseline.kind != "random" or baseline.reads != probe.reads:
            raise InputError(
                f"`{baseline_name}` must be of kind `random` and read `{probe.reads}`."
            )
        for question in questions:
            if reason := self.obstacle(question, probe):
                raise InputError(f"its `probe` cannot run on {question}: {reason}.")
        return [name, baseline_name, "constant", "lexical"]

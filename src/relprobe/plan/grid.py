"""Which cells exist, and which of them a study selects."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple, TypeVar

from relprobe.cells import MODEL, Cell, Question, middle_layer
from relprobe.config import Config, Dataset, Layers, Method, Model, Paraphrase, Study
from relprobe.contexts.locate import checksum
from relprobe.errors import InputError, located, suggest
from relprobe.plan import catalogue, sources

VERDICT_METHODS = ("klrp", "random", "constant", "lexical")
RESERVED = ("preflight",)

Value = TypeVar("Value")


def look_up(noun: str, name: str, defined: dict[str, Value]) -> Value:
    if name not in defined:
        raise InputError(f"There is no {noun} `{name}`. {suggest(name, defined)}")
    return defined[name]


class Selection(NamedTuple):
    questions: list[Question]
    cells: list[Cell]
    controls: list[Cell]


class Grid:
    def __init__(self, config: Config, contents: dict[str, Any] | None = None) -> None:
        self.config = config
        self.contents = contents or {}
        """The checksums of the data sets and models that have been looked at."""
        self.planned: dict[Any, Any] = {}
        """The stages that have been planned."""
        self.methods = {name: catalogue.settings(name, e) for name, e in config.methods.items()}
        self.shape = cache(self._shape)
        self.selection = cache(self._selection)
        for name in VERDICT_METHODS:
            if self.methods[name].kind != name:
                raise InputError(f"methods.{name}: verdicts need it to be of kind `{name}`.")

    def model(self, name: str) -> Model:
        return look_up("model", name, self.config.models)

    def dataset(self, name: str) -> Dataset:
        return look_up("data set", name, self.config.datasets)

    def method(self, name: str) -> Method:
        return look_up("method", name, self.methods)

    def study(self, name: str) -> Study:
        return look_up("study", name, self.config.studies)

    def paraphrase(self, question: Question) -> Paraphrase:
        query = look_up("query", question.query, self.config.queries)
        paraphrase = look_up(f"{question.query} paraphrase", question.paraphrase, query)
        if paraphrase.answers is None and not self.dataset(question.dataset).label:
            raise InputError(
                f"queries.{question.query}.{question.paraphrase}: `answers: labels` needs a "
                f"`label` column, and datasets.{question.dataset} names none."
            )
        return paraphrase

    def checksums(self, dataset: str) -> list[str]:
        """Files count by their content, so touching one or moving `data_dir` reruns nothing."""
        if (key := f"datasets.{dataset}.files") not in self.contents:
            files = self.dataset(dataset).files
            with located(key):
                self.contents[key] = [checksum(file, self.config.data_dir) for file in files]
        return list(self.contents[key])

    def origin(self, model: str) -> sources.Origin:
        def content_of(source: str) -> str | None:
            if (key := f"models.{source}") not in self.contents:
                self.contents[key] = sources.folder_content(source)
            return self.contents[key] and str(self.contents[key])

        entry = self.model(model)
        with located(f"models.{model}"):
            return sources.origin(
                entry.source, entry.revision, content_of, MODEL.format(model=model)
            )

    def check(self, cell: Cell) -> Method:
        """The cell's method, if the cell can be built."""
        question, method = cell.question, self.method(cell.method)
        self.model(question.model)
        if reason := self.obstacle(question, method):
            raise InputError(f"`{cell.method}` cannot run on {question}: {reason}.")
        if "activations" not in method.needs and cell.layer is not None:
            right = cell._replace(layer=None)
            raise InputError(f"`{cell.method}` has no layer: ask for {right.target}")
        if "activations" in method.needs and cell.layer is None:
            right = cell._replace(layer=self.layers(question.model, "middle")[0])
            raise InputError(f"`{cell.method}` needs a layer, as in {right.target}")
        self.layers(question.model, [cell.layer or 0])
        return method

    def obstacle(self, question: Question, method: Method) -> str | None:
        return catalogue.obstacle(method, self.dataset(question.dataset), self.paraphrase(question))

    def layers(self, model: str, layers: Layers) -> list[int]:
        depth = self.shape(model).depth
        if isinstance(layers, str):
            return list(range(depth + 1)) if layers == "all" else [middle_layer(depth)]
        if max(layers) > depth:
            raise InputError(f"There is no layer {max(layers)}: `{model}` has layers 0 to {depth}.")
        return layers

    def _shape(self, name: str) -> sources.Shape:
        model, content = self.model(name), self.origin(name).content
        with located(f"models.{name}"):
            return sources.shape(model, content)

    def _selection(self, name: str) -> Selection:
        study = self.study(name)
        questions = [
            Question(model, dataset, query, paraphrase)
            for model in study.models
            for dataset, queries in study.pairs.items()
            for query in queries
            for paraphrase in self.config.queries[query]
        ]

        def cells(method: str, layers: Layers) -> Iterator[Cell]:
            for question in questions:
                if "activations" not in self.methods[method].needs:
                    yield Cell(question, method, None)
                elif not self.obstacle(question, self.methods[method]):
                    chosen = self.layers(question.model, layers)
                    yield from (Cell(question, method, layer) for layer in chosen)

        with located(f"studies.{name}"):
            layers = {
                method: study.method_layers.get(method, study.layers) for method in self.methods
            }
            selected = [cell for method in study.methods for cell in cells(method, layers[method])]
            controls = [
                cell for method in VERDICT_METHODS for cell in cells(method, layers["klrp"])
            ]
        if not selected:
            reason = self.obstacle(questions[0], self.methods[study.methods[0]])
            raise InputError(f"studies.{name}: `{study.methods[0]}` can run nowhere: {reason}.")
        return Selection(questions, selected, controls)

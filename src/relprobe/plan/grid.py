"""Which cells exist, and which of them a study selects."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple, TypeVar

from relprobe.cells import JACOBIANS, Cell, Question
from relprobe.config import Config, Dataset, Layers, Method, Model, Paraphrase, Study
from relprobe.errors import InputError, suggest
from relprobe.plan import methods, shapes

CONTROLS = ("klrp", "random", "constant", "lexical")  # what a verdict rests on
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
    def __init__(self, config: Config) -> None:
        self.config = config
        self.methods = {name: methods.settings(name, e) for name, e in config.methods.items()}
        self.shape = cache(self._shape)
        self.selection = cache(self._selection)
        for name in CONTROLS:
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

    def question(self, names: Any) -> Question:
        """The question that a job's wildcards name, if it is defined."""
        question = Question(*(getattr(names, field) for field in Question._fields))
        self.model(question.model)
        self.dataset(question.dataset)
        self.paraphrase(question)
        return question

    def cell(self, names: Any) -> Cell:
        """The cell that a job's wildcards name, if it can be built."""
        question, method = self.question(names), self.method(names.method)
        if reason := self.obstacle(question, method):
            raise InputError(f"`{names.method}` cannot run on {question}: {reason}.")
        if "activations" not in method.needs:
            cell = Cell(question, names.method, None)
            if hasattr(names, "layer"):
                raise InputError(f"`{names.method}` has no layer: ask for {cell.target}")
            return cell
        if not hasattr(names, "layer"):
            example = Cell(question, names.method, self.layers(question.model, "middle")[0])
            raise InputError(f"`{names.method}` needs a layer, as in {example.target}")
        return Cell(question, names.method, self.layers(question.model, [int(names.layer)])[0])

    def obstacle(self, question: Question, method: Method) -> str | None:
        return methods.obstacle(method, self.dataset(question.dataset), self.paraphrase(question))

    def jacobians(self, cell: Cell) -> str:
        """The file that a cell of LRE reads.

        One extraction serves all layers. Where no study wants more than the middle one, backward
        passes stop there, which halves their time.
        """
        question = cell.question
        wanted = [
            study.method_layers.get(method, study.layers)
            for study in self.config.studies.values()
            if question.model in study.models
            and question.query in study.pairs.get(question.dataset, ())
            for method in study.methods
            if "jacobians" in self.methods[method].needs
        ]
        is_middle = [cell.layer] == self.layers(question.model, "middle")
        reach = "middle" if is_middle and wanted and all(w == "middle" for w in wanted) else "all"
        return question.path(JACOBIANS, reach=reach, **self.methods[cell.method].model_dump())

    def layers(self, model: str, layers: Layers) -> list[int]:
        depth = self.shape(model).depth
        if isinstance(layers, str):
            return list(range(depth + 1)) if layers == "all" else [depth // 2]
        if max(layers) > depth:
            raise InputError(f"There is no layer {max(layers)}: `{model}` has layers 0 to {depth}.")
        return layers

    def _shape(self, name: str) -> shapes.Shape:
        model = self.model(name)
        try:
            return shapes.shape(model)
        except InputError as error:
            raise InputError(f"models.{name}: {error}") from None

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

        try:
            layers = {
                method: study.method_layers.get(method, study.layers) for method in self.methods
            }
            selected = [cell for method in study.methods for cell in cells(method, layers[method])]
            controls = [cell for method in CONTROLS for cell in cells(method, layers["klrp"])]
        except InputError as error:
            raise InputError(f"studies.{name}: {error}") from None
        if not selected:
            reason = self.obstacle(questions[0], self.methods[study.methods[0]])
            raise InputError(f"studies.{name}: `{study.methods[0]}` can run nowhere: {reason}.")
        return Selection(questions, selected, controls)

"""A study's stored results, as the tables, figures and page read them."""

from collections.abc import Iterable
from functools import cache, cached_property
from typing import Any

import polars as pl

from relprobe import cells, store
from relprobe.cells import Cell, Question
from relprobe.rows import Rows


def frame(records: list[store.Record]) -> pl.DataFrame:
    """A table of the records' single values. A metric that is null throughout is still a float."""
    flat = [{k: v for k, v in r.items() if not isinstance(v, list | dict)} for r in records]
    table = pl.DataFrame(flat, infer_schema_length=None)
    empty = [name for name, dtype in table.schema.items() if dtype == pl.Null]
    return table.cast({name: pl.Int64 if name == "layer" else pl.Float64 for name in empty})


def _gathered(named: Iterable[tuple[store.Record, str]]) -> pl.DataFrame:
    table = frame([names | store.read_json(target) | {"target": target} for names, target in named])
    return table.select(pl.exclude("format", "target"), "target")


def gather(chosen: Iterable[Cell]) -> pl.DataFrame:
    return _gathered((cell.names(), cell.target) for cell in chosen)


def gather_llm(questions: Iterable[Question]) -> pl.DataFrame:
    return _gathered((question._asdict(), question.path(cells.LLM)) for question in questions)


def of(table: pl.DataFrame, question: Question) -> pl.DataFrame:
    return table.filter(**question._asdict())


def best_on_validation(controls: pl.DataFrame, question: Question) -> Cell:
    """The `klrp` cell with the lowest KL on the validation rows; of equals, the earliest."""
    layers = of(controls, question).filter(method="klrp").sort("validation_kl", "layer")["layer"]
    return Cell(question, "klrp", layers[0])


class Results:
    def __init__(self, spec: dict[str, Any]) -> None:
        self.name: str = spec["study"]
        self.questions = [Question(*names) for names in spec["questions"]]
        self.cells, self.controls = (
            [
                Cell(self.questions[index], method, layer)
                for index, method, layers in spec[key]
                for layer in layers
            ]
            for key in ("cells", "controls")
        )
        self.methods = list(dict.fromkeys(cell.method for cell in self.cells))
        self.kinds: dict[str, str] = {method: spec["kinds"][method] for method in self.methods}
        self.idle = [method for method in spec["kinds"] if method not in self.methods]
        self.nulls: list[str] = spec["nulls"]
        self.credits: dict[str, str | None] = spec["credits"]
        self.models = list(dict.fromkeys(question.model for question in self.questions))
        self.datasets = list(dict.fromkeys(question.dataset for question in self.questions))
        self.pairs = list(dict.fromkeys((q.dataset, q.query) for q in self.questions))
        self.rows = cache(Rows)

    def path(self, pattern: str, **more: str) -> str:
        return pattern.format(study=self.name, **more)

    @cached_property
    def metrics(self) -> pl.DataFrame:
        return store.read_table(self.path(cells.METRICS))

    @cached_property
    def llm(self) -> pl.DataFrame:
        return store.read_table(self.path(cells.LLM_METRICS))

    @cached_property
    def control_metrics(self) -> pl.DataFrame:
        return store.read_table(self.path(cells.CONTROL_METRICS))

    def transfer_at_verdicts(self) -> pl.DataFrame:
        """The rows of the transfer table in which each probe is at the layer of its verdict."""
        best = [best_on_validation(self.control_metrics, q).target for q in self.questions]
        return store.read_table(self.path(cells.TRANSFER)).filter(pl.col("probe").is_in(best))

    @property
    def probes(self) -> list[str]:
        """The methods that predict answers."""
        return [method for method in self.methods if method not in self.of_kind("steer", "erase")]

    def census(self, dataset: str) -> store.Record:
        return store.read_json(cells.CENSUS.format(dataset=dataset))

    def asked(self, question: Question) -> store.Record:
        """The provenance of a question's answers."""
        return store.read_provenance(question.path(cells.ANSWERS, part=0))

    def paraphrases(self, model: str, pair: tuple[str, str]) -> list[Question]:
        """The main one first."""
        return [question for question in self.questions if question[:3] == (model, *pair)]

    def of_kind(self, *kinds: str) -> list[str]:
        return [method for method, kind in self.kinds.items() if kind in kinds]

    def controls_of(self, question: Question, method: str) -> list[Cell]:
        return [cell for cell in self.controls if cell[:2] == (question, method)]

    def at_middle(self, question: Question, method: str) -> pl.DataFrame:
        """The method's row at the layer nearest the middle, or no row if it has none here."""
        middle = self.asked(question)["model"]["depth"] // 2
        own = of(self.metrics, question).filter(method=method)
        return own.sort((pl.col("layer") - middle).abs(), "layer").head(1)

    def provenance(self) -> store.Record:
        seed = store.read_provenance(self.questions[0].path(cells.CONTEXTS))["seed"]
        asked = {str(question): self.asked(question) for question in self.questions}
        return {"study": self.name, "seed": seed, "questions": asked}

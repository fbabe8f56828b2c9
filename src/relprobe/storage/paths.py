"""The grammar of target names: the one place that says where a result lives."""

import math
import re
from typing import NamedTuple

Q = "{model}/{dataset}/{query}/{paraphrase}"

MODEL = "results/models/{model}.json"
SHAPE = "results/models/shapes/{key}.json"
PIN = "results/models/pins/{key}.json"
TEXTS = "results/texts/{dataset}.parquet"
CENSUS = "results/texts/{dataset}.json"
CONTEXTS = "results/contexts/{dataset}.parquet"

ACTIVATIONS = "results/activations/{model}/{dataset}/part-{part}.parquet"
REPRESENTATIONS = "results/representations/{model}/{dataset}/{name}/part-{part}.parquet"
IN_PROMPT = f"results/representations/{Q}/{{name}}/part-{{part}}.parquet"
ADOPTION = "results/adopted/{result}.json"
ANSWERS = f"results/answers/{Q}/part-{{part}}.parquet"
GENERATIONS = f"results/generations/{Q}/part-{{part}}.parquet"
ALONG_REPLIES = f"results/along-replies/{Q}/part-{{part}}.parquet"
JACOBIANS = f"results/jacobians/{Q}/samples-{{samples}}-{{reach}}.npz"
FINALS = f"results/finals/{Q}/finals.parquet"
HEAD = f"results/finals/{Q}/head.npz"
PROJECTION = f"results/projections/{Q}/lda.parquet"

LLM = f"results/cells/{Q}/llm.json"
CELL = f"results/cells/{Q}/{{method}}/layer-{{layer}}.json"
PROBE = CELL.replace(".json", ".npz")
LAYERLESS_CELL = f"results/cells/{Q}/{{method}}.json"
LAYERLESS_PROBE = LAYERLESS_CELL.replace(".json", ".npz")

METRICS = "results/studies/{study}/metrics.parquet"
LLM_METRICS = "results/studies/{study}/llm.parquet"
CONTROL_METRICS = "results/studies/{study}/controls.parquet"
VERDICTS = "results/studies/{study}/verdicts.csv"
EVIDENCE = f"results/studies/{{study}}/evidence/{Q}.npz"
SETTLING = f"results/studies/{{study}}/settling/{Q}.json"
LEARNING = "results/studies/{study}/learning.parquet"
SUMMARY = "results/studies/{study}/summary.txt"
TRANSFER = "results/studies/{study}/transfer.parquet"
COMPARISONS = "results/studies/{study}/comparisons.parquet"
TABLE = "results/studies/{study}/tables/{table}.{format}"
FIGURE = "results/studies/{study}/figures/{figure}.{format}"
REPORT = "results/studies/{study}/report.html"
PREFLIGHT = "results/preflight/{study}/{model}.json"

LABELS = "results/labels/{name}.parquet"
LABEL_PARTS = "results/labels/{name}/part-{part}.parquet"
LOGS = "results/logs"
RECEIPTS = "results/receipts"
PROFILES = "results/receipts/profiles"
CONFIGS = "results/receipts/configs.json"

TABLE_FORMATS = ("csv", "md", "tex")
FIGURE_FORMATS = ("png", "pdf")

_LLAMA_DEPTH = 32
_GEMMA_DEPTH = 26
_PAPER_LAYERS = {_LLAMA_DEPTH: (6, 11, 16, 23, 32), _GEMMA_DEPTH: (5, 9, 13, 20, 26)}

_CELL_PATH = re.compile(
    r"(?:^|/)cells/(?P<model>[^/]+)/(?P<dataset>[^/]+)/(?P<query>[^/]+)/(?P<paraphrase>[^/]+)/"
    r"(?P<method>[^/]+?)(?:/layer-(?P<layer>\d+))?\.\w+$"
)


def in_formats(pattern: str, formats: tuple[str, ...]) -> tuple[str, ...]:
    """One copy of the pattern for each file format, with `{format}` filled in."""
    return tuple(pattern.replace("{format}", format) for format in formats)


def middle_layer(depth: int) -> int:
    return depth // 2


def _paper_layers(depth: int) -> list[int]:
    """The five layers in which the paper searches for LRE, or those at Llama's relative depths."""
    if depth in _PAPER_LAYERS:
        return list(_PAPER_LAYERS[depth])
    scaled = {depth * layer / _LLAMA_DEPTH for layer in _PAPER_LAYERS[_LLAMA_DEPTH]}
    # A half is rounded down, so that the third layer is the middle one.
    return sorted({max(1, math.ceil(layer - 0.5)) for layer in scaled})


def named_layers(name: str, depth: int) -> list[int]:
    """The layers that `all`, `middle` or `paper` stands for."""
    if name == "paper":
        return _paper_layers(depth)
    return list(range(depth + 1)) if name == "all" else [middle_layer(depth)]


def layers_along_replies(depth: int) -> list[int]:
    """The few layers that are read at every point along every reply."""
    return _paper_layers(depth)


def log_of(target: str) -> str:
    """The log of the job that makes a target."""
    return target.replace("results", LOGS, 1) + ".log"


class Question(NamedTuple):
    """One paraphrase of a query, put to one model about one data set."""

    model: str
    dataset: str
    query: str
    paraphrase: str

    def path(self, pattern: str, **wildcards: object) -> str:
        """The pattern, filled in with this question's names and any further wildcards."""
        return pattern.format(**self._asdict(), **wildcards)

    def __str__(self) -> str:
        return "/".join(self)


class Cell(NamedTuple):
    """One method's result for a question at a layer. `layer` is `None` if it reads no layer."""

    question: Question
    method: str
    layer: int | None

    @property
    def target(self) -> str:
        pattern = LAYERLESS_CELL if self.layer is None else CELL
        return self.question.path(pattern, method=self.method, layer=self.layer)

    @property
    def probe(self) -> str:
        return self.target.removesuffix(".json") + ".npz"

    @classmethod
    def of(cls, target: str) -> "Cell | None":
        """The cell that a target or a probe's file belongs to, or `None` for any other path."""
        match = _CELL_PATH.search(target)
        if not match:
            return None
        question = Question(match["model"], match["dataset"], match["query"], match["paraphrase"])
        layer = None if match["layer"] is None else int(match["layer"])
        return cls(question, match["method"], layer)

    def names(self) -> dict[str, object]:
        """The columns that name this cell in a table."""
        return {**self.question._asdict(), "method": self.method, "layer": self.layer}

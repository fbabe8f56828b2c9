"""What each job is told: one key-sorted JSON string that holds only what its result depends on.

Snakemake reruns a job whose string changes. It cannot see edits under `src/`, so each stage has a
version here: raise it when the stage's results change.
"""

import json
from functools import cache
from typing import Any

from relprobe.cells import Cell, Question
from relprobe.contexts.locate import checksum
from relprobe.errors import InputError
from relprobe.plan import shapes
from relprobe.plan.grid import Grid

VERSIONS = {
    "fetch": 1,
    "texts": 1,
    "split": 1,
    "activations": 1,
    "answers": 2,
    "jacobians": 2,
    "scores": 1,
    "report": 1,
}


def _spec(stage: str, names: Any, **fields: Any) -> str:
    spec = dict(names.items()) | fields | {"version": VERSIONS[stage]}
    return json.dumps(spec, sort_keys=True, ensure_ascii=False, separators=(",", ":"))


class Specs:
    """Each method takes a job's wildcards."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self._checksums = cache(self._read_checksums)

    def fetch(self, names: Any) -> str:
        return _spec("fetch", names, **shapes.identity(self.grid.model(names.model)))

    def _read_checksums(self, name: str) -> list[str]:
        files = self.grid.dataset(name).files
        try:
            return [checksum(file, self.grid.config.data_dir) for file in files]
        except (InputError, OSError) as error:
            raise InputError(f"datasets.{name}.files: {error}") from None

    def texts(self, names: Any) -> str:
        """Files count by their content, so touching one or moving `data_dir` reruns nothing."""
        dataset = self.grid.dataset(names.dataset)
        entry = dataset.model_dump(exclude={"shards", "credit"}, exclude_none=True)
        return _spec("texts", names, entry=entry, sha256=self._checksums(names.dataset))

    def split(self, names: Any) -> str:
        return _spec("split", names, seed=self.grid.config.seed)

    def _running(self, name: str) -> dict[str, Any]:
        model = self.grid.model(name)
        depth = self.grid.shape(name).depth
        return {"precision": model.precision, "batch_tokens": model.batch_tokens, "depth": depth}

    def _wording(self, question: Question) -> dict[str, Any]:
        """The answers as pairs, since their order is that of the columns."""
        wording = self.grid.paraphrase(question).model_dump()
        return wording | {"answers": wording["answers"] and list(wording["answers"].items())}

    def _asking(self, names: Any) -> dict[str, Any]:
        return self._running(names.model) | {"wording": self._wording(self.grid.question(names))}

    def activations(self, names: Any) -> str:
        shards = self.grid.dataset(names.dataset).shards
        return _spec("activations", names, shards=shards, **self._running(names.model))

    def answers(self, names: Any) -> str:
        shards = self.grid.dataset(names.dataset).shards
        return _spec("answers", names, shards=shards, **self._asking(names))

    def jacobians(self, names: Any) -> str:
        return _spec("jacobians", names, seed=self.grid.config.seed, **self._asking(names))

    def finals(self, names: Any) -> str:
        return _spec("activations", names, **self._asking(names))

    def llm(self, names: Any) -> str:
        return _spec("scores", names)

    def cell(self, names: Any) -> str:
        method = self.grid.method(names.method)
        fields = {"settings": method.model_dump(), "method_version": method.version}
        if "jacobians" in method.needs:
            fields["jacobians"] = self.grid.jacobians(self.grid.cell(names))
        asking = self._asking(names) if "model" in method.needs else {}
        return _spec("scores", names, seed=self.grid.config.seed, **fields, **asking)

    def study(self, names: Any) -> str:
        selection, study = self.grid.selection(names.study), self.grid.study(names.study)

        def packed(cells: list[Cell]) -> list[Any]:
            layers: dict[tuple[int, str], list[int | None]] = {}
            index = {question: i for i, question in enumerate(selection.questions)}
            for cell in cells:
                layers.setdefault((index[cell.question], cell.method), []).append(cell.layer)
            return [[*key, found] for key, found in layers.items()]

        return _spec(
            "report",
            names,
            questions=selection.questions,
            cells=packed(selection.cells),
            controls=packed(selection.controls),
            kinds={method: self.grid.methods[method].kind for method in study.methods},
            nulls=[method for method in study.methods if self.grid.methods[method].is_null],
            credits={dataset: self.grid.dataset(dataset).credit for dataset in study.pairs},
        )

    def preflight(self, names: Any) -> str:
        questions = self.grid.selection(names.study).questions
        asked = [(q, self._wording(q)) for q in questions if q.model == names.model]
        return _spec("answers", names, questions=asked, **self._running(names.model))

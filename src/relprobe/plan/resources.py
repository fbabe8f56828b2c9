"""The memory and time that a job asks for, from the sizes of its model and data.

They are generous guesses, for a GPU where the model runs. Each retry doubles them.
"""

import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from relprobe import cells
from relprobe.plan.grid import Grid

# By default glibc hands each large array back to the kernel and faults the next one in page by
# page, which took a quarter of a forward pass on a CPU. Other C libraries ignore this.
ENVIRONMENT = (
    "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"
    ":glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=268435456"
)

_BYTES_PER_PARAMETER = {"float32": 6, "bfloat16": 3, "int8": 3}  # at the peak of loading
_MODEL_FLOPS = 5e12
_FIT_FLOPS = 2e10
_ANSWERS_FROM_LABELS = 50


class Cost(NamedTuple):
    megabytes: float
    minutes: float


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def requests(estimate: Callable[[Any], Cost]) -> dict[str, Callable[[Any, int], int]]:
    """A rule's `mem_mb` and `runtime`."""

    def grown(value: float, attempt: int) -> int:
        return math.ceil(value) * int(2 ** (attempt - 1))

    return {
        "mem_mb": lambda wildcards, attempt: grown(estimate(wildcards).megabytes, attempt),
        "runtime": lambda wildcards, attempt: grown(estimate(wildcards).minutes, attempt),
    }


class Costs:
    """Each method takes a job's wildcards."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid

    def _size(self, name: str) -> tuple[int, float]:
        """Rows, and tokens a row. Snakemake asks again when the job is due and the census made."""
        path, dataset = Path(cells.CENSUS.format(dataset=name)), self.grid.dataset(name)
        if not path.exists():
            return dataset.limit or 10_000, dataset.max_chars / 4
        census = json.loads(path.read_bytes())
        return census["rows"], census["bytes"] / census["rows"] / 2.5

    def _answers(self, names: Any) -> int:
        answers = self.grid.paraphrase(self.grid.question(names)).answers
        return len(answers) if answers else _ANSWERS_FROM_LABELS

    def _running(self, name: str, tokens: float, megabytes: float = 0) -> Cost:
        billions = self.grid.shape(name).billions
        weights = 1_000 * billions * _BYTES_PER_PARAMETER[self.grid.model(name).precision]
        minutes = 2e9 * billions * tokens / _MODEL_FLOPS / 60
        return Cost(3_000 + weights + megabytes, 10 + billions + minutes)

    def extraction(self, names: Any) -> Cost:
        rows, tokens = self._size(names.dataset)
        rows //= self.grid.dataset(names.dataset).shards if hasattr(names, "part") else 1
        k, repeats = 0, 1
        if hasattr(names, "query"):
            k = self._answers(names)
            repeats = k if self.grid.paraphrase(self.grid.question(names)).scoring != "first" else 1
        return self._running(names.model, rows * (tokens + 20 * repeats), rows * (1e-3 + k * 1e-5))

    def jacobians(self, names: Any) -> Cost:
        depth, width, _ = self.grid.shape(names.model)
        tokens = int(names.samples) * width * 12
        return self._running(names.model, tokens, 3 * (depth + 1) * width**2 * 4e-6)

    def intervention(self, names: Any) -> Cost:
        rows, tokens = self._size(names.dataset)
        width = self.grid.shape(names.model).width
        return self._running(
            names.model, 4 * rows * (tokens + 20), (rows + 4 * width) * width * 3e-5
        )

    def fit(self, names: Any) -> Cost:
        rows, k = self._size(names.dataset)[0], self._answers(names)
        width = self.grid.shape(names.model).width
        flops = 2_000 * rows * width * max(k, 8)
        return Cost(
            1_500 + (rows + width) * (width * 2.4e-5 + k * 1e-4), 3 + flops / _FIT_FLOPS / 60
        )

    def study(self, names: Any) -> Cost:
        selection = self.grid.selection(names.study)
        rows = max(self._size(question.dataset)[0] for question in selection.questions)
        width = max(self.grid.shape(question.model).width for question in selection.questions)
        return Cost(3_000 + rows * (width * 4e-6 + 2e-3), 10 + len(selection.controls) * rows / 5e5)

    def preflight(self, names: Any) -> Cost:
        return self._running(names.model, 10_000 * len(self.grid.selection(names.study).questions))

"""Extracts what `lre` needs: the mean Jacobian of the final representation by f_l(s)."""

from typing import Self

from relprobe.arrays import Array
from relprobe.plan.grid import Grid
from relprobe.plan.timings import Timings, with_storing
from relprobe.probes import _jacobians
from relprobe.stages import Cost
from relprobe.stages._wording import Wording
from relprobe.stages.extract_answers import Answers
from relprobe.stages.fetch_model import ModelSpec, ModelStage
from relprobe.stages.split_contexts import Contexts
from relprobe.storage import paths
from relprobe.storage.paths import Question

# Estimates for a job's resource request.
_TOKENS_PER_JACOBIAN_ROW = 12  # the work of one backward pass, in tokens of a forward pass
_COPIES_IN_MEMORY = 3
_MEGABYTES_PER_VALUE = 4e-6


class Jacobians(ModelStage):
    rule = "extract_jacobians"
    outputs = (paths.JACOBIANS,)
    version = 4
    version_key = "extract_jacobians.Jacobians"
    uses = (Answers,)

    question: Question
    samples: int
    reach: str
    """The layers, which share each backward pass: `all`, `middle` or `paper`."""
    wording: Wording
    contexts: Contexts

    @classmethod
    def from_config(cls, grid: Grid, question: Question, samples: int, reach: str) -> Self:
        return cls(
            question=question,
            samples=samples,
            reach=reach,
            network=ModelSpec.from_config(grid, question.model),
            wording=Wording.without_reply(grid, question),
            contexts=Contexts.from_config(grid, question.dataset),
        )

    @classmethod
    def constraints(cls, grid: Grid) -> dict[str, str]:
        return {"samples": "[1-9][0-9]*", "reach": "(?:all|middle|paper)"}

    def check(self) -> None:
        self.wording.check(self.contexts.texts)

    def run(self) -> None:
        from relprobe.analysis.steps import jacobians
        from relprobe.storage import store

        table = self.contexts.table()
        seed = self.contexts.seed
        prompter = self.wording.prompter(self.network, table)
        model = self.network.model
        arrays = jacobians(model, prompter, table, self.samples, self.reach, seed, self.title)
        provenance = (
            self.contexts.texts.provenance()
            | prompter.describe()
            | self.network.provenance(model)
            | {"seed": seed}
        )
        store.write_arrays(self.target, arrays, provenance, self.lineage)

    def read(self, layer: int) -> dict[str, Array]:
        """The arrays that `lre` needs for a fit at this layer."""
        from relprobe.storage import store

        def read_named(names: list[str]) -> dict[str, Array]:
            arrays, _ = store.read_arrays(self.target, names)
            return arrays

        return _jacobians.inputs_at(layer, self.network.depth, read_named)

    def cost(self) -> Cost:
        width = self.network.shape.width
        layers = len(paths.named_layers(self.reach, self.network.shape.depth))
        return self.network.cost(
            tokens=self.samples * width * _TOKENS_PER_JACOBIAN_ROW,
            megabytes=_COPIES_IN_MEMORY * layers * width**2 * _MEGABYTES_PER_VALUE,
        )

    def measured_seconds(self, timings: Timings) -> float | None:
        layers = len(paths.named_layers(self.reach, self.network.shape.depth))
        seconds = timings.jacobians(self.question, self.samples, is_middle_only=layers == 1)
        return with_storing(seconds, layers * self.network.shape.width**2)

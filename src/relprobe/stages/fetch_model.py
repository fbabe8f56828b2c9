"""Fetches a model and pins its files: a hub model by its commit, a folder by its content."""

from dataclasses import field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from relprobe.config import Dataset
from relprobe.errors import InputError, located
from relprobe.plan import sources
from relprobe.plan.checkpoints import check_weights, checkpoint_of
from relprobe.plan.costs import MARGIN, START_MINUTES
from relprobe.plan.grid import Grid
from relprobe.plan.sources import Origin, Shape, folder_content
from relprobe.plan.timings import Timings
from relprobe.stages import BatchKey, Cost, Spec, Stage
from relprobe.storage import paths, stamps
from relprobe.storage.stamps import Record

if TYPE_CHECKING:
    from relprobe.lm.load import Checkpoint
    from relprobe.lm.model import LanguageModel

# Estimates for a job's resource request.
EXTRA_TOKENS_PER_ROW = 20  # in addition to the context, such as those of the query
_BYTES_PER_PARAMETER = {"float32": 6, "bfloat16": 3, "int8": 3, "nf4": 3}  # at the peak of loading
_BASE_MEGABYTES = 3_000
_BASE_MINUTES = 10
_FLOPS_PER_TOKEN_AND_BILLION_PARAMETERS = 2e9
_FLOPS_PER_SECOND = 5e12
_CORES = 4

_TEMPLATE_CHECK_CHUNK_ROWS = 10_000


def _download_and_pin(origin: Origin) -> Origin:
    """Download a model, and its base if it is an adapter. Returns the origin with its commit."""
    from relprobe.lm import hub
    from relprobe.lm.files import adapter_base

    folder = hub.download(origin.source, origin.commit or origin.revision)
    base = None
    if base_source_and_revision := adapter_base(folder):
        unpinned_base = origin.base or sources.origin(*base_source_and_revision, folder_content)
        base = _download_and_pin(unpinned_base)
    # The hub's cache names each snapshot's folder after its commit.
    commit = None if origin.content else folder.name
    pinned = origin._replace(commit=commit, base=base)
    if commit:
        pin_path = sources.pin_of(origin.source, origin.revision)
        stamps.write_json(pin_path, pinned.record(), _request_provenance(pinned))
    return pinned


def _request_provenance(origin: Origin) -> Record:
    """The source and revision as they were requested, before a commit was pinned."""
    base = (origin.base.source, origin.base.revision) if origin.base else None
    return {"asked_for": {"source": origin.source, "revision": origin.revision, "base": base}}


class FetchedModel(Stage):
    rule = "fetch_model"
    outputs = (paths.MODEL,)

    model: str
    origin: Origin

    @classmethod
    def from_config(cls, grid: Grid, model: str) -> Self:
        return cls(model=model, origin=grid.origin(model))

    @cached_property
    def digest(self) -> str:
        """The digest of the weights, wherever they are stored.

        No stored result has the digest of a hub model whose commit is not known yet.
        """
        return stamps.digest_of([self.version, self.origin.identity])

    def is_current(self, verify: bool = True) -> bool:
        if not self.origin.is_pinned or not super().is_current():
            return False
        return bool(stamps.read_json(self.target)["source"] == self.origin.source)

    def run(self) -> None:
        pinned = _download_and_pin(self.origin)
        lineage = replace(self, origin=pinned).lineage
        stamps.write_json(self.target, pinned.record(), _request_provenance(pinned), lineage)


class ModelSpec(Spec):
    """A model's files, and the settings with which it is run."""

    files: FetchedModel
    precision: str
    batch_tokens: int | None
    depth: int
    weights_seed: int | None = None
    shape: Shape = field(compare=False)
    device: str = field(compare=False)

    @classmethod
    def from_config(cls, grid: Grid, model: str) -> Self:
        entry = grid.model(model)
        shape = grid.shape(model)
        return cls(
            files=FetchedModel.from_config(grid, model),
            precision=entry.precision,
            batch_tokens=entry.batch_tokens,
            depth=shape.depth,
            weights_seed=entry.weights_seed if entry.weights == "random" else None,
            shape=shape,
            device=grid.config.device or "auto",
        )

    @cached_property
    def checkpoint(self) -> "Checkpoint":
        return checkpoint_of(
            self.files.origin,
            self.precision,
            batch_tokens=self.batch_tokens,
            device=self.device,
            weights_seed=self.weights_seed,
        )

    def check_template(self, dataset: str, entry: Dataset, data_dir: str) -> None:
        """Reject conversations that the chat template cannot render. No weights are loaded."""
        if not entry.messages or dataset in self._checked_datasets:
            return
        from relprobe.data.context import contexts_of
        from relprobe.data.download import fetch
        from relprobe.data.texts import read_chunks
        from relprobe.lm.conversations import check_conversations
        from relprobe.lm.load import fetch_tokens

        self._checked_datasets.add(dataset)
        origin = self.files.origin
        tokens = fetch_tokens(origin.source, origin.commit or origin.revision)
        with located(f"datasets.{dataset}, for {self.files.model}"):
            for file in entry.files:
                path = fetch(file, data_dir)
                for chunk in read_chunks(entry, file, path, _TEMPLATE_CHECK_CHUNK_ROWS):
                    contexts = contexts_of(chunk.filter(chunk["text"] != ""))
                    check_conversations(tokens, contexts)

    @cached_property
    def _checked_datasets(self) -> set[str]:
        return set()

    @property
    def model(self) -> "LanguageModel":
        model = self.checkpoint.model
        # The weights may have changed between planning and loading.
        check_weights(self.files.origin)
        if model.depth != self.depth:
            raise InputError(
                f"models.{self.files.model}.depth is {self.depth}, but the model has "
                f"{model.depth} blocks. Correct the key, or leave it out."
            )
        return model

    def provenance(self, model: "LanguageModel | None") -> Record:
        """The provenance of the model as it ran, or as it is configured if `model` is `None`."""
        identity = {"name": self.files.model, "weights_seed": self.weights_seed}
        if model:
            settings = model.describe()
        else:
            settings = {
                "precision": self.precision,
                "depth": self.depth,
                "batch_tokens": self.batch_tokens,
            }
        return {"model": identity | self.files.origin.record() | settings}

    def cost(self, tokens: float, megabytes: float = 0) -> Cost:
        """A generous estimate for loading the model and running it on a GPU.

        `tokens` is the number of tokens that it reads, and `megabytes` the memory for the results.
        """
        billions = self.shape.billions
        weight_megabytes = 1_000 * billions * _BYTES_PER_PARAMETER[self.precision]
        start_minutes = _BASE_MINUTES + billions  # Loading takes a minute for each billion.
        flops = _FLOPS_PER_TOKEN_AND_BILLION_PARAMETERS * billions * tokens
        running_minutes = flops / _FLOPS_PER_SECOND / 60
        return Cost(
            megabytes=_BASE_MEGABYTES + weight_megabytes + megabytes,
            minutes=start_minutes + running_minutes,
            cores=_CORES,
            start_minutes=start_minutes,
        )


class ModelStage(Stage):
    """A stage that runs the model, and so gets a GPU."""

    network: ModelSpec

    @property
    def needs_gpu(self) -> bool:
        return self.runs_model and self.network.device != "cpu"

    @property
    def runs_model(self) -> bool:
        return True

    def batch(self, cores: int | None) -> BatchKey | None:
        """A model is loaded once for all its stages."""
        return BatchKey("run_model", self.network.files.model)

    def measured_seconds(self, timings: Timings) -> float | None:
        """Its time with the model loaded, or `None` if the preflight has not measured that."""
        return None

    def measured_cost(self, timings: Timings) -> Cost:
        """The same as `cost`, but with the time that the preflight measured, if it did."""
        estimate = self.cost()
        seconds = self.measured_seconds(timings)
        if seconds is None:
            return estimate
        # The preflight may have found the weights in its node's file cache, and so been too fast.
        measured_start = START_MINUTES + MARGIN * timings.load_seconds / 60
        start_minutes = max(estimate.start_minutes, measured_start)
        minutes = start_minutes + MARGIN * seconds / 60
        return estimate._replace(minutes=minutes, start_minutes=start_minutes)

"""Labels new texts with fitted probes, in one job for each shard of their data set."""

from collections.abc import Sequence
from dataclasses import field
from pathlib import Path
from typing import Self

from relprobe.config import Dataset
from relprobe.data.locate import locate
from relprobe.errors import InputError, located, look_up
from relprobe.labelling.replies import READS_REPLY, check_agreement
from relprobe.plan.checkpoints import check_weights
from relprobe.plan.grid import Grid
from relprobe.stages import Cost, Spec, Stage
from relprobe.stages._shards import shard_count
from relprobe.stages.extract_answers import Answers
from relprobe.stages.fetch_model import ModelSpec
from relprobe.stages.fit_probe import ProbeCell, probe_cell
from relprobe.storage import paths

# Estimates for a job's resource request.
_BYTES_PER_TOKEN = 2
_PASSES_WITH_AGREEMENT = 3  # The model is then also asked about the rows where a probe is unsure.


class HarmlessTexts(Spec):
    """The data set on which a labelling sets its thresholds."""

    dataset: str = field(compare=False)
    settings: Dataset
    entry: Dataset = field(compare=False)
    sha256: list[str]

    @classmethod
    def from_config(cls, grid: Grid, dataset: str) -> Self:
        entry = grid.dataset(dataset)
        sha256 = grid.checksums(dataset)
        return cls(dataset=dataset, settings=entry.without_urls(), entry=entry, sha256=sha256)


class LabelPart(Stage):
    rule = "label_texts"
    outputs = (paths.LABEL_PARTS,)
    version = 2
    version_key = "label_texts.LabelPart"
    uses = (Answers,)

    name: str
    part: int
    dataset: str = field(compare=False)
    settings: Dataset
    entry: Dataset = field(compare=False)
    """The same as `settings`, but with the files' URLs, which stay out of the digest."""
    sha256: list[str]
    agreement: float | None
    is_checked: bool
    seed: int
    probes: Sequence[ProbeCell]
    networks: Sequence[ModelSpec]
    """The model of each probe."""
    data_dir: str = field(compare=False)
    false_positives: float | None = None
    harmless: HarmlessTexts | None = None

    @classmethod
    def from_config(cls, grid: Grid, name: str, part: int) -> Self:
        entry = look_up("labelling", name, grid.config.labellings)
        shard_count(grid, entry.dataset, part)  # This rejects a part that does not exist.
        cells = []
        with located(f"labellings.{name}.probes"):
            for target in entry.probes:
                cell = paths.Cell.of(target)
                if not cell:
                    raise InputError(f"give targets of the form {paths.CELL}.")
                cells.append(cell)
            probes = [probe_cell(grid, cell) for cell in cells]
            if entry.false_positives and all(
                probe.stored.answers.positive is None for probe in probes
            ):
                raise InputError("`false_positives` needs a paraphrase that has a `positive`.")
            for probe in probes:
                if grid.share_of_reply(probe.settings) is not None:
                    raise InputError(f"{probe.target}: {READS_REPLY}")
                if entry.agreement:
                    check_agreement(grid.paraphrase(probe.question))
        return cls(
            name=name,
            part=part,
            dataset=entry.dataset,
            settings=grid.dataset(entry.dataset).without_urls(),
            entry=grid.dataset(entry.dataset),
            sha256=grid.checksums(entry.dataset),
            agreement=entry.agreement,
            is_checked=entry.check,
            seed=grid.config.seed,
            probes=probes,
            networks=[ModelSpec.from_config(grid, cell.question.model) for cell in cells],
            data_dir=grid.config.data_dir,
            false_positives=entry.false_positives,
            harmless=HarmlessTexts.from_config(grid, entry.calibrate) if entry.calibrate else None,
        )

    def check(self) -> None:
        for network in self.networks:
            network.check_template(self.dataset, self.entry, self.data_dir)
            if self.harmless:
                network.check_template(self.harmless.dataset, self.harmless.entry, self.data_dir)

    def run(self) -> None:
        from relprobe.data.download import fetch
        from relprobe.labelling.chunks import Chunks
        from relprobe.labelling.flags import Calibration
        from relprobe.labelling.probe_file import read_probe
        from relprobe.labelling.run import LabellingRun

        saved_probes = [read_probe(Path(stage.probe_path), Path()) for stage in self.probes]
        for probe, network in zip(saved_probes, self.networks, strict=True):
            probe.source = network.checkpoint

        def check_models() -> None:
            for network in self.networks:
                check_weights(network.files.origin)

        output = Path(self.target)
        chunks = Chunks(output.with_name(f".chunks-{self.part}"), self.digest)
        with located(f"labellings.{self.name}"), chunks.held(output):
            calibration = None
            if harmless := self.harmless:
                local_paths = [fetch(file, self.data_dir) for file in harmless.entry.files]
                calibration = Calibration(harmless.entry, local_paths, harmless.sha256)
            run = LabellingRun(
                probes=saved_probes,
                dataset=self.entry,
                paths=[fetch(file, self.data_dir) for file in self.entry.files],
                checksums=self.sha256,
                chunks=chunks,
                agreement=self.agreement,
                check=self.is_checked,
                false_positives=self.false_positives,
                calibration=calibration,
                seed=self.seed,
                part=self.part,
                shards=self.entry.shards,
            )
            run.write(output, self.lineage, check_models)

    @property
    def needs_gpu(self) -> bool:
        return self.networks[0].device != "cpu"

    @property
    def runs_model(self) -> bool:
        return True

    def cost(self) -> Cost:
        """A rough estimate from the files' size, since a retry keeps the finished chunks."""
        tokens = self._tokens_in(self.entry) / self.entry.shards
        if self.harmless:
            tokens += self._tokens_in(self.harmless.entry)
        passes = _PASSES_WITH_AGREEMENT if self.agreement else 1
        model_costs = [network.cost(tokens * passes) for network in dict.fromkeys(self.networks)]
        return Cost(
            megabytes=sum(cost.megabytes for cost in model_costs),
            minutes=sum(cost.minutes for cost in model_costs),
            cores=model_costs[0].cores,
        )

    def _tokens_in(self, entry: Dataset) -> float:
        files = [locate(file, self.data_dir) for file in entry.files]
        return sum(file.stat().st_size for file in files if file.exists()) / _BYTES_PER_TOKEN


class Labels(Stage):
    """The labelled shards, joined into one file."""

    rule = "join_labels"
    outputs = (paths.LABELS,)

    name: str
    parts: Sequence[LabelPart]

    @classmethod
    def from_config(cls, grid: Grid, name: str) -> Self:
        shards = LabelPart.from_config(grid, name, 0).entry.shards
        parts = [LabelPart.from_config(grid, name, part) for part in range(shards)]
        return cls(name=name, parts=parts)

    def run(self) -> None:
        from relprobe.labelling.summary import describe
        from relprobe.storage import store

        part_paths = [part.target for part in self.parts]
        summary = describe([store.read_provenance(path)["counts"] for path in part_paths])
        tables = (table for path in part_paths for table in store.read_chunks(path))
        store.write_chunks(self.target, tables, {"summary": summary}, self.lineage)

"""New texts, labelled by fitted probes in as many jobs as their data set has shards."""

import shutil
from collections.abc import Sequence
from dataclasses import field
from pathlib import Path
from typing import Self

from relprobe import cells, receipts, stamps
from relprobe.config import Dataset
from relprobe.contexts.locate import locate
from relprobe.errors import InputError, located, look_up
from relprobe.plan.grid import Grid
from relprobe.stages import Cost, Stage
from relprobe.stages._shards import shard_count
from relprobe.stages.extract_answers import Answers
from relprobe.stages.fetch_model import Network
from relprobe.stages.fit_probe import ProbeCell, probe_cell


class LabelPart(Stage):
    rule = "label_texts"
    outputs = (cells.LABEL_PARTS,)
    uses = (Answers,)

    name: str
    part: int
    entry: Dataset
    sha256: list[str]
    agreement: float | None
    seed: int
    probes: Sequence[ProbeCell]
    networks: Sequence[Network]
    """Of each probe."""
    data_dir: str = field(compare=False)

    @classmethod
    def planned(cls, grid: Grid, name: str, part: int) -> Self:
        entry = look_up("labelling", name, grid.config.labellings)
        shard_count(grid, entry.dataset, part)
        chosen = [cell for target in entry.probes if (cell := cells.Cell.of(target))]
        with located(f"labellings.{name}.probes"):
            if len(chosen) < len(entry.probes):
                raise InputError(f"give targets of the form {cells.CELL}.")
            probes = [probe_cell(grid, cell) for cell in chosen]
        return cls(
            name=name,
            part=part,
            entry=grid.dataset(entry.dataset),
            sha256=grid.checksums(entry.dataset),
            agreement=entry.agreement,
            seed=grid.config.seed,
            probes=probes,
            networks=[Network.planned(grid, cell.question.model) for cell in chosen],
            data_dir=grid.config.data_dir,
        )

    def run(self) -> None:
        from relprobe.contexts.download import fetch
        from relprobe.fitted import load_probe
        from relprobe.labelling.labeller import Labeller, rows_of
        from relprobe.labelling.output import write_labels
        from relprobe.labelling.promise import RISK

        fitted = [load_probe(cell.target) for cell in self.probes]
        for probe, network in zip(fitted, self.networks, strict=True):
            probe.source = network.checkpoint
        paths, shards = [fetch(file, self.data_dir) for file in self.entry.files], self.entry.shards
        if (total := sum(map(len, rows_of(self.entry, paths)))) < shards:
            raise InputError(f"labellings.{self.name}: there are more `shards` than rows.")
        own = range(total * self.part // shards, total * (self.part + 1) // shards)
        work = Path(self.target).with_name(f".chunks-{self.part}")
        # Each shard makes the promise for its own rows, at its share of the risk.
        labeller = Labeller(fitted, work, self.digest, self.agreement, RISK / shards, self.seed)
        parts, summary = labeller.run(rows_of(self.entry, paths, own), len(own))
        if list(map(receipts.sha256, paths)) != self.sha256:
            raise InputError("A file has changed during the run. Run snakemake again.")
        write_labels(parts, Path(self.target), {"summary": summary}, self.lineage)
        shutil.rmtree(work)

    @property
    def needs_gpu(self) -> bool:
        return self.networks[0].device != "cpu"

    @property
    def uses_all_cores(self) -> bool:
        return True

    def cost(self) -> Cost:
        """A retry carries on from the finished chunks, so a guess from the files' size will do."""
        paths = [locate(file, self.data_dir) for file in self.entry.files]
        tokens = sum(path.stat().st_size for path in paths if path.exists()) / 2 / self.entry.shards
        each = [
            network.cost(tokens * (1 + 2 * bool(self.agreement)))
            for network in dict.fromkeys(self.networks)
        ]
        return Cost(
            sum(own.megabytes for own in each), sum(own.minutes for own in each), each[0].cores
        )


class Labels(Stage):
    rule = "join_labels"
    outputs = (cells.LABELS,)

    name: str
    parts: Sequence[LabelPart]

    @classmethod
    def planned(cls, grid: Grid, name: str) -> Self:
        shards = LabelPart.planned(grid, name, 0).entry.shards
        return cls(name=name, parts=[LabelPart.planned(grid, name, i) for i in range(shards)])

    def run(self) -> None:
        from relprobe.labelling.output import describe, write_labels

        paths = [part.target for part in self.parts]
        summary = describe([stamps.read_stamp(path)["provenance"]["summary"] for path in paths])
        write_labels(paths, Path(self.target), {"summary": summary}, self.lineage)

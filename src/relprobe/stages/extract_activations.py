"""f_l(s): the representation of each context alone, at every layer."""

import logging
from collections.abc import Sequence
from dataclasses import field
from typing import Self

import numpy as np

from relprobe import cells, receipts, stamps
from relprobe.arrays import Array
from relprobe.config import Representation
from relprobe.errors import InputError
from relprobe.plan.grid import Grid
from relprobe.stages import Cost, Spec, Stage, versions
from relprobe.stages._shards import Shard, shard_count
from relprobe.stages.fetch_model import ModelStage, Network
from relprobe.stages.read_texts import Texts

log = logging.getLogger(__name__)

_COMPARED_ROWS = 16
_ZEROS = 256  # No model gives so many zeros in a row; a lost block of a disk does.


class Activations(Shard):
    rule = "extract_activations"
    outputs = (cells.ACTIVATIONS,)

    model: str
    dataset: str
    reads: Representation = Representation()

    @classmethod
    def planned(cls, grid: Grid, model: str, dataset: str, part: int) -> Self:
        return cls(
            model=model,
            dataset=dataset,
            part=part,
            network=Network.planned(grid, model),
            texts=Texts.planned(grid, dataset),
            shards=shard_count(grid, dataset, part),
        )

    def run(self) -> None:
        from relprobe import store
        from relprobe.lm.activations import representations

        rows, layers = self.own_rows(self.texts.table()), range(self.network.depth + 1)
        texts, folder = rows["text"].to_list(), self.prepare_folder()
        chunks = representations(
            self.network.model, texts, layers, None, folder, self.title, self.reads
        )
        ids, names = rows["id"].to_numpy(), [f"layer_{layer}" for layer in layers]
        store.write_vectors(self.target, ids, names, chunks, self.provenance(), self.lineage)

    def cost(self) -> Cost:
        rows, tokens = self.texts.size()
        return self.network.cost(rows / self.shards * (tokens + 20), rows / self.shards / 1_000)

    def stand_in(self) -> "Adoption | None":
        """Format 1 has no digests, but this code computed it, so a check can take their place."""
        try:
            stamp, network = stamps.read_stamp(self.target), self.network
        except InputError:
            return None
        made = stamp["provenance"]
        same = (
            (stamp["format"], made["shards"], versions(type(self))) == (1, self.shards, {})
            and made["data"]["digest"] == self.texts.provenance()["data"]["digest"]
            and (made["model"]["precision"], made["model"]["depth"])
            == (network.precision, network.depth)
            and made["model"]["revision"] == network.files.origin.commit
            and network.batch_tokens in (None, made["model"]["batch_tokens"])
        )
        return Adoption.of(self) if same else None


class Adoption(ModelStage):
    """Keeps a shard of format 1 as it is, if the model gives its vectors; else extracts it anew."""

    rule = "adopt_activations"
    outputs = (cells.ADOPTION,)

    model: str
    dataset: str
    part: int
    texts: Texts
    shard: Activations = field(compare=False)

    @classmethod
    def planned(cls, grid: Grid, model: str, dataset: str, part: int) -> Self:
        return cls.of(Activations.planned(grid, model, dataset, part))

    @classmethod
    def of(cls, shard: Activations) -> Self:
        names = ("model", "dataset", "part", "network", "texts")
        return cls(shard=shard, **{name: getattr(shard, name) for name in names})

    def is_current(self, verify: bool = True) -> bool:
        return self.shard.is_current(verify)

    def run(self) -> None:
        try:
            kept = self._agrees()
        except InputError:
            kept = False
        if not kept:
            log.warning(
                "%s is not what the model gives, and is extracted again.", self.shard.target
            )
            self.shard.run()
        receipts.issue(self.shard.target, self.shard.lineage, stamped=not kept)
        stamps.write_json(self.target, {"kept": kept}, {}, self.lineage)

    def _agrees(self) -> bool:
        from relprobe import store
        from relprobe.lm.activations import representations
        from relprobe.lm.model import OTHER_SHAPE

        rows, layers = self.shard.own_rows(self.texts.table()), range(self.network.depth + 1)
        sample = np.linspace(0, len(rows) - 1, _COMPARED_ROWS).astype(int)
        found = representations(self.network.model, rows["text"][sample].to_list(), layers)
        for layer, fresh in zip(layers, np.concatenate([*found]).swapaxes(0, 1), strict=True):
            stored = store.read_vectors(
                [self.shard.target], f"layer_{layer}", rows["id"].to_numpy()
            )
            error = np.linalg.norm(stored[sample] - fresh) / (np.linalg.norm(fresh) + 1e-30)
            blocks = stored.ravel()[: stored.size // _ZEROS * _ZEROS].reshape(-1, _ZEROS)
            if not (error < OTHER_SHAPE[self.network.precision] and blocks.any(axis=1).all()):
                return False
        return True

    def cost(self) -> Cost:
        return self.shard.cost()


class StoredActivations(Spec):
    """All the parts."""

    parts: Sequence[Stage]

    @classmethod
    def planned(cls, grid: Grid, model: str, dataset: str) -> Self:
        parts = range(shard_count(grid, dataset))
        return cls(parts=[Activations.planned(grid, model, dataset, part) for part in parts])

    def read(self, layer: int, ids: Array) -> Array:
        from relprobe import store

        return store.read_vectors([part.target for part in self.parts], f"layer_{layer}", ids)

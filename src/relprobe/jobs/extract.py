"""The jobs that run the model over a data set."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from relprobe import cells, store
from relprobe.errors import InputError
from relprobe.jobs import Spec, question_of
from relprobe.jobs.session import Session
from relprobe.lm import answers as asking
from relprobe.lm.activations import representations
from relprobe.lm.jacobians import expansion
from relprobe.lm.prompt import Prompter
from relprobe.lm.readout import measure_head


class _Extraction(Session):
    def __init__(self, spec: Spec, contexts: str = cells.TEXTS) -> None:
        super().__init__(spec)
        self.table = store.read_table(contexts.format(**spec))
        self._made = store.read_provenance(contexts.format(**spec))

    def provenance(self) -> store.Record:
        return self._made | super().provenance() | {"shards": self.spec.get("shards", 1)}

    def ask(self) -> Prompter:
        prompter = self.prompter(question_of(self.spec), self.spec["wording"], self.table["label"])
        self._made |= prompter.describe() | {"labels": prompter.labels}
        return prompter

    def shard(self, pattern: str) -> tuple[Path, pl.DataFrame]:
        """The part's path and rows. Parts of an earlier shard count leave its folder."""
        path, part, shards = (
            Path(pattern.format(**self.spec)),
            self.spec["part"],
            self.spec["shards"],
        )
        if shards > len(self.table):
            raise InputError(f"datasets.{self.spec['dataset']}: there are more `shards` than rows.")
        store.remove_other_shardings(path.parent, shards)
        start, end = (len(self.table) * edge // shards for edge in (int(part), int(part) + 1))
        return path, self.table[start:end]

    def write_streams(
        self,
        path: Path,
        rows: pl.DataFrame,
        layers: dict[str, int],
        encode: Callable[[str], list[int]] | None = None,
    ) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        texts, title = rows["text"].to_list(), _title(path)
        chunks = representations(self.model, texts, [*layers.values()], encode, path.parent, title)
        store.write_vectors(path, rows["id"].to_numpy(), list(layers), chunks, self.provenance())

    def head(self, prompter: Prompter) -> store.Record:
        prompt = prompter.encode(min(self.table["text"], key=len))
        return measure_head(self.model, [first for first, *_ in prompter.answers], prompt).arrays()


def _title(path: Path) -> str:
    return str(path.relative_to("results").with_suffix(""))


def activations(spec: Spec) -> None:
    job = _Extraction(spec)
    layers = {f"layer_{layer}": layer for layer in range(spec["depth"] + 1)}
    job.write_streams(*job.shard(cells.ACTIVATIONS), layers)


def answers(spec: Spec) -> None:
    job = _Extraction(spec)
    prompter, (path, rows) = job.ask(), job.shard(cells.ANSWERS)
    probs, mass = asking.answers(job.model, prompter, rows["text"].to_list(), _title(path))
    columns = {f"p_{label}": probs[:, i] for i, label in enumerate(prompter.labels)}
    table = pl.DataFrame({"id": rows["id"], **columns, "label_mass": mass})
    store.write_table(path, table, job.provenance())


def finals(spec: Spec) -> None:
    job = _Extraction(spec)
    prompter, path = job.ask(), Path(cells.FINALS.format(**spec))
    head = job.head(prompter)
    job.write_streams(path, job.table, {"final": spec["depth"]}, prompter.encode)
    store.write_arrays(cells.HEAD.format(**spec), head, job.provenance())


def jacobians(spec: Spec) -> None:
    job = _Extraction(spec, cells.CONTEXTS)
    prompter, path, count = job.ask(), Path(cells.JACOBIANS.format(**spec)), int(spec["samples"])
    train = job.table.filter(split="train").unique("text", keep="first", maintain_order=True)
    if count > len(train):
        raise InputError(
            f"`samples` is {count}, but there are {len(train)} distinct training texts."
        )
    chosen = train[np.sort(np.random.default_rng(spec["seed"]).permutation(len(train))[:count])]
    arrays = job.head(prompter) | {"sample_ids": chosen["id"].to_numpy()}
    layers = range(spec["depth"] + 1) if spec["reach"] == "all" else [spec["depth"] // 2]
    maps, offsets = expansion(job.model, prompter, chosen["text"].to_list(), layers, _title(path))
    for layer, jacobian, offset in zip(layers, maps, offsets, strict=True):
        arrays |= {f"jacobian_{layer}": jacobian, f"offset_{layer}": offset}
    store.write_arrays(path, arrays, job.provenance())

"""Labelling a chunk at a time. Each finished chunk is a file, so a killed run resumes."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from relprobe import stamps, store
from relprobe.arrays import Array
from relprobe.config import Dataset
from relprobe.context import contexts_of
from relprobe.contexts.texts import cleaned, read_chunks
from relprobe.errors import InputError
from relprobe.fitted import Probe, log_probs_of
from relprobe.labelling.promise import RISK, Promise, margins, promise, sample_size
from relprobe.progress import progress

if TYPE_CHECKING:
    from relprobe.lm.model import LanguageModel

CHUNK_ROWS = 2_048


def query_names(fitted: Sequence[Probe]) -> list[str]:
    """Each probe's query or, where two share it, also the names that tell them apart."""
    parts = [
        (*own.question[2:], own.method, own.layer, *own.question[:2])
        if (own := p.cell)
        else ("query",) * 6
        for p in fitted
    ]

    def name(own: tuple[Any, ...]) -> str:
        rivals = [other for other in parts if other[0] == own[0]]
        differing = [own[i] for i in range(1, 6) if len({other[i] for other in rivals}) > 1]
        return "_".join(map(str, [own[0], *differing]))

    names = [*map(name, parts)]
    return [f"{own}_{i}" if names.count(own) > 1 else own for i, own in enumerate(names, 1)]


def rows_of(
    dataset: Dataset, paths: Sequence[Path], wanted: range | None = None
) -> Iterator[pl.DataFrame]:
    """Every row as it stands, with its `id`."""
    every = {"empty_rows": "keep", "label": None, "group": None, "split": None}
    dataset, first = dataset.model_copy(update=every), 0
    for file, path in zip(dataset.files, paths, strict=True):
        for chunk in read_chunks(dataset, file, path, CHUNK_ROWS, clean=False):
            chunk = chunk.drop("label", "group").with_row_index("id", first).cast({"id": pl.Int64})
            first += len(chunk)
            if wanted is not None:
                chunk = chunk.filter(pl.col("id").is_between(wanted.start, wanted.stop, "left"))
            if len(chunk):
                yield chunk


@dataclass
class Labeller:
    fitted: Sequence[Probe]
    work: Path
    """A folder for finished chunks."""
    digest: str
    """Of the texts and the probes. Chunks with another are not taken up."""
    agreement: float | None = None
    risk: float = RISK
    seed: int = 0
    names: Sequence[str] = ()
    """What each probe's columns start with."""

    def __post_init__(self) -> None:
        self.names = self.names or query_names(self.fitted)
        self.seconds = defaultdict[str, float](float)
        self._groups: dict[str, list[int]] = {}
        for index, probe in enumerate(self.fitted):
            weights = (probe.about["model"].get(key) for key in _WEIGHTS)
            in_memory = id(getattr(vars(probe).get("source"), "network", None))
            key = stamps.digest_of([*weights, in_memory, probe.about["data"].get("strip", True)])
            self._groups.setdefault(key, []).append(index)
        self._models: dict[int, LanguageModel] = {}

    def run(self, chunks: Iterator[pl.DataFrame], total: int) -> tuple[list[Path], dict[str, Any]]:
        """The finished chunks in order, and a summary."""
        with ExitStack() as self._stack:
            parts = []
            with progress("probes", total) as bar:
                for index, chunk in enumerate(chunks):
                    key = bool(self.agreement), index
                    parts.append(self._kept(f"probed-{index}", key, self._probe, chunk))
                    bar.update(len(chunk))
            queries: dict[str, dict[str, Any]] = {name: {} for name in self.names}
            if self.agreement:
                parts = self._ask_the_unsure(parts, queries, total)
        counts = Counter[tuple[str, str | None]]()
        for table in map(store.read_table, parts):
            counts.update((name, by) for name in self.names for by in table[f"{name}_by"])
        for name, found in queries.items():
            found |= {by or "unlabelled": counts[name, by] for by in ("probe", "model", None)}
        summary = {"rows": total, "agreement": self.agreement, "queries": queries}
        return parts, summary | {"seconds": dict(self.seconds)}

    def _kept(self, name: str, key: object, make: Callable[..., pl.DataFrame], *given: Any) -> Path:
        path, digest = self.work / f"{name}.parquet", stamps.digest_of([self.digest, key])
        with suppress(InputError):
            if (stamp := stamps.read_stamp(path, verify=True))["digest"] == digest:
                for work, seconds in stamp["provenance"]["seconds"].items():
                    self.seconds[work] += seconds
                return path
        before = self.seconds.copy()
        table = make(*given)
        store.write_table(
            path,
            table,
            {"seconds": {k: own - before[k] for k, own in self.seconds.items()}},
            {"digest": digest},
        )
        return path

    def _model(self, members: list[int]) -> "LanguageModel":
        """The whole model if it may be asked, and else its blocks up to the deepest probe."""
        if members[0] not in self._models:
            deepest = None if self.agreement else max(self.fitted[i].layer or 0 for i in members)
            each = [
                self._stack.enter_context(self.fitted[i].using(None, deepest))
                for i in self._lenders(members)
            ]
            self._models[members[0]] = each[0]
        return self._models[members[0]]

    def _lenders(self, members: list[int]) -> list[int]:
        """One probe loads the model for all. One that was fitted in memory checks it for itself."""
        return [i for i in members if i == members[0] or "fingerprint" in self.fitted[i].about]

    def _contexts(self, table: pl.DataFrame, index: int) -> list[str]:
        strip = self.fitted[index].about["data"].get("strip", True)
        return contexts_of(table.with_columns(cleaned(pl.col("text").fill_null(""), strip)))

    def _columns(self, index: int, probs: Array, by: Array) -> list[pl.Series]:
        table = self.fitted[index].answers_table(pl.Series("by", by.tolist(), pl.String), probs)
        table = table.select(pl.exclude("by"), "by")
        return [column.alias(f"{self.names[index]}_{column.name}") for column in table]

    def _probe(self, table: pl.DataFrame) -> pl.DataFrame:
        found: dict[int, list[pl.Series]] = {}
        reasons: list[tuple[str | None, ...]] = []
        for members in self._groups.values():
            texts = self._contexts(table, members[0])
            needs_model = self.agreement or any(self.fitted[i].layer is not None for i in members)
            model, start = self._model(members) if needs_model else None, time.perf_counter()
            for own, alike in self._by_obstacles(members, model, texts).items():
                usable = np.array([reason is None for reason in own])
                fitted, kept = (
                    [self.fitted[i] for i in alike],
                    [texts[i] for i in np.flatnonzero(usable)],
                )
                for index, log_probs in zip(alike, log_probs_of(fitted, model, kept), strict=True):
                    filled = np.full((len(table), log_probs.shape[1]), np.nan)
                    filled[usable] = log_probs
                    by = np.array([None if reason else "probe" for reason in own])
                    found[index] = self._columns(index, np.exp(filled), by)
                    found[index].append(pl.Series(f"margin:{index}", margins(filled)))
                reasons.append(own)
            self.seconds["probes"] += time.perf_counter() - start
        columns = (column for index in sorted(found) for column in found[index])
        said = [
            "; ".join(dict.fromkeys(filter(None, row))) or None
            for row in zip(*reasons, strict=True)
        ]
        return table.with_columns(*columns, reason=pl.Series(said, dtype=pl.String))

    def _by_obstacles(
        self, members: list[int], model: "LanguageModel | None", texts: list[str]
    ) -> dict[tuple[str | None, ...], list[int]]:
        """The probes that are stopped by the same rows, which can share a pass over the others."""
        known: dict[object, tuple[str | None, ...]] = {}
        found: dict[tuple[str | None, ...], list[int]] = {}
        for index in members:
            probe, asks = self.fitted[index], bool(self.agreement)
            reads = (
                index
                if asks or probe.reads.within == "prompt"
                else (probe.reads, probe.about.get("conversations"))
            )
            if reads not in known:
                known[reads] = tuple(probe.obstacle(model, text, asks) for text in texts)
            found.setdefault(known[reads], []).append(index)
        return found

    def _asked(self, table: pl.DataFrame, chosen: Callable[[int], pl.Expr]) -> pl.DataFrame:
        """The table, with the model's own answers in each probe's chosen rows."""
        from relprobe.lm.answers import answers

        for members in self._groups.values():
            for index in members:
                probe, name, model = self.fitted[index], self.names[index], self._model(members)
                is_open = (pl.col(f"{name}_by") == "probe") & chosen(index)
                rows = table.select(is_open.fill_null(False)).to_series().arg_true().to_numpy()
                if len(rows):
                    probs = table.select(table[f"{name}_p_{k}"] for k in probe.labels).to_numpy(
                        writable=True
                    )
                    by, start = table[f"{name}_by"].to_numpy().copy(), time.perf_counter()
                    texts = self._contexts(table[rows], index)
                    probs[rows], by[rows] = answers(model, probe.prompter(model), texts)[0], "model"
                    self.seconds[f"model:{name}"] += time.perf_counter() - start
                    table = table.with_columns(self._columns(index, probs, by))
        return table

    def _draw(self, parts: list[Path], name: str) -> tuple[pl.Expr, int]:
        """A uniform sample of the rows that this probe has answered, and their number."""
        answered = (store.read_table(part).drop_nulls(f"{name}_by")["id"] for part in parts)
        ids = np.concatenate([*answered])
        size = sample_size(len(ids), self.agreement or 1)
        return pl.col("id").is_in(np.random.default_rng(self.seed).choice(ids, size, False)), len(
            ids
        )

    def _ask_the_unsure(self, parts: list[Path], queries: dict[str, Any], total: int) -> list[Path]:
        assert self.agreement
        drawn, sizes = zip(*(self._draw(parts, name) for name in self.names), strict=True)
        key, sampled = (self.agreement, self.risk, self.seed), []
        with progress("sample", len(parts), "chunk") as bar:
            for index, part in enumerate(parts):
                before = store.read_table(part).filter(pl.any_horizontal(drawn))
                path = self._kept(f"sample-{index}", key, self._asked, before, drawn.__getitem__)
                sampled.append((before, store.read_table(path)))
                bar.update()
        guessed, known = (pl.concat(side) for side in zip(*sampled, strict=True))
        promises: list[Promise] = []
        for index, (name, probe) in enumerate(zip(self.names, self.fitted, strict=True)):
            own, true = guessed.filter(drawn[index]), known.filter(drawn[index])
            is_wrong = (own[f"{name}_answer"] != true[f"{name}_answer"]).to_numpy()
            given = own[f"margin:{index}"].to_numpy(), is_wrong, sizes[index]
            is_whole, risk = len(own) == sizes[index], self.risk / len(self.names)
            promises.append(
                Promise(np.inf, 1) if is_whole else promise(*given, self.agreement, risk)
            )
            queries[name] |= {
                "bound": promises[-1].bound,
                "sample": len(own),
                "sample_agreement": float(1 - is_wrong.mean()) if len(own) else None,
                "test_agreement": probe.about.get("test_agreement"),
            }

        def finished(part: Path) -> pl.DataFrame:
            table = store.read_table(part).update(known, on="id", maintain_order="left")
            return self._asked(table, lambda i: pl.col(f"margin:{i}") <= promises[i].cutoff)

        with progress("unsure rows", len(parts), "chunk") as bar:
            done = []
            for index, part in enumerate(parts):
                done.append(self._kept(f"final-{index}", key, finished, part))
                bar.update()
        return done


_WEIGHTS = ("source", "revision", "content", "base", "precision", "weights_seed")

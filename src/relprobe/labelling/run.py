"""One labelling, from its files to its output. The command and the workflow both run this."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from relprobe.arrays import Array
from relprobe.config import Dataset
from relprobe.data.context import fields_of
from relprobe.errors import InputError
from relprobe.labelling.check import CHECKED_ROWS, Comparison
from relprobe.labelling.chunks import Chunks
from relprobe.labelling.flags import Calibration, Flag, flags_for, with_flags
from relprobe.labelling.labeller import Labeller, query_names
from relprobe.labelling.output import with_input_columns, write_labels
from relprobe.labelling.promise import RISK, Promise, promise, sample_size
from relprobe.labelling.replies import check_agreement
from relprobe.labelling.saved_probe import Probe
from relprobe.labelling.source import Source
from relprobe.labelling.summary import SHOWN_SCORES, describe, refusal
from relprobe.progress import progress
from relprobe.scoring.targets import DISTRIBUTION
from relprobe.storage import receipts, stamps
from relprobe.storage.privacy import shareable


class _SampleAnswers(NamedTuple):
    """The same sampled rows, with the probes' answers and with the model's."""

    by_probe: pl.DataFrame
    by_model: pl.DataFrame


@dataclass(kw_only=True)
class LabellingRun:
    """The labelling of shard number `part`, out of `shards`, of a data set's rows."""

    probes: Sequence[Probe]
    dataset: Dataset
    paths: Sequence[Path]
    checksums: Sequence[str]
    chunks: Chunks
    names: Sequence[str] = ()
    """The prefix of each probe's columns."""
    agreement: float | None = None
    check: bool = True
    false_positives: float | None = None
    calibration: Calibration | None = None
    seed: int = 0
    part: int = 0
    shards: int = 1

    def __post_init__(self) -> None:
        for probe in self.probes:
            probe.check_reads_no_reply()
            if self.agreement and probe.paraphrase:
                check_agreement(probe.paraphrase)
        self.names = self.names or query_names(self.probes)
        self._source = Source(self.dataset, self.paths, self.probes)
        self._query_summaries: dict[str, dict[str, Any]] = {name: {} for name in self.names}
        self._flags: dict[str, Flag] = {}

    def write(
        self,
        output: Path,
        lineage: stamps.Record | None = None,
        before_writing: Callable[[], None] = lambda: None,
    ) -> dict[str, Any]:
        """Label this shard's rows and return the summary, with its sentences under `text`."""
        n_rows, non_empty_ids = self._scan_files()
        shard_start = n_rows * self.part // self.shards
        shard_stop = n_rows * (self.part + 1) // self.shards
        shard_ids = range(shard_start, shard_stop)
        all_indexes = range(len(self.probes))
        checked = [index for index in all_indexes if not self._why_unchecked(self.probes[index])]
        with ExitStack() as models:
            may_ask = all_indexes if self.agreement else checked
            labeller = Labeller(
                self.probes, self.names, self._source, may_ask, models, self.chunks.seconds
            )
            if rate := self.false_positives:
                self._flags = flags_for(labeller, rate, self.calibration, self.chunks)
            self._check_against_model(labeller, checked, non_empty_ids)
            chunk_paths = self._apply_probes(labeller, shard_ids)
            if self.agreement:
                chunk_paths = self._ask_model_where_unsure(labeller, chunk_paths, self.agreement)
        summary = self._summary(chunk_paths, len(shard_ids))
        before_writing()

        self._check_files_unchanged()
        probe_records = [shareable(probe.provenance, show_texts=False) for probe in self.probes]
        provenance = {"summary": summary["text"], "counts": summary, "probes": probe_records}
        write_labels(self._output_tables(chunk_paths, shard_start), output, provenance, lineage)
        return summary

    def _output_tables(self, chunk_paths: list[Path], first_row: int) -> Iterator[pl.DataFrame]:
        labelled = (self._source.with_contexts(self.chunks.read(path)) for path in chunk_paths)
        flagged = (with_flags(rows, self._flags) for rows in labelled)
        yield from with_input_columns(
            flagged, self._source.input_columns(), first_row, self._source.text_column
        )
        # The input's columns have just been read again, and must belong to the labelled rows.
        self._check_files_unchanged()

    def _scan_files(self) -> tuple[int, Array]:
        """The number of rows in all files, and the ids of those that are not empty."""
        n_rows = 0
        non_empty_ids = []
        for chunk in self._source.chunks():
            n_rows += len(chunk)
            non_empty = chunk.filter(pl.col("text").str.strip_chars() != "")
            non_empty_ids.append(non_empty["id"].to_numpy())
        if not n_rows:
            raise InputError(f"{self.paths[0]} has no rows.")
        if n_rows < self.shards:
            raise InputError("There are more `shards` than rows.")
        return n_rows, np.concatenate(non_empty_ids)

    def _check_files_unchanged(self) -> None:
        files = list(zip(self.paths, self.checksums, strict=True))
        if self.calibration:
            files += zip(self.calibration.paths, self.calibration.checksums, strict=True)
        for path, checksum in files:
            if receipts.sha256(path) != checksum:
                raise InputError(f"{path} has changed while it was being labelled. Run this again.")

    def _why_unchecked(self, probe: Probe) -> str | None:
        """Why the probe is not checked against the model first, or None if it is."""
        if self.agreement:
            return "agreement"
        if probe.is_of_labels:
            return "labels"
        if not probe.has_prompt:
            return "no prompt"
        if probe.paraphrase and probe.paraphrase.grades_by_label:
            return "grade"
        if self.false_positives and probe.detector:
            return "flags"
        return None if self.check else "no check"

    def _check_against_model(
        self, labeller: Labeller, checked: list[int], non_empty_ids: Array
    ) -> None:
        """Raise an error if a probe in `checked` does not beat a constant answer on a sample.

        Every shard draws the same sample of the whole file, so that all stop or none does.
        """
        if not checked or not len(non_empty_ids):
            return
        size = min(CHECKED_ROWS, len(non_empty_ids))
        ids = np.random.default_rng(self.seed).choice(non_empty_ids, size, replace=False)
        sample = pl.concat(chunk.filter(pl.col("id").is_in(ids)) for chunk in self._source.chunks())
        for index in checked:
            self._check_prompt_fields(index, sample)
        by_probe = labeller.with_probe_answers(sample, checked)
        by_model = labeller.with_model_answers(by_probe, lambda index: pl.lit(index in checked))
        refusals = []
        for index in checked:
            name = self.names[index]
            is_answered = by_model[f"{name}_answer"].is_not_null()
            probe_answers = by_probe[f"{name}_answer"].filter(is_answered).to_list()
            model_answers = by_model[f"{name}_answer"].filter(is_answered).to_list()
            comparison = Comparison.of(probe_answers, model_answers)
            self._record_comparison(index, comparison)
            if comparison.fault():
                refusals.append(refusal(name, comparison, self._scores(index)))
        if refusals:
            raise InputError("\n".join(refusals))

    def _check_prompt_fields(self, index: int, sample: pl.DataFrame) -> None:
        """Raise an error if the rows lack a field that is needed only for asking the model."""
        probe = self.probes[index]
        (context,) = self._source.contexts(sample[:1], index)
        always_needed = probe.needed_fields(asks=False)
        missing = [
            name
            for name in probe.needed_fields(asks=True)
            if name not in fields_of(context) and name not in always_needed
        ]
        if missing:
            raise InputError(
                f"{self.names[index]}: asking the model about a sample needs the columns "
                f"{', '.join(missing)}. Add them, or skip that with `--no-check`."
            )

    def _record_comparison(self, index: int, comparison: Comparison) -> None:
        n_rows = comparison.rows
        self._query_summaries[self.names[index]] |= {
            "sample": n_rows,
            "sample_agreement": comparison.agreed / n_rows if n_rows else None,
            "commonest_share": comparison.commonest_rows / n_rows if n_rows else None,
        }

    def _apply_probes(self, labeller: Labeller, shard_ids: range) -> list[Path]:
        """The paths of the chunks that hold the shard's rows with the probes' answers."""
        asking = range(len(self.probes)) if self.agreement else ()
        chunk_paths = []
        with progress("probes", len(shard_ids)) as bar:
            for number, rows in enumerate(self._source.chunks(shard_ids)):
                key = [bool(asking), number]
                compute = partial(labeller.with_probe_answers, rows, asking)
                chunk_paths.append(self.chunks.cached(f"probed-{number}", key, compute))
                bar.update(len(rows))
        return chunk_paths

    def _ask_model_where_unsure(
        self, labeller: Labeller, chunk_paths: list[Path], agreement: float
    ) -> list[Path]:
        """The paths of new chunks, in which the model answers enough rows to reach `agreement`.

        Each shard makes each probe's promise for its own rows, at its share of the risk.
        """
        risk = RISK / self.shards / len(self.probes)
        key = (agreement, risk, self.seed)
        answered_ids = [self._answered_ids(chunk_paths, name) for name in self.names]
        is_sampled = [self._sample_mask(ids, agreement) for ids in answered_ids]
        samples = self._ask_model_about_samples(labeller, chunk_paths, is_sampled, key)

        cutoffs = []
        for index, name in enumerate(self.names):
            sample = samples.by_probe.filter(is_sampled[index])
            probe_answers = sample[f"{name}_answer"]
            model_answers = samples.by_model.filter(is_sampled[index])[f"{name}_answer"]
            n_answered = len(answered_ids[index])
            if len(sample) < n_answered:
                margins = sample[f"margin:{index}"].to_numpy()
                is_wrong = (probe_answers != model_answers).to_numpy()
                promised = promise(margins, is_wrong, n_answered, agreement, risk)
            else:  # The model has answered every row already.
                promised = Promise(cutoff=np.inf, bound=1)
            cutoffs.append(promised.cutoff)
            comparison = Comparison.of(probe_answers.to_list(), model_answers.to_list())
            self._record_comparison(index, comparison)
            self._query_summaries[name]["bound"] = promised.bound

        def is_unsure(index: int) -> pl.Expr:
            return pl.col(f"margin:{index}") <= cutoffs[index]

        def final_rows(path: Path) -> pl.DataFrame:
            rows = self.chunks.read(path).update(samples.by_model, on="id", maintain_order="left")
            return labeller.with_model_answers(rows, is_unsure)

        final_paths = []
        with progress("unsure rows", len(chunk_paths), "chunk") as bar:
            for number, path in enumerate(chunk_paths):
                compute = partial(final_rows, path)
                final_paths.append(self.chunks.cached(f"final-{number}", key, compute))
                bar.update()
        return final_paths

    def _ask_model_about_samples(
        self, labeller: Labeller, chunk_paths: list[Path], is_sampled: list[pl.Expr], key: object
    ) -> _SampleAnswers:
        """The rows that are in any probe's sample. `is_sampled` marks the sample of each."""
        by_probe = []
        by_model = []
        with progress("sample", len(chunk_paths), "chunk") as bar:
            for number, path in enumerate(chunk_paths):
                sample = self.chunks.read(path).filter(pl.any_horizontal(is_sampled))
                by_probe.append(sample)
                compute = partial(
                    labeller.with_model_answers, sample, lambda index: is_sampled[index]
                )
                sample_path = self.chunks.cached(f"sample-{number}", key, compute)
                by_model.append(self.chunks.read(sample_path))
                bar.update()
        return _SampleAnswers(pl.concat(by_probe), pl.concat(by_model))

    def _answered_ids(self, chunk_paths: list[Path], name: str) -> Array:
        ids = [self.chunks.read(path).drop_nulls(f"{name}_by")["id"] for path in chunk_paths]
        return np.concatenate(ids)

    def _sample_mask(self, ids: Array, agreement: float) -> pl.Expr:
        """An expression that marks a uniform sample of the rows with these ids."""
        size = sample_size(len(ids), agreement)
        sampled_ids = np.random.default_rng(self.seed).choice(ids, size, replace=False)
        return pl.col("id").is_in(sampled_ids)

    def _scores(self, index: int) -> dict[str, Any]:
        return {name: self.probes[index].scores.get(name) for name in SHOWN_SCORES}

    def _summary(self, chunk_paths: list[Path], n_rows: int) -> dict[str, Any]:
        source_counts = {name: Counter[str | None]() for name in self.names}
        answer_counts = {name: Counter[str | None]() for name in self.names}
        flag_counts = Counter[str]()
        for table in map(self.chunks.read, chunk_paths):
            for name, flag in self._flags.items():
                flag_counts[name] += table.select(flag.is_raised.sum()).item()
            for name in self.names:
                source_counts[name].update(table[f"{name}_by"])
                answer_counts[name].update(table.get_column(f"{name}_answer", default=[]))
        for index, (name, probe) in enumerate(zip(self.names, self.probes, strict=True)):
            answers = probe.labels if probe.target is DISTRIBUTION else []
            self._query_summaries[name] |= {
                "probe": source_counts[name]["probe"],
                "model": source_counts[name]["model"],
                "unlabelled": source_counts[name][None],
                "answers": {label: answer_counts[name][label] for label in answers},
                "scores": self._scores(index),
                "test_agreement": probe.provenance.get("test_agreement"),
                "unchecked": self._why_unchecked(probe),
            }
        for name, flag in self._flags.items():
            self._query_summaries[name] |= {"flag": flag._asdict(), "flagged": flag_counts[name]}
        summary = {
            "rows": n_rows,
            "agreement": self.agreement,
            "queries": self._query_summaries,
            "seconds": dict(self.chunks.seconds),
        }
        return summary | {"text": describe([summary])}

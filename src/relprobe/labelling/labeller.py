"""The probes' answers for a chunk of rows, and the model's own for some of them."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from copy import copy
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from relprobe.arrays import Array
from relprobe.labelling.promise import margins
from relprobe.labelling.replies import model_answers
from relprobe.labelling.saved_probe import Probe, predictions_of
from relprobe.labelling.source import Source
from relprobe.scoring.detection import log_odds
from relprobe.scoring.targets import DISTRIBUTION
from relprobe.storage import stamps

if TYPE_CHECKING:
    from relprobe.lm.model import LanguageModel

# Two probes read the same weights if their records of the model agree in these keys.
_WEIGHTS_KEYS = ("source", "revision", "content", "base", "precision", "weights_seed")

Reasons = tuple[str | None, ...]
"""For each row, why it cannot be labelled, or `None`."""


class _NameParts(NamedTuple):
    """The names that identify a probe, in the order in which they appear in a column's name."""

    query: str
    paraphrase: str
    method: str
    layer: str
    model: str
    dataset: str

    @classmethod
    def of(cls, probe: Probe) -> "_NameParts":
        cell = probe.cell
        if not cell:
            return cls._make("query" for _ in cls._fields)
        question = cell.question
        return cls(
            query=question.query,
            paraphrase=question.paraphrase,
            method=cell.method,
            layer=str(cell.layer),
            model=question.model,
            dataset=question.dataset,
        )


def query_names(probes: Sequence[Probe]) -> list[str]:
    """A distinct name for each probe.

    It is the probe's query, followed by the names that tell it from other probes of that query. If
    two names are still equal, each gets its probe's number.
    """
    all_parts = [_NameParts.of(probe) for probe in probes]
    names = [_distinguishing_name(parts, all_parts) for parts in all_parts]
    return [
        f"{name}_{number}" if names.count(name) > 1 else name
        for number, name in enumerate(names, 1)
    ]


def _distinguishing_name(parts: _NameParts, all_parts: list[_NameParts]) -> str:
    same_query = [other for other in all_parts if other.query == parts.query]
    pieces = [parts.query]
    for field, value in parts._asdict().items():
        if any(getattr(other, field) != value for other in same_query):
            pieces.append(value)
    return "_".join(pieces)


def _grouped_by_model(probes: Sequence[Probe]) -> list[list[int]]:
    """The indexes of the probes, in one list for each model that they read."""
    groups: dict[str, list[int]] = {}
    for index, probe in enumerate(probes):
        weights = [probe.provenance["model"].get(key) for key in _WEIGHTS_KEYS]
        # `vars` reads the cached property `source` only if it is set, and never computes it.
        network_in_memory = getattr(vars(probe).get("source"), "network", None)
        model_key = stamps.digest_of([weights, id(network_in_memory)])
        groups.setdefault(model_key, []).append(index)
    return list(groups.values())


def _joined_reasons(all_reasons: list[Reasons]) -> pl.Series:
    """For each row, its distinct reasons as one text, or null if it has none."""
    joined = []
    for row_reasons in zip(*all_reasons, strict=True):
        distinct = dict.fromkeys(reason for reason in row_reasons if reason)
        joined.append("; ".join(distinct) or None)
    return pl.Series(joined, dtype=pl.String)


class _Pass(NamedTuple):
    """The input of a forward pass, which the probes that have equal inputs share."""

    contexts: tuple[str, ...]
    reasons: Reasons


class Labeller:
    """Adds the answers of probes, and of their models, to tables of rows."""

    def __init__(
        self,
        probes: Sequence[Probe],
        names: Sequence[str],
        source: Source,
        may_ask: Collection[int],
        models: ExitStack,
        seconds: dict[str, float],
    ) -> None:
        """`names` holds the prefix of each probe's columns.

        `may_ask` holds the indexes of the probes for which the model may be asked. Models stay open
        on the stack `models`, and the time of all work is added to `seconds`.
        """
        self.probes = probes
        self.names = names
        self._source = source
        self._may_ask = may_ask
        self._stack = models
        self._seconds = seconds
        self._models: dict[int, LanguageModel] = {}
        self._model_groups = _grouped_by_model(probes)

    def reading(self, source: Source) -> "Labeller":
        """A labeller for the rows of other files, which shares the loaded models with this one."""
        other = copy(self)
        other._source = source
        return other

    def with_probe_answers(self, rows: pl.DataFrame, asking: Collection[int] = ()) -> pl.DataFrame:
        """The rows with each probe's answers, and with the `reason` where a row has no answer.

        The probes whose indexes are in `asking` answer only rows that the model can answer too.
        """
        columns_by_probe: dict[int, list[pl.Series]] = {}
        all_reasons: list[Reasons] = []
        for group in self._model_groups:
            needs_model = any(
                self.probes[index].layer is not None or index in asking for index in group
            )
            model = self._model(group) if needs_model else None
            start = time.perf_counter()
            for forward_pass, indexes in self._probes_by_pass(rows, group, model, asking).items():
                columns_by_probe |= self._run_pass(forward_pass, indexes, model)
                all_reasons.append(forward_pass.reasons)
            self._seconds["probes"] += time.perf_counter() - start
        columns = []
        for index in sorted(columns_by_probe):
            columns += columns_by_probe[index]
        return rows.with_columns(*columns, reason=_joined_reasons(all_reasons))

    def with_model_answers(
        self, rows: pl.DataFrame, is_chosen: Callable[[int], pl.Expr]
    ) -> pl.DataFrame:
        """Rows from `with_probe_answers`, with the model's answers in place of some probe answers.

        `is_chosen` takes a probe's index, and marks the rows to ask the model about.
        """
        for group in self._model_groups:
            for index in group:
                probe = self.probes[index]
                name = self.names[index]
                should_ask = (pl.col(f"{name}_by") == "probe") & is_chosen(index)
                mask = rows.select(should_ask.fill_null(False)).to_series()
                positions = mask.arg_true().to_numpy()
                if not len(positions):
                    continue
                model = self._model(group)
                start = time.perf_counter()
                prob_columns = (rows[f"{name}_p_{label}"] for label in probe.labels)
                probs = rows.select(prob_columns).to_numpy(writable=True)
                answered_by = rows[f"{name}_by"].to_numpy().copy()
                contexts = self._source.contexts(rows[positions], index)
                ids = rows["id"][positions].to_list()
                probs[positions] = model_answers(model, probe.prompter(model), ids, contexts)
                answered_by[positions] = "model"
                self._seconds[f"model:{name}"] += time.perf_counter() - start
                rows = rows.with_columns(self._answer_columns(index, probs, answered_by))
        return rows

    def _model(self, group: list[int]) -> "LanguageModel":
        """The group's model: whole if it may be asked, and else up to the deepest probe's layer."""
        first, *others = group
        if first not in self._models:
            may_be_asked = any(index in self._may_ask for index in group)
            last_layer = None
            if not may_be_asked:
                last_layer = max(self.probes[index].layer or 0 for index in group)
            loading = self.probes[first].using(None, last_layer)
            self._models[first] = self._stack.enter_context(loading)
            # A probe that was fitted in memory checks for itself that the model is unchanged.
            for index in others:
                if "fingerprint" in self.probes[index].provenance:
                    self._stack.enter_context(self.probes[index].using(None, last_layer))
        return self._models[first]

    def _probes_by_pass(
        self,
        rows: pl.DataFrame,
        group: list[int],
        model: "LanguageModel | None",
        asking: Collection[int],
    ) -> dict[_Pass, list[int]]:
        """The probes' indexes, grouped by the contexts that they read and the rows they skip."""
        cached_reasons: dict[Any, Reasons] = {}
        probes_by_pass: dict[_Pass, list[int]] = {}
        for index in group:
            probe = self.probes[index]
            asks = index in asking
            contexts = tuple(self._source.contexts(rows, index))
            # Probes that read a context in the same way skip the same rows, unless they use their
            # prompts, which differ.
            uses_prompt = asks or probe.reads.within == "prompt"
            way_of_reading = (probe.reads, probe.provenance.get("conversations"), probe.format)
            cache_key = (contexts, index if uses_prompt else way_of_reading)
            if cache_key not in cached_reasons:
                reasons = tuple(probe.obstacle(model, context, asks) for context in contexts)
                cached_reasons[cache_key] = reasons
            forward_pass = _Pass(contexts, cached_reasons[cache_key])
            probes_by_pass.setdefault(forward_pass, []).append(index)
        return probes_by_pass

    def _run_pass(
        self, forward_pass: _Pass, indexes: list[int], model: "LanguageModel | None"
    ) -> dict[int, list[pl.Series]]:
        """For each of these probes, the columns of its answers, its margins and its scores."""
        contexts, reasons = forward_pass
        is_usable = np.array([reason is None for reason in reasons])
        usable_contexts = [contexts[row] for row in np.flatnonzero(is_usable)]
        answered_by = np.array([None if reason else "probe" for reason in reasons])
        probes = [self.probes[index] for index in indexes]
        by_probe = predictions_of(probes, model, usable_contexts)
        columns_by_probe = {}
        for index, on_usable_rows in zip(indexes, by_probe, strict=True):
            predicted = np.full((len(contexts), on_usable_rows.shape[1]), np.nan)
            predicted[is_usable] = on_usable_rows
            target = self.probes[index].target
            values = target.as_values(predicted)
            columns_by_probe[index] = self._answer_columns(index, values, answered_by)
            if target is DISTRIBUTION:
                columns_by_probe[index].append(pl.Series(f"margin:{index}", margins(predicted)))
            if detector := self.probes[index].detector:
                scores = log_odds(predicted, detector.positive)
                columns_by_probe[index].append(pl.Series(f"score:{index}", scores))
        return columns_by_probe

    def _answer_columns(self, index: int, probs: Array, answered_by: Array) -> list[pl.Series]:
        """A probe's columns `answer`, `p_{label}` and `by`, each prefixed with its name."""
        by_column = pl.Series("by", answered_by.tolist(), pl.String)
        table = self.probes[index].answers_table(by_column, probs)
        table = table.select(pl.exclude("by"), "by")
        return [column.alias(f"{self.names[index]}_{column.name}") for column in table]

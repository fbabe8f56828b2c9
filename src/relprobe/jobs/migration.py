"""Keeps results of formats 1 and 2 that today's code would otherwise compute again.

Format 3 changed how rows are read, so it changed every digest. A result that ran the model is
*adopted* if the changes do not affect it: its file stays as it is, and its receipt gives it today's
digest. Everything else is cheap, and is rebuilt.
"""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from relprobe.arrays import Array
from relprobe.config import Dataset, Representation
from relprobe.config.placeholders import used_in
from relprobe.errors import DamagedFileError, InputError
from relprobe.jobs import targets
from relprobe.plan.grid import Grid
from relprobe.plan.timings import Timings
from relprobe.stages import Cost, Stage, versions
from relprobe.stages.extract_activations import Activations, Vectors
from relprobe.stages.extract_answers import Answers
from relprobe.stages.extract_final_states import FinalStates
from relprobe.stages.extract_jacobians import Jacobians
from relprobe.stages.fetch_model import ModelStage
from relprobe.stages.read_texts import Texts
from relprobe.storage import paths, receipts, stamps
from relprobe.storage.stamps import Record, digest_of

if TYPE_CHECKING:
    import polars as pl

    from relprobe.lm.tokens import Tokens

log = logging.getLogger(__name__)

Adoptable = Vectors | Answers | FinalStates | Jacobians

# The checks below cover what changed up to these versions. After a later version, nothing is
# adopted until the checks have been extended to it.
_COVERED_VERSIONS = {
    "read_texts.Texts": 4,
    "extract_activations.Activations": 3,
    "extract_answers.Answers": 4,
    "extract_jacobians.Jacobians": 4,
}
_FORMAT_2_VERSIONS = {
    "extract_answers": {"extract_answers.Answers": 3},
    "extract_finals": {"extract_answers.Answers": 3},
    "extract_jacobians": {"extract_jacobians.Jacobians": 2, "extract_answers.Answers": 3},
}
_EARLIER_MAX_CHARS = 250
_EARLIER_MAX_CHARS_OF_CONVERSATIONS = 10**9
_COMPARED_ROWS = 16
_ZERO_BLOCK_LENGTH = 256  # No model gives this many zeros in a row, but a lost disk block does.
_MIN_NORM = 1e-30  # prevents a division by zero


def migration_for(stage: Stage) -> "Adoption | None":
    """The adoption of a stage's files, if an earlier release built them from the same config."""
    if not isinstance(stage, Adoptable) or not stage.runs_model:
        return None
    current_versions = versions(type(stage)) | versions(Texts)
    if any(_COVERED_VERSIONS.get(key) != version for key, version in current_versions.items()):
        return None
    try:
        stored_stamps = [stamps.read_stamp(path) for path in stage.paths]
    except InputError:
        return None
    if not all(_has_same_config(stage, stamp) for stamp in stored_stamps):
        return None
    return Adoption.of(stage)


class Adoption(ModelStage):
    """Keeps a result of an earlier format if today's code gives the same, or else rebuilds it."""

    rule = "adopt_result"
    outputs = (paths.ADOPTION,)

    result: str
    """The result's target, without `results/`."""
    needed: Sequence[Stage]
    stage: Adoptable = field(compare=False)

    @classmethod
    def from_config(cls, grid: Grid, result: str) -> Self:
        stage = targets.stage_of(grid, f"results/{result}")
        if not isinstance(stage, Adoptable):
            raise InputError(f"results/{result} does not run a model, and is never adopted.")
        return cls.of(stage)

    @classmethod
    def of(cls, stage: Adoptable) -> Self:
        result = stage.target.removeprefix("results/")
        return cls(result=result, needed=stage.sources, network=stage.network, stage=stage)

    @classmethod
    def constraints(cls, grid: Grid) -> dict[str, str]:
        return {"result": ".+"}

    def is_current(self, verify: bool = True) -> bool:
        return self.stage.is_current(verify)

    def check(self) -> None:
        self.stage.check()

    def run(self) -> None:
        stage = self.stage
        try:
            stored_stamps = [stamps.read_stamp(path, verify=True) for path in stage.paths]
            is_kept = _can_be_kept(stage, stored_stamps)
        except DamagedFileError:
            is_kept = False
        if is_kept:
            for path, stamp in zip(stage.paths, stored_stamps, strict=True):
                receipts.adopt(path, stage.lineage, stamp.get("digest"))
        else:
            log.warning("%s does not match the current model output, and is rebuilt.", stage.target)
            stage.run()
            for path in stage.paths:
                receipts.issue(path, stage.lineage)
        stamps.write_json(self.target, {"kept": is_kept}, {}, self.lineage)

    def cost(self) -> Cost:
        return self.stage.cost()

    def measured_seconds(self, timings: Timings) -> float | None:
        return self.stage.measured_seconds(timings)


def _texts_of(stage: Adoptable) -> Texts:
    return stage.contexts.texts if isinstance(stage, Jacobians) else stage.texts


def _can_be_kept(stage: Adoptable, stored_stamps: list[Record]) -> bool:
    """Whether today's code would compute the same values as the stored files hold."""
    if not all(_has_same_config(stage, stamp) for stamp in stored_stamps):
        return False
    # Earlier releases misread weights that are stored quantised, and on some CPUs those in nf4.
    if stage.network.checkpoint.is_stored_quantised or stage.network.precision == "nf4":
        return False
    if not _has_same_model_input(stage):
        return False
    return stored_stamps[0]["format"] > 1 or _agrees_with_model(stage)


def _has_same_config(stage: Adoptable, stamp: Record) -> bool:
    """Whether a stamp is of an earlier format, and records the stage's settings and data."""
    if stamp["format"] == 2:
        return bool(stamp.get("digest") == _format_2_digest(stage))
    # Format 1 has no digests, and only its activations were computed in the same way as today.
    if stamp["format"] != 1 or not isinstance(stage, Activations):
        return False
    provenance = stamp["provenance"]
    network = stage.network
    return bool(
        provenance["shards"] == stage.shards
        and provenance["data"]["digest"] == _format_1_data_digest(stage.texts)
        and provenance["model"]["precision"] == network.precision
        and provenance["model"]["depth"] == network.depth
        and provenance["model"]["revision"] == network.files.origin.commit
        and network.weights_seed is None
        and network.batch_tokens in (None, provenance["model"]["batch_tokens"])
    )


def _earlier_entry(dataset: Dataset) -> dict[str, Any]:
    """The settings of a data set that differ from the defaults of the earlier formats."""
    entry = dataset.model_dump(mode="json", exclude_defaults=True, exclude={"tools"})
    if dataset.messages:
        entry.setdefault("max_chars", _EARLIER_MAX_CHARS_OF_CONVERSATIONS)
    if entry.get("max_chars") == _EARLIER_MAX_CHARS:
        del entry["max_chars"]
    return entry


def _format_1_data_digest(texts: Texts) -> str:
    """The digest that format 1 recorded for this data set."""
    defaults = {"text": texts.entry.text, "max_chars": _EARLIER_MAX_CHARS}
    settings_and_checksums = [defaults | _earlier_entry(texts.entry), texts.sha256]
    return hashlib.sha256(json.dumps(settings_and_checksums, sort_keys=True).encode()).hexdigest()


def _format_2_digest(stage: Adoptable) -> str:
    """The digest that format 2 gave this stage. Only that of its texts or contexts differs."""
    texts = _texts_of(stage)
    texts_digest = _format_2_texts_digest(texts)
    fields = dict(stage.plain_values())
    if isinstance(stage, Jacobians):
        contexts_fields = [
            ("dataset", texts.dataset),
            ("seed", stage.contexts.seed),
            ("texts", texts_digest),
        ]
        fields["contexts"] = digest_of(["split_contexts", {}, contexts_fields])
    else:
        fields["texts"] = texts_digest
    return digest_of([stage.rule, _FORMAT_2_VERSIONS.get(stage.rule, {}), sorted(fields.items())])


def _format_2_texts_digest(texts: Texts) -> str:
    entry = [sorted(_earlier_entry(texts.entry).items()), {}]
    fields = [("dataset", texts.dataset), ("entry", entry), ("sha256", texts.sha256)]
    return digest_of(["read_texts", {"read_texts.Texts": 3}, fields])


def _has_same_model_input(stage: Adoptable) -> bool:
    """Whether the model is given the same tokens as before, and is read at the same positions."""
    from relprobe.data.context import contexts_of
    from relprobe.storage import store

    texts = _texts_of(stage)
    tokens = stage.network.checkpoint.tokens
    table = texts.table()
    rows = stage.shard_rows(table) if isinstance(stage, Vectors | Answers) else table
    wording = stage.wording.paraphrase.wording if stage.wording else ""
    if not _is_read_as_before(texts, table, wording):
        return False
    if not all(_is_rendered_as_before(tokens, context) for context in contexts_of(rows)):
        return False
    if not isinstance(stage, Jacobians):
        stored_ids = store.read_table(stage.target, ["id"])["id"]
        if not stored_ids.equals(rows["id"]):
            return False
    if isinstance(stage, Answers):
        # With any other scoring, the earlier file lacks the column `token_mass`.
        return stage.wording.paraphrase.scoring == "first"
    return not _reads_a_sink(stage, table, contexts_of(rows))


def _is_read_as_before(texts: Texts, table: "pl.DataFrame", wording: str) -> bool:
    """Whether the earlier formats kept the same rows, and filled the templates in the same way."""
    from relprobe.data.context import FIELD

    dataset = texts.entry
    longest_text = stamps.read_json(texts.census_path)["longest_read"]
    had_default_limit = not dataset.max_chars and not dataset.messages
    gains_rows = had_default_limit and longest_text > _EARLIER_MAX_CHARS
    templates = f"{dataset.context or ''}\n{wording}"
    placeholders = used_in(templates, dataset.named)
    has_nested_placeholders = any(placeholder.path for placeholder in placeholders)
    has_objects = any(table[FIELD + name].str.starts_with('{"').any() for name in dataset.named)
    return not (gains_rows or has_nested_placeholders or has_objects)


def _is_rendered_as_before(tokens: "Tokens", context: str) -> bool:
    """Whether format 2 gave the model the same text for this context.

    Of each message in a conversation it kept only the role and the stripped words, all as text.
    """
    from relprobe.data.context import Conversation, conversation_of, message_from, words_of

    conversation = conversation_of(context)
    if not conversation:
        return True
    earlier_messages = [
        message_from(message["role"], words_of(message).replace("\r\n", "\n").strip())
        for message in conversation.messages
    ]
    earlier_escaped = tokens.escape_conversation(Conversation(earlier_messages), is_logged=False)
    if not earlier_messages[-1]["content"]:
        return False
    if tokens.escape_conversation(conversation) != earlier_escaped:
        return False
    if not tokens.chat:
        return True
    # Format 2 also turned thinking off, which some templates write into every turn.
    without_thinking = tokens.chat.apply(earlier_messages, thinking=False)
    return without_thinking == tokens.chat.render(earlier_messages)


def _reads_a_sink(
    stage: Vectors | FinalStates | Jacobians, table: "pl.DataFrame", contexts: list[str]
) -> bool:
    """Whether the stage reads an attention sink in any context, which it now avoids."""
    from relprobe.lm import sinks
    from relprobe.lm.activations import span_read

    tokens = stage.network.checkpoint.tokens
    prompter = stage.wording.prompter(stage.network, table) if stage.wording else None
    if isinstance(stage, Vectors):
        reads = stage.reads
    elif isinstance(stage, Jacobians):
        reads = Representation(span="context")
    else:
        reads = Representation()
    spans = {row: span_read(tokens, prompter, text, reads) for row, text in enumerate(contexts)}
    first_positions = {span.first_read(reads.pool) for span in spans.values()}
    if 0 in first_positions:
        return True
    # Only this case needs the model's weights.
    if not isinstance(stage, FinalStates) and 1 in first_positions and not tokens.lead:
        layers = range(stage.network.depth + 1)
        return bool(sinks.at_second_token(stage.network.model, spans, reads, layers))
    return False


def _agrees_with_model(stage: Adoptable) -> bool:
    """Whether a shard of format 1 is undamaged, and matches the model on a sample of rows.

    Format 1 does not record which weights made a shard, and has no checksums.
    """
    from relprobe.lm.activations import representations
    from relprobe.lm.model import BATCH_TOLERANCE
    from relprobe.storage import store

    assert isinstance(stage, Activations)
    rows = stage.shard_rows(stage.texts.table())
    layers = range(stage.network.depth + 1)
    sample = np.linspace(0, len(rows) - 1, _COMPARED_ROWS).astype(int)
    chunks = representations(stage.network.model, rows["text"][sample].to_list(), layers)
    fresh_by_layer = np.concatenate(list(chunks)).swapaxes(0, 1)
    for layer, fresh in zip(layers, fresh_by_layer, strict=True):
        stored = store.read_vectors([stage.target], f"layer_{layer}", rows["id"].to_numpy())
        error = np.linalg.norm(stored[sample] - fresh) / (np.linalg.norm(fresh) + _MIN_NORM)
        is_close = error < BATCH_TOLERANCE[stage.network.precision]
        if not is_close or _has_block_of_zeros(stored):
            return False
    return True


def _has_block_of_zeros(vectors: Array) -> bool:
    block_count = vectors.size // _ZERO_BLOCK_LENGTH
    blocks = vectors.ravel()[: block_count * _ZERO_BLOCK_LENGTH].reshape(-1, _ZERO_BLOCK_LENGTH)
    is_nonzero = blocks.any(axis=1)
    return not is_nonzero.all()

"""One reading of a shard's texts, which serves its representations and the questions on them."""

import logging
from collections.abc import Sequence
from itertools import chain

from relprobe.analysis.steps import reading_warnings
from relprobe.data.context import contexts_of
from relprobe.errors import located
from relprobe.lm.activations import Listener, read_for, read_together
from relprobe.lm.answers import Questioner
from relprobe.stages._shards import Shard
from relprobe.stages.extract_activations import Vectors
from relprobe.stages.extract_answers import Answers

log = logging.getLogger(__name__)


def read_once(stages: Sequence[Shard]) -> None:
    """Build stages that have the same `shared_work`, and so the same model and texts."""
    first = stages[0]
    network = first.network
    table = first.texts.table()
    contexts = contexts_of(first.shard_rows(table))
    vector_stages = [stage for stage in stages if isinstance(stage, Vectors)]
    answer_stages = [stage for stage in stages if isinstance(stage, Answers)]

    # Mistakes in the prompts and the spans show here, before the weights load.
    prompters = [stage.wording.prompter(network, table) for stage in answer_stages]
    warnings = _warnings(vector_stages, contexts_of(table))

    questioners = [Questioner(network.model, prompter, contexts) for prompter in prompters]
    listeners = [questioner.ask for questioner in questioners if questioner.follows_reading]
    if vector_stages:
        _write_vectors(vector_stages, contexts, warnings, listeners)
    elif listeners:
        read_for(network.model, contexts, listeners, first.title)

    for stage, questioner in zip(answer_stages, questioners, strict=True):
        if not questioner.follows_reading:
            questioner.ask_all(stage.title)
        stage.write(questioner.answered(), network.model)


def _warnings(stages: Sequence[Vectors], contexts: list[str]) -> list[list[str]]:
    """Log the warnings about how the contexts are read, and return those of each stage."""
    if not stages:
        return []
    dataset = stages[0].texts.dataset
    tokens = stages[0].network.checkpoint.tokens
    with located(f"datasets.{dataset}"):
        warnings = [reading_warnings(tokens, contexts, stage.reads) for stage in stages]
    for warning in dict.fromkeys(chain(*warnings)):
        log.warning("%s: %s", dataset, warning)
    return warnings


def _write_vectors(
    stages: Sequence[Vectors],
    contexts: list[str],
    warnings: list[list[str]],
    listeners: Sequence[Listener],
) -> None:
    # The stages differ only in their representation, so the first supplies everything else.
    first = stages[0]
    network = first.network
    prompter = first.wording.prompter(network, first.texts.table()) if first.wording else None
    layers = range(network.depth + 1)
    representations = [stage.reads for stage in stages]
    folder = first.prepare_folder()
    with read_together(
        network.model, contexts, layers, representations, prompter, folder, first.title, listeners
    ) as chunks_by_stage:
        for stage, chunks, stage_warnings in zip(stages, chunks_by_stage, warnings, strict=True):
            stage.write(chunks, network.model, stage_warnings)

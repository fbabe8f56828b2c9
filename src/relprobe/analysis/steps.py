"""The steps that run the model. A stage and the notebook call the same function for each."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from relprobe.arrays import Array
from relprobe.config import Intervention, Representation
from relprobe.data.context import contexts_of
from relprobe.data.rows import Rows
from relprobe.data.spans import check_spans
from relprobe.interventions._trial import Trial
from relprobe.lm.activations import representations
from relprobe.lm.answers import Questioner
from relprobe.lm.conversations import check_conversations
from relprobe.lm.jacobians import sampled_expansion
from relprobe.lm.model import LanguageModel
from relprobe.lm.prompt import Prompter
from relprobe.lm.readout import head_for
from relprobe.lm.tokens import Tokens
from relprobe.probes import Features, Weights
from relprobe.scoring.scores import Answered
from relprobe.storage.paths import named_layers


def answers_from_model(
    model: LanguageModel, prompter: Prompter, rows: pl.DataFrame, title: str
) -> Answered:
    questioner = Questioner(model, prompter, contexts_of(rows))
    questioner.ask_all(title)
    return questioner.answered()


def reading_warnings(tokens: Tokens, contexts: Sequence[str], reads: Representation) -> list[str]:
    """Warnings about how these contexts are read. It raises an error if they cannot be read."""
    return check_conversations(tokens, contexts) + check_spans(contexts, reads)


def jacobians(
    model: LanguageModel,
    prompter: Prompter,
    contexts: pl.DataFrame,
    samples: int,
    reach: str,
    seed: int,
    title: str,
) -> Weights:
    """The Jacobians of the layers that `reach` names: `all`, `middle` or `paper`."""
    layers = named_layers(reach, model.depth)
    return sampled_expansion(model, prompter, contexts, samples, layers, seed, title)


def final_states(
    model: LanguageModel,
    prompter: Prompter,
    rows: pl.DataFrame,
    title: str,
    scratch: Path | None = None,
) -> tuple[Weights, Iterator[Array]]:
    """The model's head, and chunks of the last block's output at the end of each row's prompt."""
    contexts = contexts_of(rows)
    head = head_for(model, prompter, contexts).arrays()
    return head, representations(model, contexts, [model.depth], prompter, scratch, title)


def intervene(
    settings: Intervention,
    model: LanguageModel,
    prompter: Prompter,
    rows: Rows,
    layer: int,
    features: Features,
    probe: Weights,
    seed: int,
    title: str | None = None,
) -> dict[str, Any]:
    """The values of an intervention's cell."""
    all_tokens = settings.tokens == "all"
    trial = Trial(model, prompter, rows, layer, features, probe, all_tokens, seed, title)
    return trial.cell(settings)

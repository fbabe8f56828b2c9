"""Questions that continue from one reading of their texts, and the CPU's faster products."""

import architectures
import numpy as np
import polars as pl
import pytest
import tiny
import torch
from asking import ANSWERS, CHAT, LONG_ANSWERS, PLAIN, SHORT, TEXTS, activations, ask, linearised
from reference import Reference

from relprobe.config import Paraphrase, load_config
from relprobe.jobs.runner import build
from relprobe.jobs.targets import stage_of
from relprobe.lm import cpu_products, load
from relprobe.lm.answers import Questioner
from relprobe.lm.model import LanguageModel
from relprobe.lm.prompt import Prompter
from relprobe.lm.read_batch import ReadBatch
from relprobe.plan.grid import Grid

SEQUENCE = Paraphrase(template="{context} It is", answers=LONG_ANSWERS, scoring="sequence")
LONGER_TEXTS = [text for text in TEXTS if len(text) > 1]


def follows_reading(model, paraphrase, texts=TEXTS):
    prompter = Prompter(model.tokens, paraphrase, paraphrase.answers)
    return Questioner(model, prompter, texts).follows_reading


def loaded(folder, precision="float32"):
    return load.load_model(folder, load.load_tokens(folder), precision, 96, "cpu")


@pytest.mark.parametrize("name", ["llama", "gpt2"])
@pytest.mark.parametrize("paraphrase", [PLAIN, SEQUENCE])
def test_a_continued_reading_gives_the_answers_of_whole_prompts(
    name, paraphrase, model_of, folder_of, monkeypatch
):
    model = model_of(name)
    assert follows_reading(model, paraphrase)
    expected, _ = Reference(folder_of(name)).answers(paraphrase, TEXTS)
    np.testing.assert_allclose(ask(model, paraphrase, TEXTS)[0], expected, rtol=1e-3, atol=0)

    monkeypatch.setattr(ReadBatch, "arguments", lambda *_: {})  # The padding is then seen.
    assert not np.allclose(ask(model, paraphrase, TEXTS)[0], expected, rtol=1e-3, atol=0)
    assert not loaded(folder_of(name)).max_continued_tokens


def test_other_prompts_and_other_caches_take_the_plain_path(model_of, tmp_path):
    only_context = Paraphrase(template="{context}", answers=ANSWERS)
    assert not follows_reading(model_of("llama"), CHAT)
    assert not follows_reading(model_of("llama"), only_context)
    recurrent = loaded(architectures.save(tmp_path, "qwen3_5"), "bfloat16")
    assert recurrent.shares_prefixes
    assert not follows_reading(recurrent, PLAIN)


def test_a_sliding_window_never_counts_the_padding(tmp_path):
    folder = tiny.save(tmp_path, "gemma2", sliding_window=20)
    model = loaded(folder)
    reference = Reference(folder)
    for texts, is_shared in ((["The train", "Oui."], True), (LONGER_TEXTS, False)):
        assert follows_reading(model, SHORT, texts) == is_shared
        expected, _ = reference.answers(SHORT, texts)
        np.testing.assert_allclose(ask(model, SHORT, texts)[0], expected, rtol=1e-3)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_results_are_the_same_alone_and_together_and_texts_are_read_once(
    precision, folder_of, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    rows = tiny.starter("languages")[:30]
    pl.DataFrame(rows, ["text", "label"], orient="row").write_csv("d.csv")
    paraphrases = {"plain": PLAIN, "short": SHORT, "sequence": SEQUENCE}
    config = {
        "device": "cpu",
        "models": {"m": {"source": str(folder_of("llama")), "precision": precision}},
        "datasets": {"d": {"files": ["d.csv"]}},
        "queries": {"q": {name: entry.model_dump() for name, entry in paraphrases.items()}},
    }
    grid = Grid(load_config((), config))
    for target in ("results/models/m.json", "results/texts/d.parquet"):
        build(stage_of(grid, target))
    targets = [f"results/answers/m/d/q/{name}/part-0.parquet" for name in paraphrases]
    targets.append("results/activations/m/d/part-0.parquet")
    stages = [stage_of(grid, target) for target in targets]
    assert len({stage.shared_work for stage in stages}) == 1

    alone = []
    for stage in stages:
        build(stage)
        alone.append(pl.read_parquet(stage.target))

    rows_read = []
    cache_after = LanguageModel.cache_after

    def counted(model, ids, prefix=None):
        rows_read.append(len(ids))
        return cache_after(model, ids, prefix)

    monkeypatch.setattr(LanguageModel, "cache_after", counted)
    build(*stages)
    assert sum(rows_read) == len(rows)
    for stage, expected in zip(stages, alone, strict=True):
        assert pl.read_parquet(stage.target).equals(expected)


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_onednn_gives_the_same_passes_and_jacobians(name, folder_of, monkeypatch):
    results = {}
    for uses_onednn in (False, True):
        monkeypatch.setattr(cpu_products, "prefers_onednn", lambda value=uses_onednn: value)
        model = loaded(folder_of(name))
        with torch.profiler.profile() as profile:
            *_, jacobians, _ = linearised(model, [TEXTS[4]])
        operators = {event.key for event in profile.key_averages()}
        assert ("OneDnnLinearBackward" in operators) == uses_onednn
        results[uses_onednn] = (activations(model, TEXTS), ask(model, PLAIN, TEXTS)[0], jacobians)
    for actual, expected in zip(results[True], results[False], strict=True):
        assert np.linalg.norm(actual - expected) < 1e-5 * np.linalg.norm(expected)

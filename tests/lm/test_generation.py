"""Generated replies against transformers' own, and the prompts around them."""

from collections import Counter

import architectures
import numpy as np
import pytest
import tiny
import torch
from asking import ANSWERS, TEXTS
from project import SMOLLM
from scipy.stats import chisquare

from relprobe.analysis import replying
from relprobe.config import Generation, Paraphrase, Representation
from relprobe.data.context import with_reply
from relprobe.errors import InputError
from relprobe.lm import generation, load, sampling
from relprobe.lm.activations import representations
from relprobe.lm.reply_prompt import ReplyPrompter
from relprobe.lm.tokens import Tokens

QWEN_STYLE = "{{ '<think>\n\n</think>\n\n' if enable_thinking is false }}"
DEEPSEEK_STYLE = "{{ '<think>\n' if add_generation_prompt }}{# </think> #}"
MODELS = [*tiny.ARCHITECTURES, pytest.param(SMOLLM, marks=pytest.mark.slow)]


def prompter_of(tokens, generate, **keys):
    keys = keys or {"grade": {"pattern": "e"}}
    paraphrase = Paraphrase(prompt="Which language?", generate=generate, **keys)
    return ReplyPrompter(tokens, paraphrase, paraphrase.answers)


def replies_of(model, generate, ids=None, texts=TEXTS):
    prompter = prompter_of(model.tokens, generate)
    return replying.generate(model, prompter, ids or range(len(texts)), texts)


@pytest.fixture(autouse=True)
def pads_freely(monkeypatch):
    """Puts prompts of any lengths in one batch, so that the tests cover their padding."""
    monkeypatch.setattr(generation, "_STEP_BUDGETS", 1_000)


@pytest.fixture
def ends_often(monkeypatch):
    """Makes a tenth of a tiny model's tokens end a reply, so that rows finish at many steps."""

    def patch(model):
        if model.vocabulary_size < 2_000:
            end_tokens = list(range(2, model.vocabulary_size, 10))
            monkeypatch.setattr(model.network.generation_config, "eos_token_id", end_tokens)
        return model

    return patch


@pytest.mark.parametrize("name", MODELS)
def test_greedy_replies_equal_those_of_generate_row_by_row(name, model_of, ends_often):
    model = ends_often(model_of(name))
    max_tokens = 40 if name in ("llama", SMOLLM) else 10
    replies = replies_of(model, {"max_tokens": max_tokens})
    prompter = prompter_of(model.tokens, {"max_tokens": max_tokens})
    for text, reply in zip(TEXTS, replies.to_dicts(), strict=True):
        ids = torch.tensor([prompter.encode(text)])
        output = model.network.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=max_tokens, do_sample=False
        )
        expected = output[0, ids.shape[1] :].tolist()
        is_finished = expected[-1] in generation.end_tokens(model)
        assert reply["finished"] == is_finished
        assert reply["tokens"] == (expected[:-1] if is_finished else expected)

        log_probs = model.network(output).logits[0, ids.shape[1] - 1 : -1].log_softmax(dim=1)
        chosen = log_probs[range(len(expected)), expected]
        assert reply["first_log_prob"] == pytest.approx(float(chosen[0]), abs=1e-3)
        assert reply["mean_log_prob"] == pytest.approx(float(chosen.mean()), abs=1e-3)
    assert replies["tokens"].list.len().n_unique() > 1 or replies["reply"].n_unique() > 1


@pytest.mark.slow
@pytest.mark.parametrize("name", architectures.NAMES)
def test_recent_architectures_reply_as_generate_does(name, tmp_path, ends_often):
    folder = architectures.save(tmp_path, name)
    model = ends_often(load.Checkpoint(str(folder), None, "float32", 512, "cpu").model)
    texts = TEXTS[1:5]
    prompter = prompter_of(model.tokens, {"max_tokens": 6})
    writer = replying.writer_for(model, prompter, range(len(texts)), texts)
    assert len(list(writer.batches())) == 1
    replies = replies_of(model, {"max_tokens": 6}, texts=texts)
    for text, tokens in zip(texts, replies["tokens"].to_list(), strict=True):
        ids = torch.tensor([prompter.encode(text)])
        output = model.network.generate(ids, max_new_tokens=6, do_sample=False)[0, ids.shape[1] :]
        assert tokens == [t for t in output.tolist() if t not in generation.end_tokens(model)]


def test_a_batch_ends_where_padding_costs_more_than_further_steps(model_of, monkeypatch):
    model = model_of("llama")
    monkeypatch.setattr(generation, "_STEP_BUDGETS", 1 / model.batch_tokens)
    lengths = [20, 19, 10, 10]
    requests = [generation.Request(row, 0, [5 + row] * n) for row, n in enumerate(lengths)]

    def batches(max_tokens):
        return list(generation.Writer(model, Generation(max_tokens=max_tokens), requests).batches())

    assert batches(max_tokens=2) == [[0, 1], [2, 3]]
    assert batches(max_tokens=30) == [[0, 1, 2, 3]]


def test_a_long_reply_outgrows_the_spare_room_of_its_cache(model_of):
    model = model_of("llama")
    replies = replies_of(model, {"max_tokens": 80}, texts=TEXTS[:2])
    ids = torch.tensor([prompter_of(model.tokens, {"max_tokens": 80}).encode(TEXTS[1])])
    expected = model.network.generate(ids, max_new_tokens=80, do_sample=False)[0, ids.shape[1] :]
    assert replies["tokens"][1].to_list() == expected.tolist()


def test_draws_follow_the_row_and_not_its_shard_or_batch(model_of, ends_often):
    settings = {"max_tokens": 12, "samples": 3, "temperature": 0.8}
    model = ends_often(model_of("llama"))
    whole = replies_of(model, settings)
    small_batches = replies_of(ends_often(model_of("llama", batch_tokens=8)), settings)
    shard = replies_of(model, settings, ids=[3, 4], texts=TEXTS[3:5])
    assert small_batches["tokens"].equals(whole["tokens"])
    assert shard["tokens"].equals(whole.filter(whole["id"].is_in([3, 4]))["tokens"])
    # Rows 0 and 2 have the same text.
    assert not whole.filter(id=0)["tokens"].equals(whole.filter(id=2)["tokens"])
    assert whole.filter(id=0)["reply"].n_unique() == 3
    assert not replies_of(model, settings | {"seed": 1})["tokens"].equals(whole["tokens"])


def test_draws_follow_the_softmax():
    logits = torch.tensor([0.0, 1, 2, -1, 0.5, 1.5, -0.5])
    generators = [np.random.default_rng(seed) for seed in range(4_000)]
    counts = Counter(sampling.draw(logits.expand(4_000, -1), generators).tolist())
    observed = [counts[token] for token in range(7)]

    def p_value(logits):
        return chisquare(observed, 4_000 * logits.double().softmax(dim=0).numpy()).pvalue

    assert p_value(logits) > 0.01 > 1e-6 > p_value(logits / 1.3)


def test_a_stop_ends_a_reply_and_is_no_part_of_it(model_of):
    model = model_of("llama")
    free = replies_of(model, {"max_tokens": 12})
    stop = free["reply"][0][5:8]
    stopped = replies_of(model, {"max_tokens": 12, "stop": stop})
    assert stopped["reply"].to_list() == [text.partition(stop)[0] for text in free["reply"]]
    assert stopped["finished"].to_list() == [stop in text for text in free["reply"]]


def test_a_reply_must_fit_the_window(model_of):
    with pytest.raises(InputError, match="no room for a reply of 120 in the model's window of 128"):
        replies_of(model_of("mpt"), {"max_tokens": 120})


@pytest.mark.parametrize(
    ("style", "opening", "starts_in_thought"),
    [(QWEN_STYLE, "assistant\n", False), (DEEPSEEK_STYLE, "assistant\n<think>\n", True)],
)
def test_thinking_is_on_for_the_reply_and_off_for_the_immediate_answer(
    style, opening, starts_in_thought
):
    tokens = Tokens(tiny.tokenizer(tiny.TEMPLATES["system"] + style))
    thinking = {"max_tokens": 5, "thinking": True}
    prompter = prompter_of(tokens, thinking, cue="It is", answers=ANSWERS)
    assert tokens.text_of(prompter.encode("Hi")).endswith(opening)
    assert prompter.describe()["starts_in_thought"] == starts_in_thought
    at_once = tokens.text_of(prompter.with_cue_at_once("Hi"))
    assert at_once.endswith("assistant\n<think>\n\n</think>\n\nIt is")
    replied = with_reply("Hi", tokens.encode("Hm.</think>Yes.").ids)
    assert tokens.text_of(prompter.with_cue(replied)).endswith(f"{opening}Hm.</think>Yes.\nIt is")
    unthinking = prompter_of(tokens, {"max_tokens": 5})
    assert tokens.text_of(unthinking.encode("Hi")).endswith("</think>\n\n")


def test_a_grade_refuses_thoughts_that_it_cannot_tell_from_the_answer():
    tokens = Tokens(tiny.tokenizer(tiny.TEMPLATES["system"] + "{{ '[T]' if enable_thinking }}"))
    with pytest.raises(InputError, match="does not end its thinking"):
        prompter_of(tokens, {"max_tokens": 5, "thinking": True})


def test_reasoned_answers_and_vectors_equal_those_of_a_plain_pass(model_of, ends_often):
    model = ends_often(model_of("llama"))
    settings = {"max_tokens": 8, "samples": 2, "temperature": 1}
    prompter = prompter_of(model.tokens, settings, cue="It is", answers=ANSWERS)
    replies = replying.generate(model, prompter, range(len(TEXTS)), TEXTS)
    outcomes = replying.outcomes_of(model, prompter, TEXTS, [None] * len(TEXTS), replies)
    assert 0 < replies["finished"].sum() < len(replies)

    def ids_of(text):
        return model.tokens.tokenizer.encode(text, add_special_tokens=False)

    def answers_after(ids):
        logits = model.network(torch.tensor([ids])).logits[0, -1]
        return logits[[ids_of(f" {word}")[0] for word in ANSWERS.values()]].softmax(dim=0).numpy()

    halfway = Representation.model_validate({"in": "reply", "at": 0.5})
    for reply, outcome in zip(replies.to_dicts(), outcomes.table.to_dicts(), strict=True):
        text = TEXTS[reply["id"]]
        prompt = prompter.encode(text)
        expected = answers_after(prompt + reply["tokens"] + ids_of("\nIt is"))
        assert np.allclose(outcome["probs"], expected * reply["finished"], atol=1e-4)
        immediate = answers_after(prompt + ids_of("It is"))
        assert np.allclose(outcome["immediate_probs"], immediate, atol=1e-4)

        first_half = reply["tokens"][: (len(reply["tokens"]) + 1) // 2]
        states = model.network(torch.tensor([prompt + first_half]), output_hidden_states=True)
        context = with_reply(text, reply["tokens"])
        (vectors,) = representations(model, [context], [1], prompter, reads=halfway)
        assert np.allclose(vectors[0, 0], states.hidden_states[1][0, -1], atol=1e-4)

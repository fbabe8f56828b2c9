"""Activations and answers against the slow reference."""

import numpy as np
import pytest
import tiny
import torch
import transformers
from asking import CHAT, INSIDE, PLAIN, SEQUENCE, TEXTS, activations, ask
from hypothesis import given
from hypothesis import strategies as st
from project import SMOLLM
from reference import Reference

from relprobe.config import Paraphrase
from relprobe.errors import InputError
from relprobe.lm import batch, cpu_products, load

MODELS = [*tiny.ARCHITECTURES, SMOLLM, "openai-community/gpt2"]
THREE_SHARDS = [TEXTS[:2], TEXTS[2:5], TEXTS[5:]]


@pytest.mark.parametrize("name", MODELS)
def test_activations_equal_the_reference_in_one_shard_and_three(name, model_of, folder_of):
    expected = Reference(folder_of(name)).activations(TEXTS)
    for shards in ([TEXTS], THREE_SHARDS):
        vectors = np.concatenate([activations(model_of(name), texts) for texts in shards])
        assert vectors.dtype == np.float32
        # Rounding grows with a vector's norm, and differs between the CPU's libraries.
        errors = np.linalg.norm(vectors - expected, axis=2) / np.linalg.norm(expected, axis=2)
        assert errors.max() < 2e-5


@pytest.mark.parametrize("name", MODELS)
def test_answers_equal_the_reference_in_one_shard_and_three(name, model_of, folder_of):
    reference = Reference(folder_of(name))
    for paraphrase in (CHAT, PLAIN) if "/" in name else (CHAT, PLAIN, INSIDE, SEQUENCE):
        expected, expected_mass = reference.answers(paraphrase, TEXTS)
        assert np.ptp(expected, axis=0).max() > 2e-3 or paraphrase is SEQUENCE
        for shards in ([TEXTS], THREE_SHARDS):
            shard_answers = [ask(model_of(name), paraphrase, texts) for texts in shards]
            probs, mass = map(np.concatenate, zip(*shard_answers, strict=True))
            np.testing.assert_allclose(probs, expected, rtol=1e-3)
            np.testing.assert_allclose(mass, expected_mass, rtol=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_the_prefix_is_shared_wherever_there_is_a_key_value_cache(name, model_of):
    assert model_of(name).shares_prefixes or name == "mamba"


@pytest.mark.parametrize(
    "without",
    [{"attn_logit_softcapping": None}, {"final_logit_softcapping": None}, {"sliding_window": 999}],
    ids=str,
)
def test_each_of_gemmas_particulars_bites(without, model_of, folder_of):
    other, _ = Reference(folder_of("gemma2"), **without).answers(CHAT, TEXTS)
    assert np.abs(ask(model_of("gemma2"), CHAT, TEXTS)[0] - other).max() > 0.01


def test_the_last_layer_is_taken_before_the_final_norm(model_of):
    model = model_of("llama")
    ids = torch.tensor([model.tokens.alone(TEXTS[0])])
    normed = model.network.model(ids).last_hidden_state[0, -1]
    last = torch.tensor(activations(model, TEXTS[:1])[0, -1])
    assert not torch.allclose(last, normed, atol=0.1)
    torch.testing.assert_close(model.network.model.norm(last), normed)


def test_a_thousand_answers_of_several_tokens(model_of, folder_of):
    many = {str(i): f"item {i:04d}" for i in range(1_000)}
    paraphrase = SEQUENCE.model_copy(update={"answers": many})
    probs, _ = ask(model_of("llama"), paraphrase, TEXTS[:2])
    np.testing.assert_allclose(
        probs, Reference(folder_of("llama")).answers(paraphrase, TEXTS[:2])[0], rtol=1e-3
    )


def test_an_answer_that_continues_another_is_not_counted_twice_in_the_mass(model_of):
    def mass(*words):
        paraphrase = Paraphrase(template="{context} is", answers=list(words), scoring="sequence")
        return ask(model_of("llama"), paraphrase, TEXTS)[1]

    both = mass("English", "English French", "German")
    np.testing.assert_allclose(both, mass("English", "German"), rtol=1e-5)


@pytest.mark.parametrize("name", ["llama", "gemma2"])
@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_low_precision_is_near_float32_and_repeatable(name, precision, model_of):
    exact = model_of(name)
    rough = model_of(name, precision)
    if precision == "int8":
        assert rough.blocks[0].mlp.up_proj.weight.dtype == torch.int8
    vectors = activations(rough, TEXTS)
    expected = activations(exact, TEXTS)
    assert vectors.dtype == np.float32
    assert 0 < np.linalg.norm(vectors - expected) / np.linalg.norm(expected) < 0.15
    probs = ask(rough, CHAT, TEXTS)[0]
    assert 0 < np.abs(probs - ask(exact, CHAT, TEXTS)[0]).mean() < 0.05
    np.testing.assert_array_equal(probs, ask(rough, CHAT, TEXTS)[0])


@pytest.mark.parametrize("name", ["llama", "gemma2", "gpt2"])
def test_widened_products_are_still_bfloat16_arithmetic(name, folder_of, model_of, monkeypatch):
    vectors_by_run = []
    folder = folder_of(name)
    for lacks in (False, True):
        monkeypatch.setattr(cpu_products, "lacks_bfloat16", lambda lacks=lacks: lacks)
        model = load.load_model(folder, load.load_tokens(folder), "bfloat16", 96, "cpu")
        vectors_by_run.append(activations(model, TEXTS))
    (native, wide) = vectors_by_run
    exact = activations(model_of(name), TEXTS)
    np.testing.assert_array_equal(wide, torch.tensor(wide).bfloat16().float())
    assert np.linalg.norm(wide - native) < np.linalg.norm(exact - native)


def test_bfloat16_does_not_round_the_answers_logits(model_of):
    model = model_of("llama", "bfloat16")
    ids = model.padded([[1, 50, 60]])
    last = torch.tensor([[2]])
    logits = model.logits(ids, last, exact=[70, 80])[0, 0]
    assert (logits != logits.bfloat16()).nonzero().ravel().tolist() == [70, 80]
    torch.testing.assert_close(logits, model.logits(ids, last)[0, 0], atol=0.02, rtol=0)


def test_a_batch_that_runs_out_of_memory_is_halved(model_of, caplog):
    model = model_of("llama", batch_tokens=4_096)
    expected = ask(model, CHAT, TEXTS)[0]

    def room_for(rows):
        def check(_, inputs):
            if len(inputs[0]) > rows:
                raise torch.OutOfMemoryError

        return model.blocks[1].register_forward_pre_hook(check)

    with room_for(2):
        np.testing.assert_allclose(ask(model, CHAT, TEXTS)[0], expected, atol=1e-5)
    assert "is halved" in caplog.text
    with room_for(0), pytest.raises(InputError, match="too little memory for a single row"):
        activations(model, TEXTS)


def test_texts_beyond_the_window_or_without_tokens_are_named_and_counted(model_of):
    with pytest.raises(InputError, match=r"2 contexts exceed .* 1024 tokens.*'qz qz"):
        activations(model_of("gpt2"), ["fine", "qz " * 600, "qz " * 600])
    with pytest.raises(InputError, match="1 contexts have no tokens"):
        activations(model_of("llama"), ["fine", ""])


def test_values_that_are_not_finite_are_refused(model_of):
    model = model_of("llama")
    with model.tapped({1: lambda h: h * torch.inf}), pytest.raises(InputError, match="not finite"):
        activations(model, TEXTS)


@given(
    st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=9), min_size=1), st.integers(1, 30)
)
def test_batches_hold_each_row_once_within_the_budget(rows, budget):
    shared = batch.shared_length(rows)
    assert all(row[:shared] == rows[0][:shared] and len(row) > shared for row in rows)
    batches = list(batch.group_by_length([len(row) for row in rows], shared, budget))
    assert sorted(row for chosen in batches for row in chosen) == list(range(len(rows)))
    for chosen in batches:
        assert (
            len(chosen) == 1 or len(chosen) * max(len(rows[i]) - shared for i in chosen) <= budget
        )


SMALL = {"vocab_size": 900, "num_hidden_layers": 2, "num_attention_heads": 2, "hidden_size": 16}


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: transformers.BertForMaskedLM(transformers.BertConfig(**SMALL)), "not causal"),
        (lambda: transformers.T5Model(transformers.T5Config(d_ff=8, **SMALL)), "encoder-decoder"),
        (lambda: transformers.ViTModel(transformers.ViTConfig(**SMALL)), "no causal model"),
        (lambda: transformers.LlamaModel(transformers.LlamaConfig(**SMALL)), "lacks weights"),
    ],
)
def test_a_model_that_cannot_be_probed_is_refused_with_the_reason(build, reason, tmp_path):
    torch.manual_seed(0)
    build().save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    with pytest.raises(InputError, match=f"cannot be probed: .*{reason}"):
        load.load_model(tmp_path, load.load_tokens(tmp_path))


def test_a_window_that_the_config_calls_max_seq_len(model_of):
    with pytest.raises(InputError, match=r"1 contexts exceed .* 128 tokens"):
        activations(model_of("mpt"), ["fine", "qz " * 100])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", "version https://git-lfs.github.com/spec/v1\nsize 9\n", "lfs pull"),
        ("tokenizer.json", "version https://git-lfs.github.com/spec/v1\nsize 9\n", "lfs pull"),
        ("model.safetensors", "cut short", "weights do not load"),
        ("tokenizer.json", "{}", "tokenizer does not load"),
        ("config.json", "{", "config.json is damaged"),
    ],
    ids=range(5),
)
def test_a_damaged_folder_is_named(name, content, message, tmp_path):
    (tiny.save(tmp_path, "llama") / name).write_text(content)
    with pytest.raises(InputError, match=message):
        load.load_model(tmp_path, load.load_tokens(tmp_path))

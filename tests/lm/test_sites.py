"""The sites inside a block, against plain hooks on modules that are named here."""

import architectures
import numpy as np
import pytest
import tiny
import torch
import transformers

import relprobe
from relprobe import InputError
from relprobe.config import Paraphrase, Representation
from relprobe.data.context import Context
from relprobe.lm import load, sites
from relprobe.lm.activations import prefix_vectors, read_together
from relprobe.lm.prompt import Prompter

SITES = ("attention", "mlp", "heads")
TEXTS = ["The soup was cold.", "Das Wetter ist heute sehr schön, oder nicht?", "Merci bien"]
LLAMA = ("self_attn", "mlp", "self_attn.o_proj")
POST_NORM = ("post_attention_layernorm", "post_feedforward_layernorm", "self_attn.o_proj")
SMALL = {"hidden_size": 32, "num_attention_heads": 4}
OPT = SMALL | {"ffn_dim": 48, "word_embed_proj_dim": 32}
# Each architecture's settings, and its modules for SITES: one name, or the names of each block.
# A `+` sums the outputs of two modules, and `None` marks a block without the site.
CASES = {
    "llama": ({}, LLAMA),
    "qwen3": ({"head_dim": 12}, LLAMA),
    "gemma2": ({}, POST_NORM),
    "granite": ({"residual_multiplier": 0.22}, LLAMA),
    "gpt2": ({}, ("attn", "mlp", "attn.c_proj")),
    "gpt_neox": ({}, ("attention", "mlp", "attention.dense")),
    "mpt": ({}, ("attn", "ffn.down_proj", "attn.out_proj")),
    "phi": (SMALL | {"intermediate_size": 48}, ("self_attn", "mlp", "self_attn.dense")),
    "falcon": (SMALL, ("self_attention", "mlp", "self_attention.dense")),
    "opt": (OPT, ("self_attn", "fc2", "self_attn.out_proj")),
    "gpt_oss": ({}, LLAMA),
    "qwen3_next": ({}, (["linear_attn", "self_attn"] * 2, "mlp", [None, "self_attn.o_proj"] * 2)),
    "granitemoehybrid": (
        {},
        (["mamba", "self_attn"] * 2, "block_sparse_moe+shared_mlp", [None, "self_attn.o_proj"] * 2),
    ),
    "nemotron_h": (
        {},
        (["mixer", None] * 2, [None, "mixer"] * 2, [None, None, "mixer.o_proj", None]),
    ),
}


def saved(folder, name, **settings):
    if name in architectures.NAMES:
        return architectures.save(folder, name, **settings)
    with pytest.MonkeyPatch.context() as patch:
        if name not in tiny.ARCHITECTURES:
            patch.setitem(tiny.ARCHITECTURES, name, (None, {}))
        return tiny.save(folder, name, **settings)


def loaded(folder, precision="float32"):
    return load.load_model(folder, load.load_tokens(folder), precision, 96, "cpu")


def plain_network(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")


@torch.no_grad()
def hooked(network, ids, site, names):
    """The site's values in one row, positions × width, for each layer that has it."""
    blocks = next(m for m in network.modules() if isinstance(m, torch.nn.ModuleList))
    names = [names] * len(blocks) if isinstance(names, str) else names
    values = {}
    hooks = []
    for layer, (block, name) in enumerate(zip(blocks, names, strict=True), start=1):

        def keep(_, inputs, output, layer=layer):
            value = output[0] if isinstance(output, tuple) else output
            value = inputs[0] if site == "heads" else value
            values[layer] = values.get(layer, 0) + value.reshape(len(ids), -1).numpy()

        for part in name.split("+") if name else ():
            hooks.append(block.get_submodule(part).register_forward_hook(keep))
    network(torch.tensor([ids]), use_cache=False)
    for hook in hooks:
        hook.remove()
    return values


def read(model, representations, texts=TEXTS, prompter=None):
    layers = range(model.depth + 1)
    reads = [Representation(**keys) for keys in representations]
    with read_together(model, texts, layers, reads, prompter) as all_chunks:
        return [np.concatenate([*chunks]) for chunks in all_chunks]


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", CASES)
def test_each_site_is_what_a_plain_hook_reads(name, tmp_path):
    settings, module_names = CASES[name]
    model = loaded(saved(tmp_path, name, **settings))
    network = plain_network(tmp_path)
    stream, *vectors = read(model, [{}, *({"site": site} for site in SITES)])

    for site, names, site_vectors in zip(SITES, module_names, vectors, strict=True):
        scale = 1 if site == "heads" else settings.get("residual_multiplier", 1)
        for row, text in enumerate(TEXTS):
            expected = hooked(network, model.tokens.alone(text), site, names)
            widths = {layer: values.shape[1] for layer, values in expected.items()}
            assert sites.layout(model, site).widths == widths
            for layer, values in expected.items():
                close(site_vectors[row, layer], scale * values[-1])

    attention, mlp, _ = vectors
    change = np.diff(stream, axis=1)
    close((attention + mlp)[:, 1:], change)
    assert np.abs(attention[:, 1:] - change).max() > 0.01
    assert set(sites.layout(model, "heads").n_heads.values()) == {4}


@torch.no_grad()
def test_with_grouped_queries_a_head_is_its_attention_times_its_groups_values(tmp_path):
    model = loaded(saved(tmp_path, "qwen3", head_dim=12))
    network = plain_network(tmp_path)
    ids = model.tokens.alone(TEXTS[0])
    values = hooked(network, ids, "values", "self_attn.v_proj")[2].reshape(len(ids), 2, 12)
    attention = network(torch.tensor([ids]), output_attentions=True).attentions[1][0, :, -1].numpy()
    (vectors,) = read(model, [{"site": "heads"}])
    heads = vectors[0, 2].reshape(4, 12)
    close(heads, [attention[head] @ values[:, head // 2] for head in range(4)])
    assert np.abs(heads[1] - attention[1] @ values[:, 1]).max() > 0.1


def test_sites_compose_with_pools_spans_and_prompts_in_one_pass(model_of, folder_of):
    model = model_of("qwen3")
    network = plain_network(folder_of("qwen3"))
    start = "The city of Bad Tölz"
    texts = [Context(f"{start} is {end}.", {"city": "Bad Tölz"}) for end in ("old", "not so new")]
    ids = model.tokens.alone(texts[0])
    read(model, [{"site": site} for site in SITES], texts)  # This makes the model's trial passes.

    passes = []
    with model.blocks[0].register_forward_hook(lambda *_: passes.append(1)):
        read(model, [{"span": "city"}], texts)
        n_passes = len(passes)
        keys = [{}, {"site": "mlp", "pool": "mean"}, {"site": "heads", "span": "city"}]
        _, mean, span = read(model, keys, texts)
    assert len(passes) == 2 * n_passes
    mlp = hooked(network, ids, "mlp", "mlp")[2]
    close(mean[0, 2], mlp[1:].mean(axis=0))
    heads = hooked(network, ids, "heads", "self_attn.o_proj")[2]
    close(span[0, 2], heads[len(model.tokens.alone(start)) - 1])
    close(prefix_vectors(model, texts[0], 2, Representation(site="heads"))[1], heads[1:])

    # These prompts share a prefix, which holds the span and is run only once.
    template = "Here is a long instruction that every prompt shares: {context} It is"
    answers = {"a": "the", "b": "is"}
    prompter = Prompter(model.tokens, Paraphrase(template=template, answers=answers), answers)
    keys = [
        {"site": "attention", "in": "prompt"},
        {"site": "heads", "in": "prompt", "span": "city"},
    ]
    last, span = read(model, keys, texts, prompter)
    prompt = prompter.encode(texts[0])
    close(last[0, 3], hooked(network, prompt, "attention", "self_attn")[3][-1])
    position = len(model.tokens.alone(template.split("{")[0] + start)) - 1
    close(span[0, 3], hooked(network, prompt, "heads", "self_attn.o_proj")[3][position])


def test_a_lone_token_is_read_off_the_sink(tmp_path):
    saved(tmp_path, "gpt2")
    tiny.tokenizer(None, around="$A").save_pretrained(tmp_path)
    model = loaded(tmp_path)
    (vectors,) = read(model, [{"site": "mlp"}], ["a"])
    ids = [*model.tokens.neutral, *model.tokens.alone("a")]
    close(vectors[0, 2], hooked(plain_network(tmp_path), ids, "mlp", "mlp")[2][1])


def test_layers_may_differ_in_width_and_a_block_may_scale_its_output(tmp_path, monkeypatch):
    monkeypatch.setitem(architectures.TEXT_MODELS["gemma4_text"], "global_head_dim", 16)
    network = plain_network(saved(tmp_path, "gemma4_text"))
    for block in network.model.layers:
        block.layer_scalar.fill_(0.5)
    with relprobe.wrap(network, tiny.tokenizer()).use() as model:
        assert sites.layout(model, "heads").widths == {1: 32, 2: 64, 3: 32, 4: 64}
        heads, attention = read(model, [{"site": "heads"}, {"site": "attention"}])
        ids = model.tokens.alone(TEXTS[0])
    for layer, values in hooked(network, ids, "heads", "self_attn.o_proj").items():
        close(heads[0, layer, : values.shape[1]], values[-1])
    close(attention[0, 2], hooked(network, ids, "attention", POST_NORM[0])[2][-1] / 2)


@pytest.mark.parametrize("precision", ["bfloat16", pytest.param("int8", marks=pytest.mark.slow)])
def test_sites_are_found_in_lower_precisions(precision, tmp_path):
    saved(tmp_path, "granite", residual_multiplier=0.22)
    keys = [{"site": site} for site in SITES]
    exact = read(loaded(tmp_path), keys)
    for rounded, expected in zip(read(loaded(tmp_path, precision), keys), exact, strict=True):
        assert np.linalg.norm(rounded - expected) < 0.15 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("name", "settings", "site", "reason"),
    [
        ("mamba", {}, "mlp", "no block has an MLP"),
        ("mamba", {}, "heads", "no block computes softmax attention"),
        ("opt", OPT | {"do_layer_norm_before": False}, "mlp", "block 1 do not add up"),
        ("gemma3n_text", {}, "attention", "several residual streams"),
        ("gemma4_text", {}, "mlp", "several parts that could be its MLP"),
        ("bitnet", tiny.ARCHITECTURES["llama"][1], "heads", "do not lie side by side"),
    ],
)
def test_a_site_that_fails_its_check_is_refused(name, settings, site, reason, tmp_path):
    model = loaded(saved(tmp_path, name, **settings))
    with pytest.raises(InputError, match=f"The site `{site}` cannot be read.*{reason}"):
        read(model, [{"site": site}])
    assert not any(module._forward_hooks for module in model.blocks.modules())


def test_a_block_that_adds_something_else_is_refused(folder_of):
    network = plain_network(folder_of("llama"))
    network.model.layers[1].register_forward_hook(lambda _, __, stream: stream + 0.05)
    with (
        relprobe.wrap(network, tiny.tokenizer()).use() as model,
        pytest.raises(InputError, match="block 2 do not add up"),
    ):
        sites.layout(model, "attention")

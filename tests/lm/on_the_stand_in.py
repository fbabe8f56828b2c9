"""Every stage and every GPU fit on the stand-in device. test_devices.py runs this file."""

import away
import numpy as np
import polars as pl
import pytest
import torch
from accelerate import dispatch_model
from asking import CHAT, SEQUENCE, SHORT, TEXTS, activations, ask, linearised
from planted import fitted, planted, training

from relprobe import probes
from relprobe.analysis import device_checks, replying, wording_trial
from relprobe.config import Paraphrase, Representation
from relprobe.lm import batch, load
from relprobe.lm.activations import prefix_vectors, representations
from relprobe.lm.model import LanguageModel
from relprobe.lm.prompt import Prompter
from relprobe.lm.reply_prompt import ReplyPrompter
from relprobe.lm.scorer import Edit

LAYOUTS = {
    "one device": ("away:0", "away:0"),
    "two devices": ("away:0", "away:1"),
    "offloaded": ("away:0", "cpu"),
}


@pytest.fixture(autouse=True)
def device():
    with away.enabled():
        yield


def placed(folder, first, later="away:0", precision="float32"):
    """The embedding and the first block on one device, and all else on the other."""
    model = load.load_model(folder, load.load_tokens(folder), precision, 96, "cpu")
    network = model.network
    network.lm_head.weight = torch.nn.Parameter(network.lm_head.weight.clone(), False)
    network.config.tie_word_embeddings = False
    early = ("model.embed_tokens", "model.rotary_emb", "model.layers.0")
    rest = ("model.layers.1", "model.layers.2", "model.norm", "lm_head")
    if first == later:
        network.to(first)
    else:
        dispatch_model(network, dict.fromkeys(early, first) | dict.fromkeys(rest, later), first)
    return LanguageModel(network, model.tokens, precision, 96)


def sampled_tokens(model):
    generate = {"max_tokens": 4, "samples": 2, "temperature": 1, "stop": "t"}
    paraphrase = Paraphrase(prompt="Which language?", generate=generate, grade="exact")
    prompter = ReplyPrompter(model.tokens, paraphrase, paraphrase.answers)
    replies = replying.generate(model, prompter, range(3), TEXTS[:3])
    return [token for tokens in replies["tokens"].to_list() for token in tokens]


def every_stage(model):
    prompter, head, jacobians, offsets = linearised(model, TEXTS[:1])
    table = pl.DataFrame({"text": TEXTS, "label": "en"})
    mean = representations(model, TEXTS[::2], [1, 3], reads=Representation(pool="mean"))
    return [
        activations(model, TEXTS),
        np.concatenate([*mean, *representations(model, TEXTS, [1, 3], prompter)]),
        *(ask(model, paraphrase, TEXTS)[0] for paraphrase in (CHAT, SEQUENCE)),
        *(jacobians, offsets, head.rows),
        prefix_vectors(model, TEXTS[0], 2, Representation(pool="max"))[1],
        sampled_tokens(model),
        list(wording_trial.try_wording(model, prompter, table)["favourites"].values()),
    ]


@pytest.mark.parametrize("name", ["llama", "gemma2"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_stage_gives_the_cpus_numbers(name, layout, folder_of, model_of):
    model = placed(folder_of(name), *LAYOUTS[layout])
    assert model.device.type == "away" and model.is_offloaded == (layout == "offloaded")
    assert model.shares_prefixes
    for on_stand_in, expected in zip(every_stage(model), every_stage(model_of(name)), strict=True):
        np.testing.assert_allclose(on_stand_in, expected, atol=1e-3, rtol=1e-3)
    prompter = Prompter(model.tokens, SHORT, SHORT.answers)
    checks = {
        "activations": device_checks.check_activations(model, TEXTS)[0],
        "answers": device_checks.check_answers(model, prompter, TEXTS),
        "head": device_checks.check_head(model, prompter, TEXTS),
        "Jacobian": device_checks.check_jacobian(model, prompter, TEXTS[0], 1)[0],
        "intervention": device_checks.check_edit(model, prompter, TEXTS[0], 1),
    }
    assert all(check.error <= check.allowed for check in checks.values()), checks


def test_an_offloaded_head_is_still_applied_in_float32(folder_of):
    model = placed(folder_of("llama"), "away:0", "cpu", "bfloat16")
    logits = model.logits(model.padded([[1, 50, 60]]), torch.tensor([[2]]), exact=[70, 80]).cpu()
    assert (logits != logits.bfloat16())[0, 0].nonzero().ravel().tolist() == [70, 80]


@pytest.mark.parametrize("kind", [k for k in probes.kinds() if probes.kind(k).Settings.uses_gpu])
@pytest.mark.parametrize("k", [2, 3])
def test_every_gpu_fit_gives_the_cpus_numbers(kind, k):
    features, probs = planted(100, 6, k)
    quick = {"adam": {"epochs": 2}, "mlp": {"max_epochs": 2}}.get(kind, {})
    on_stand_in, expected = (
        fitted(kind, training(features, probs, device=device), **quick)[1](features)
        for device in ("away", None)
    )
    np.testing.assert_allclose(np.exp(on_stand_in), np.exp(expected), atol=1e-3)


@pytest.mark.parametrize(
    ("owner", "name", "fault"),
    [
        (batch, "finite", lambda values: values.detach().float().numpy()),
        (LanguageModel, "padded", lambda _, rows: torch.tensor([row[:1] for row in rows])),
        (Edit, "tap", lambda _, __, ___, stream: stream + torch.ones(stream.shape)),
    ],
    ids=["numpy on the device", "ids on the CPU", "an edit on the CPU"],
)
def test_a_planted_fault_is_caught(owner, name, fault, folder_of, monkeypatch):
    model = placed(folder_of("llama"), "away:0")
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises((RuntimeError, TypeError), match=r"same device|to numpy"):
        device_checks.check_edit(model, Prompter(model.tokens, SHORT, SHORT.answers), TEXTS[0], 1)

"""Nothing reads the attention sinks at the start of a text: on a real model without BOS."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from project import SMOLLM, Project
from reference import Reference

import relprobe
from relprobe.analysis import device_checks
from relprobe.config import Paraphrase, Representation
from relprobe.data.context import Context
from relprobe.lm import load
from relprobe.lm.activations import prefix_vectors, read_together, representations
from relprobe.lm.jacobians import expansion
from relprobe.lm.prompt import Prompter
from relprobe.lm.sinks import prompts_to_change

WORDS = ["Sun", "New York", "Rome is old", "York", "The sun is warm today"]
CONTEXTS = [Context(text, {"first": text.split()[0]}) for text in WORDS]
PLAIN = Paraphrase(template="{context} is in", answers=["Italy", "England"])


@pytest.fixture(scope="module")
def reference(folder_of):
    return Reference(folder_of(SMOLLM))


@torch.no_grad()
def stream(reference, text):
    return reference.streams(reference.tokenizer.encode(text))[15].numpy()


def test_no_representation_reads_position_0(model_of, reference):
    whole = [stream(reference, text) for text in WORDS]
    assert all(np.linalg.norm(vectors[0]) > 5_000 for vectors in whole)  # the control
    line_break = reference.tokenizer.encode("\n")
    with torch.no_grad():
        firsts = [line_break + reference.tokenizer.encode(text)[:1] for text in WORDS]
        led = [reference.streams(ids)[15, 1:].numpy() for ids in firsts]
    rest = [
        vectors[1:] if len(vectors) > 1 else one for vectors, one in zip(whole, led, strict=True)
    ]
    expected = {
        Representation(): [vectors[-1] for vectors in rest],
        Representation(pool="mean"): [vectors.mean(0) for vectors in rest],
        Representation(pool="max"): [vectors.max(0) for vectors in rest],
    }
    with read_together(
        model_of(SMOLLM), CONTEXTS, [15], [*expected, Representation(span="first")]
    ) as read:
        *pooled, of_span = [np.concatenate([*chunks])[:, 0] for chunks in read]
    np.testing.assert_allclose(pooled, list(expected.values()), atol=2e-3)
    np.testing.assert_allclose(of_span[:2], [vectors[0] for vectors in led[:2]], atol=2e-3)
    assert np.linalg.norm([*pooled, of_span], axis=-1).max() < 1_000


@pytest.mark.parametrize("pool", ["last", "mean"])
def test_a_sink_at_the_second_token_is_read_after_a_line_break(model_of, reference, pool):
    texts = ["Sumatra", "New York", "Mount Pinatubo", "Lake Norman"]
    layers = [2, 15]  # The sinks form between these layers.
    line_break = reference.tokenizer.encode("\n")
    expected = []
    for text in texts:
        ids = reference.tokenizer.encode(text)
        with torch.no_grad():
            early, middle = reference.streams(ids)[layers, 1:]
            middle_after_break = reference.streams(line_break + ids)[15, 2:]
        assert (middle[0].norm() > 3_000) == (text != "New York")  # the control
        read = slice(-1, None) if pool == "last" else slice(None)
        if middle[read][0].norm() > 3_000:
            middle = middle_after_break
        expected.append([early[read].mean(0), middle[read].mean(0)])

    model = model_of(SMOLLM)
    (vectors,) = representations(model, texts, layers, reads=Representation(pool=pool))
    np.testing.assert_allclose(vectors, np.array(expected), atol=2e-3)
    assert np.linalg.norm(vectors, axis=-1).max() < 1_000
    for text, (_, middle) in zip(texts, vectors, strict=True):
        _, traced = prefix_vectors(model, text, 15, Representation(pool=pool))
        np.testing.assert_allclose(traced[-1], middle, atol=2e-3)
        assert np.linalg.norm(traced, axis=-1).max() < 1_000


def test_the_mlp_is_not_read_where_it_writes_or_cancels_a_sink(model_of):
    texts = ["Lake Norman", "Dead Sea", "Connacht", "Leh", "New York", "San Diego", "Los Angeles"]
    reads = Representation(site="mlp")
    (vectors,) = representations(model_of(SMOLLM), texts, range(1, 31), reads=reads)
    norms = np.linalg.norm(vectors, axis=-1)
    assert (norms / norms[-3:].mean(axis=0)).max() < 5


def test_lre_and_the_preflight_avoid_a_sink_at_the_second_token(model_of, reference):
    model = model_of(SMOLLM)
    prompter = Prompter(model.tokens, PLAIN, {"a": "Italy", "b": "England"})
    moved, kept = prompts_to_change(model, prompter, ["Sumatra", "New York"])
    assert moved == (reference.tokenizer.encode("\nSumatra is in"), [2])
    assert (kept.ids, list(kept.positions)) == (reference.tokenizer.encode("New York is in"), [1])
    check = device_checks._check_vectors(model, ["Sumatra", "New York"])
    assert check.error < check.allowed


@pytest.fixture(scope="module")
def without_bos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    tiny.save(folder / "weights", "llama", depth=2)
    tiny.tokenizer(around="$A").save_pretrained(folder / "weights")
    texts = ["a", "I", *(text for text, _ in tiny.starter("languages")[:60])]
    (folder / "a.txt").write_text("\n".join(texts))
    asked = {"template": "{context} is in", "answers": ["English", "French"]}
    config = {
        "models": {"m": {"source": "weights", "depth": 2}},
        "datasets": {"d": {"files": ["a.txt"]}},
        "queries": {"q": {"p": asked}},
        "methods": {
            "mean": {"extends": "klrp-mean", "penalty": 0.1},
            "push": {"extends": "steer", "tokens": "all", "strengths": [1]},
        },
    }
    project = Project(folder, config)
    project.run(*(f"results/cells/m/d/q/p/{name}/layer-1.json" for name in ("mean", "push")))
    return project


def test_lre_is_expanded_around_the_vector_that_it_reads(without_bos):
    folder = without_bos.folder / "weights"
    model = load.load_model(folder, load.load_tokens(folder), device="cpu")
    prompter = Prompter(model.tokens, PLAIN, {"a": "English", "b": "French"})
    reference = Reference(folder)
    in_prompt = Representation(**{"in": "prompt", "span": "context"})
    (alone,) = representations(model, ["a"], [1])
    (inside,) = representations(model, ["a"], [1], prompter, reads=in_prompt)
    (jacobian,), (offset,) = expansion(model, prompter, ["a"], [1])
    with torch.no_grad():
        final = reference.streams(reference.tokenizer.encode("\na is in"))[-1, -1]
    np.testing.assert_allclose(inside, alone, atol=1e-4)
    np.testing.assert_allclose(jacobian @ alone[0, 0] + offset, final, atol=1e-3)
    assert without_bos.json("results/cells/m/d/q/p/push/layer-1.json")["drift_at_zero"] < 1e-4


def test_a_trace_and_a_card_leave_it_out_too(without_bos):
    cell = "results/cells/m/d/q/p/mean/layer-1.json"
    folder = without_bos.folder
    probe = relprobe.load_probe(cell, folder)
    texts = ["a", "a train leaves"]
    expected = probe.apply(texts)["p_French"]
    np.testing.assert_allclose(probe.trace(texts[1])["p_French"][[0, -1]], expected, atol=1e-5)
    np.testing.assert_allclose(by_card(cell, folder, texts, "French"), expected, atol=1e-4)


def by_card(cell, folder, texts, label):
    card = folder / f"card-{Path(cell).parent.name}"
    relprobe.export(cell, card, folder)
    lines = re.search("```python\n(.*)print", (card / "README.md").read_text(), re.DOTALL)[1]
    script = f"{lines}\nfor text in {texts!r}: print(probabilities(text)[{label!r}])"
    shown = subprocess.check_output([sys.executable, "-c", script], cwd=card, text=True)
    return [float(line) for line in shown.split()]


@pytest.mark.slow
def test_a_card_avoids_a_sink_at_the_second_token(tmp_path):
    project = Project(tmp_path, {})
    question = "results/cells/smollm2-135m/starter-languages/language/plain"
    cells = [f"{question}/{method}/layer-15.json" for method in ("klrp", "klrp-mean")]
    project.run(*cells)
    texts = ["Sumatra", "New York", "Mount Pinatubo", "Sun"]
    for cell in cells:
        expected = relprobe.load_probe(cell, tmp_path).apply(texts)["p_fr"]
        exported = by_card(cell, tmp_path, texts, "fr")
        np.testing.assert_allclose(np.log(exported), np.log(expected), atol=1e-2)

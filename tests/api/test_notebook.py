"""The calls for a model in memory."""

import subprocess
import sys

import nbclient
import nbformat
import numpy as np
import pandas as pd
import polars as pl
import pytest
import tiny
import torch
import transformers
from project import METHODS_FOR_ANSWERS, MODEL, ROOT
from reference import Reference

import relprobe
from relprobe import InputError, cli
from relprobe.config import Paraphrase
from relprobe.storage import store

TEXTS, LABELS = map(list, zip(*tiny.starter("languages")[:160], strict=True))
QUERY = {
    "prompt": "Which?",
    "cue": "It is",
    "answers": {"en": "English", "fr": "French", "de": "German"},
}


@pytest.fixture
def pair(folder_of):
    folder = folder_of("gemma2")
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder
    ), transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.filterwarnings("ignore:60 rows are few")
def test_its_cells_and_verdict_are_the_workflows(study):
    data = pl.read_csv(study.folder / "my texts.csv")
    methods = study.config["studies"]["mine"]["methods"]
    asked = study.config["queries"]["q"]["plain"]
    result = relprobe.probe(
        study.folder / "weights", data["text"], labels=data["language"], methods=methods, **asked
    )
    stored = relprobe.load_metrics("mine", study.folder).filter(paraphrase="plain")
    assert set(result.metrics.columns) == set(stored.columns)
    joined = stored.join(result.metrics, on=["method", "layer"], nulls_equal=True)
    assert len(joined) == len(stored)
    for name in ("kl", "f1_llm", "auroc_gt", "flip_rate", "kl_moved"):
        np.testing.assert_allclose(joined[name], joined[f"{name}_right"], atol=1e-5)
    row = pl.read_csv(study.folder / "results/studies/mine/verdicts.csv").row(1, named=True)
    assert list(vars(result.verdict)) == [*row, "by_layer", "free_controls"]
    assert MODEL in row["model"]
    assert (result.verdict.layer, result.verdict.explained) == (
        row["layer"],
        pytest.approx(row["explained"]),
    )


def test_messages_work_with_every_method_and_with_a_saved_probe(folder_of):
    folder = folder_of("qwen3")
    system = {"role": "system", "content": "Name the language."}

    def question(text):
        return {"role": "user", "content": f"Sentence: {text}\nLanguage:"}

    asked = {
        "messages": [system, question("{context}")],
        "answers": QUERY["answers"],
        "examples": [{"context": "Merci.", "label": "fr"}],
    }
    methods = METHODS_FOR_ANSWERS
    result = relprobe.probe(folder, TEXTS, labels=LABELS, **asked, methods=methods, layers=[2])
    assert set(result.metrics["method"]) == set(methods)

    reference = Reference(folder)
    solved = [system, question("Merci."), {"role": "assistant", "content": "French"}]
    prompt = reference.tokenizer.apply_chat_template(
        [*solved, question("Good day.")], add_generation_prompt=True, tokenize=False
    )
    encoding = reference.tokenizer(prompt, add_special_tokens=False)
    position = encoding.char_to_token(prompt.rindex("\nLanguage:") - 1)
    with torch.no_grad():
        vector = reference.streams(encoding.input_ids)[2, position]
    probe = result.probe(2, "ridge-in-prompt")
    applied = probe.apply(["Good day."]).select("^p_.*$").to_numpy()
    np.testing.assert_allclose(applied, probe.predict(vector[None]), atol=1e-4)
    assert np.abs(applied - probe.predict(0 * vector[None])).max() > 1e-3


def state(network):
    hooks = [
        (len(m._forward_hooks), len(m._forward_pre_hooks), m.training) for m in network.modules()
    ]
    parameters = [(p.requires_grad, p.grad is None, p.sum().item()) for p in network.parameters()]
    return (
        hooks,
        parameters,
        (network.config._attn_implementation, network.use_kernels),
        "forward" in vars(network),
        torch.get_rng_state().tolist(),
    )


def test_the_model_is_left_as_it_was_also_after_an_interrupt(pair):
    network = pair[0].train()
    calls = []
    network.model.norm.eval().requires_grad_(False)

    def interrupt(*_):
        calls.append(1)
        if len(calls) == 5:
            raise KeyboardInterrupt

    network.model.layers[1].register_forward_hook(interrupt)
    before = state(network)
    with pytest.raises(KeyboardInterrupt):
        relprobe.probe(pair, TEXTS, **QUERY)
    assert state(network) == before
    relprobe.probe(
        pair,
        TEXTS,
        template="{context} is",
        answers=QUERY["answers"],
        methods=["lre", "mlp"],
        layers=[1],
    )
    assert state(network) == before


def test_a_second_query_extracts_nothing_unless_the_model_has_changed(pair, capsys):
    def extracts(texts, **more):
        result = relprobe.probe(pair, texts, **QUERY | more, layers=[2], folds=1)
        return "last:" in capsys.readouterr().err, result

    assert extracts(TEXTS)[0]
    again, result = extracts(pd.Series(TEXTS), cue="That is", labels=np.array(LABELS))
    assert not again and result.probe().apply(["Oui."], relprobe.wrap(*pair))["answer"][0] in LABELS
    pair[0].model.layers[0].mlp.up_proj.weight.data *= 2
    assert extracts(pl.Series(TEXTS))[0]


@pytest.mark.parametrize("in_place", [False, True])
def test_a_hook_whose_strength_changes_is_never_served_from_memory(in_place, pair):
    strength = [0]

    def steer(_, __, stream):
        changed = stream if in_place else stream.clone()
        changed[:, 9:] += strength[0]  # later than the few tokens that fingerprint a model
        return None if in_place else changed

    pair[0].model.layers[0].register_forward_hook(steer)
    first = relprobe.probe(pair, TEXTS, **QUERY, layers=[2], folds=1)._session.vectors["last"]
    strength[0] = 3
    assert (
        np.abs(
            relprobe.probe(pair, TEXTS, **QUERY, layers=[2], folds=1)._session.vectors["last"]
            - first
        ).max()
        > 1
    )


def test_save_vouches_for_nothing_that_the_saved_model_would_not_give(pair, tmp_path):
    result = relprobe.probe(
        pair, TEXTS, **QUERY, layers=list(np.arange(2)), seed=np.int64(1), folds=1
    )
    pair[1].chat_template += " "
    with pytest.raises(InputError, match="has changed"):
        result.save(tmp_path / "edited")
    pair[0].model.layers[0].mlp.forward = lambda stream: 0 * stream
    relprobe.probe(pair, TEXTS, **QUERY, layers=list(np.arange(2)), folds=1).save(
        tmp_path / "patched"
    )
    assert [path.parent.name for path in tmp_path.glob("*/config.yaml")] == ["patched"]
    assert not (tmp_path / "patched/results").exists()


def test_snakemake_carries_on_from_a_saved_result(pair, tmp_path):
    result = relprobe.probe(pair, TEXTS, labels=LABELS, layers=range(1, 3), reads="mean", **QUERY)
    assert "<img" in result._repr_html_() and len(result.plot().axes) == 3
    result.save(folder := tmp_path / "mes études")
    shown = subprocess.run(
        [sys.executable, "-m", "snakemake", "-j2"], cwd=folder, capture_output=True, text=True
    )
    assert shown.returncode == 0 and "judge" in shown.stderr, shown.stderr
    assert "extract" not in shown.stderr and "fit probe" not in shown.stderr
    assert relprobe.load_metrics("notebook", folder).equals(result.metrics)
    assert (
        pl.read_csv(folder / "results/studies/notebook/verdicts.csv")["sentence"][0]
        == result.verdict.sentence
    )
    with pytest.raises(InputError, match="not an empty folder"):
        result.save(folder)


def test_the_notebook_gives_the_workflows_warnings_and_save_keeps_them(pair, tmp_path):
    keys = {"fields": {"letter": ["e"] * len(TEXTS)}, "layers": [1], "folds": 1}
    reads = {"span": "letter", "occurrence": "last", "if_missing": "whole"}
    with pytest.warns(UserWarning) as caught:
        result = relprobe.probe(pair, TEXTS, reads=reads, **keys, **QUERY)
    shown = "\n".join(str(warning.message) for warning in caught)
    assert "stands twice or more" in shown and "gives the answers only" in shown
    result.save(tmp_path)
    saved = relprobe.load_probe(result.verdict.cell, tmp_path)
    assert any("stands twice or more" in line for line in saved.provenance["span_warnings"])


def test_a_method_that_reads_no_activations_keeps_its_name(tmp_path):
    tiny.save_answering(tmp_path, 2, QUERY["answers"].values())
    methods = {"words": {"kind": "lexical"}, "firm": {"kind": "klrp", "penalty": 1}}
    result = relprobe.probe(
        tmp_path, TEXTS, methods=methods, reads="mean", layers=[1], folds=1, **QUERY
    )
    assert set(result.metrics["method"]) == {"words", "firm-mean", "klrp-mean"}
    assert result.by_layer["kl_explained"].to_list() == [pytest.approx(result.verdict.explained)]


def test_an_interrupted_save_can_be_repeated(pair, tmp_path, monkeypatch):
    result = relprobe.probe(pair, TEXTS, layers=[1], folds=1, **QUERY)
    monkeypatch.setenv("HOME", str(tmp_path))

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(store, "write_vectors", interrupt)
        result.save("~/saved")
    (tmp_path / f"saved/.{'0' * 32}.partial/weights").mkdir(parents=True)  # as after a kill
    result.save("~/saved")
    assert not list(tmp_path.rglob("*.partial"))
    assert relprobe.load_probe(result.verdict.cell, "~/saved").labels == list(QUERY["answers"])
    with (tmp_path / "saved/config.yaml").open("r+") as stream:
        edited = stream.read().replace("seed: 0", "seed: 1")
        stream.seek(0)
        stream.write(edited)
    with pytest.raises(InputError, match=r"config\.yaml has changed"):
        relprobe.load_probe(result.verdict.cell, "~/saved")


@pytest.mark.parametrize("kind", ["PromptTuningConfig", "PrefixTuningConfig"])
def test_a_model_with_a_tuned_prompt_is_refused(kind, folder_of):
    import peft

    reference = Reference(folder_of("llama"))
    config = getattr(peft, kind)(task_type="CAUSAL_LM", num_virtual_tokens=4)
    tuned = peft.get_peft_model(reference.network, config)
    with pytest.raises(InputError, match="_TUNING cannot be probed"):
        relprobe.ask((tuned, reference.tokenizer), TEXTS, **QUERY)


def test_ask_tries_each_wording_in_one_pass(pair, folder_of):
    model = relprobe.wrap(*pair)
    rows = []
    with pair[0].lm_head.register_forward_hook(lambda _, __, logits: rows.append(len(logits))):
        first, second = relprobe.ask(
            model, TEXTS[:40], labels=LABELS[:40], **QUERY | {"prompt": ["Which?", "What?"]}
        )
    probs, mass = Reference(folder_of("gemma2")).answers(Paraphrase(**QUERY), TEXTS[:40])
    right = np.array(list(QUERY["answers"]))[probs.argmax(1)] == LABELS[:40]
    assert (first.label_mass, first.accuracy) == pytest.approx(
        (mass.mean(), right.mean()), rel=1e-3
    )
    assert first.majority_accuracy == max(map(LABELS[:40].count, LABELS)) / 40
    assert first.most_wrong[0]["text"] in np.array(TEXTS[:40])[~right] and "What?" in second.example
    assert 80 <= sum(rows) < 90


def test_ask_from_the_command_line(folder_of, tmp_path, monkeypatch, capsys):
    pl.DataFrame({"body": TEXTS, "tongue": LABELS}).write_csv(tmp_path / "a.csv")
    words = ["--template", "{context} is", "--answers", "en=English", "fr=French", "de=German"]
    monkeypatch.setattr(
        sys,
        "argv",
        [
            "relprobe",
            "ask",
            str(folder_of("llama")),
            str(tmp_path / "a.csv"),
            *words,
            "--text",
            "body",
            "--label",
            "tongue",
        ],
    )
    cli.main()
    assert "en → ' English'" in (shown := capsys.readouterr().out) and "majority baseline" in shown


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"texts": "one text"}, "`texts` must be a list"),
        ({"texts": pd.DataFrame({"a": TEXTS})}, "one column"),
        ({"texts": range(99)}, "item 0 is int"),
        ({"labels": LABELS[1:]}, "159 `labels`"),
        ({"model": 3}, "`model` must be a name"),
        ({"model": ("a", "b")}, "causal model"),
        ({"promt": "x"}, "Did you mean `prompt`"),
        ({"layers": [9]}, "layers 0 to 3"),
        ({"methods": ["lre"], "scoring": "sequence"}, "predicts one token"),
    ],
    ids=range(9),
)
def test_a_wrong_argument_is_named(change, message, pair):
    with pytest.raises(InputError, match=message):
        relprobe.probe(**{"model": pair, "texts": TEXTS} | QUERY | change)


def test_the_api_is_listed_and_takes_tensors_of_any_precision():
    assert {"probe", "ask", "wrap", "label", "load_probe"} < set(dir(relprobe))
    assert all(callable(getattr(relprobe, name)) for name in dir(relprobe))
    features = torch.randn(50, 4, requires_grad=True).bfloat16()
    probe = relprobe.fit_probe(features, features[:, :2].softmax(1))
    np.testing.assert_allclose(
        probe.predict(features.half()), features[:, :2].softmax(1).float().detach(), atol=0.03
    )
    with pytest.raises(InputError, match="matrix of finite numbers"):
        probe.predict(["a text"])


def test_the_example_notebook_runs(tmp_path):
    notebook = nbformat.read(ROOT / "docs/example.ipynb", 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [
        output["data"].get("text/html", "")
        for cell in notebook.cells
        for output in cell.get("outputs", ())
        if "data" in output
    ]
    assert any("<b>strong</b>" in html or "<b>weak</b>" in html for html in shown)
    assert (tmp_path / "moods/config.yaml").exists()

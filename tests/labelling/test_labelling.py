"""`label`, `export` and `trace`, with the probes of a real study."""

import re
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import tiny
import transformers
from project import CELL, CELLS
from reference import Reference

import relprobe
from relprobe import cli
from relprobe.api import label as files
from relprobe.config import Paraphrase
from relprobe.labelling import labeller
from relprobe.labelling import source as sources
from relprobe.lm import load

TEXTS = [text for name in ("reviews", "languages") for text, _ in tiny.starter(name)]
AWKWARD = ["=1+1", "", "  padded ", "qz " * 900, "last"]


@pytest.fixture
def command(study, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["relprobe", *words, "--folder", str(study.folder)])
        cli.main()
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("form", ["csv", "txt", "jsonl"])
def test_every_row_comes_back_in_order_and_a_formula_stays_text(form, command, study, tmp_path):
    table = pl.DataFrame({"body": AWKWARD})
    text = {
        "csv": table.write_csv(),
        "txt": "\n".join(AWKWARD) + "\n\n",
        "jsonl": table.write_ndjson(),
    }[form]
    (tmp_path / f"in.{form}").write_text(text)
    for output in ("out.parquet", "out.csv"):
        shown = command(
            "label", f"in.{form}", "--probe", CELL, "--output", output, "--text", "body"
        )
    labelled = pl.read_parquet("out.parquet")
    assert labelled.columns == [
        "id",
        "text",
        "q_answer",
        "q_p_en",
        "q_p_fr",
        "q_p_de",
        "q_by",
        "reason",
        *["body"] * (form != "txt"),
    ]
    assert labelled["id"].to_list() == [0, 1, 2, 3, 4] and "2 have no answer" in shown
    assert labelled["q_by"].to_list() == ["probe", None, "probe", None, "probe"]
    assert "empty" in labelled["reason"][1] and "window" in labelled["reason"][3]
    applied = relprobe.load_probe(CELL, study.folder).apply(AWKWARD)
    np.testing.assert_allclose(labelled[:, 3:6], applied[:, 2:], atol=1e-6)
    assert pl.read_csv("out.csv")["text"][0] == "'=1+1" and labelled["text"][0] == "=1+1"


def test_probes_share_one_pass_of_the_first_blocks(study, tmp_path, monkeypatch):
    pl.DataFrame({"text": TEXTS[:30]}).write_csv(tmp_path / "in.csv")
    loaded = []
    seen = []
    original = load.load_model

    def watched(*given, **more):
        loaded.append(model := original(*given, **more))
        model.blocks[0].register_forward_hook(lambda _, __, h: seen.append(len(h)))
        return model

    monkeypatch.setattr(load, "load_model", watched)
    cells = [
        CELL,
        f"{CELLS}/plain/klrp-mean/layer-1.json",
        f"{CELLS}/chat/klrp/layer-0.json",
        f"{CELLS}/chat/lexical.json",
    ]
    relprobe.label(
        tmp_path / "in.csv", cells, tmp_path / "out.parquet", folder=study.folder, check=False
    )
    assert [len(model.blocks) for model in loaded] == [1] and sum(seen) == 30
    p_english = pl.read_parquet(tmp_path / "out.parquet")["q_plain_klrp-mean_1_p_en"]
    np.testing.assert_allclose(
        p_english, relprobe.load_probe(cells[1], study.folder).apply(TEXTS[:30])["p_en"], atol=1e-5
    )


@pytest.mark.parametrize("agreement", [0.7, 1])
def test_the_unsure_rows_get_the_models_own_answers(agreement, study, tmp_path):
    pl.DataFrame({"text": TEXTS}).write_csv(tmp_path / "in.csv")
    summary = relprobe.label(
        tmp_path / "in.csv",
        CELL,
        tmp_path / "out.parquet",
        agreement=agreement,
        folder=study.folder,
    )
    labelled = pl.read_parquet(tmp_path / "out.parquet")
    asked = Paraphrase(**study.config["queries"]["q"]["chat"])
    expected = Reference(study.folder / "weights").answers(asked, TEXTS)[0]
    probs = labelled[:, 3:6].to_numpy()
    by_model = (labelled["q_by"] == "model").to_numpy()
    np.testing.assert_allclose(probs[by_model], expected[by_model], atol=1e-4)
    assert (
        (probs.argmax(1) == expected.argmax(1)).mean()
        >= summary["queries"]["q"]["bound"]
        >= agreement
    )
    assert by_model.all() == (agreement == 1) == ("Nothing could be promised" in summary["text"])


def test_it_resumes_after_a_kill_but_never_from_other_texts(study, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_ROWS", 10)
    calls = []
    original = labeller.predictions_of

    def counted(*given):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return original(*given)

    def run(texts, force=False):
        pl.DataFrame({"text": texts}).write_csv(tmp_path / "in.csv")
        options = {"folder": study.folder, "check": False, "force": force}
        relprobe.label(tmp_path / "in.csv", CELL, tmp_path / "out.parquet", **options)
        return pl.read_parquet(tmp_path / "out.parquet")["text"].to_list()

    monkeypatch.setattr(labeller, "predictions_of", counted)
    # The second round resumes a run that was allowed to replace the first one's output.
    for texts, total in ((TEXTS[:45], 3 + 3), (TEXTS[:45], 3 + 3), (TEXTS[1:46], 3 + 5)):
        calls.clear()
        with pytest.raises(KeyboardInterrupt):
            run(TEXTS[:45], force=True)
        assert run(texts, force=texts != TEXTS[:45]) == texts and len(calls) == total
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "out.parquet"]


def test_the_workflow_labels_in_shards(copy_of_study):
    first = pl.DataFrame({"text": TEXTS[:13], "id": range(100, 113)})
    first.write_parquet(copy_of_study.folder / "new.parquet")
    (copy_of_study.folder / "new.txt").write_text("\n".join([*TEXTS[13:20], "x" * 400]))
    copy_of_study.config["datasets"]["new"] = {"files": ["new.parquet", "new.txt"], "shards": 2}
    copy_of_study.config["labellings"] = {"mine": {"dataset": "new", "probes": [CELL]}}
    target = "results/labels/mine.parquet"
    assert "the probe answered 21 rows" in copy_of_study.run(target)
    labelled = copy_of_study.table(target)
    expected = relprobe.load_probe(CELL, copy_of_study.folder).apply(labelled["text"])
    assert labelled["id"].to_list() == list(range(21))
    assert labelled["input_id"].to_list() == [*range(100, 113), *[None] * 8]
    np.testing.assert_allclose(labelled["q_p_en"], expected["p_en"], atol=1e-5)


def test_the_cards_lines_give_the_probes_probabilities_without_relprobe(command, study, tmp_path):
    cells = [
        f"{CELLS}/chat/{cell}.json"
        for cell in ("klrp/layer-0", "klrp/layer-2", "klrp-mean/layer-1")
    ]
    script = "import os, sys; sys.modules['relprobe'] = None\n"
    text = " Der Bus <|im_end|>\r\nhält. "
    for index, cell in enumerate(cells):
        command("export", cell, str(index))
        card = (tmp_path / str(index) / "README.md").read_text("utf-8")
        lines = re.search("```python\n(.*)```", card, re.DOTALL)[1].replace(
            '"Put your text here."', repr(text)
        )
        script += f"os.chdir({str(tmp_path / str(index))!r})\n{lines}"
        assert ("calls this relation" in card) == (index < 2) and "kl\\_explained" in card
    shown = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    for line, cell in zip(shown, cells, strict=True):
        expected = relprobe.load_probe(cell, study.folder).apply(text)[:, 2:].row(0)
        assert [*map(float, re.findall(r": ([\d.e-]+)", line))] == pytest.approx(expected, abs=1e-4)
    for cell, message in (
        (cells[0], "exists already"),
        (f"{CELLS}/chat/mlp/layer-1.json", "more than a weight"),
    ):
        with pytest.raises(SystemExit, match=message):
            command("export", cell, "0")


@pytest.mark.parametrize("method", ["klrp", "klrp-mean"])
def test_a_trace_is_the_probe_on_each_start_of_the_text(method, study):
    probe = relprobe.load_probe(f"{CELLS}/chat/{method}/layer-1.json", study.folder)
    text = "The <b> train leaves"
    trace = probe.trace(text)
    assert "".join(trace["token"]) == text
    for end in (1, len(trace)):
        expected = probe.apply("".join(trace["token"][:end]))[:, 2:].row(0)
        assert trace.row(end - 1)[2:] == pytest.approx(expected, abs=1e-4)
    assert "<b>" not in trace._repr_html_() and "fitted on whole texts" in trace._repr_html_()


def in_memory(folder, **query):
    pair = (
        auto_class.from_pretrained(folder)
        for auto_class in (transformers.AutoModelForCausalLM, transformers.AutoTokenizer)
    )
    model = relprobe.wrap(*pair)
    query = {"prompt": "Which?", "cue": "It is", "answers": ["English", "French"]} | query
    methods = {"fixed": {"extends": "klrp", "penalty": 0.1}}
    return model, relprobe.probe(
        model, TEXTS[:200], layers=[2], folds=1, methods=methods, **query
    ).probe(2, "fixed")


def test_each_probe_keeps_its_own_model_rows_and_promise(tmp_path):
    (_, wide), (_, narrow) = (
        in_memory(tiny.save(tmp_path / str(i), "llama", 2, **settings))
        for i, settings in enumerate(
            [{}, {"max_position_embeddings": 130, "initializer_range": 0.3}]
        )
    )
    texts = [*TEXTS[:150], *(" ".join(TEXTS[i : i + 9]) for i in range(150))]
    pl.DataFrame({"text": texts}).write_csv(source := tmp_path / "in.csv")
    relprobe.label(source, [wide, narrow], output := tmp_path / "out.parquet", check=False)
    for name, probe in (("query_1", wide), ("query_2", narrow)):
        np.testing.assert_allclose(
            pl.read_parquet(output)[f"{name}_p_French"], probe.apply(texts)["p_French"], atol=1e-5
        )
    relprobe.label(source, {"a": wide, "b": narrow}, output, agreement=0.9, force=True)
    labelled = pl.read_parquet(output)
    asked = Paraphrase(**wide.provenance["paraphrase"])
    assert (labelled["a_by"].null_count(), labelled["b_by"].null_count()) == (0, 150)
    expected = np.array(wide.labels)[Reference(tmp_path / "0").answers(asked, texts)[0].argmax(1)]
    assert (labelled["a_answer"].to_numpy() == expected).mean() >= 0.9


def test_a_probe_notices_that_its_model_in_memory_is_another(folder_of, tmp_path):
    (model, probe) = in_memory(folder_of("llama"))
    (other, _) = in_memory(folder_of("qwen3"))
    pl.DataFrame({"text": TEXTS[:9]}).write_csv(tmp_path / "in.csv")
    before = probe.apply(TEXTS[:9])
    relprobe.label(tmp_path / "in.csv", probe, tmp_path / "out.csv", model=other, check=False)
    assert probe.apply(TEXTS[:9]).equals(before) and files._digest(probe) != files._digest(
        probe.on(other)
    )
    model.network.model.layers[0].mlp.up_proj.weight.data *= 2
    with pytest.raises(relprobe.InputError, match="has changed or moved"):
        probe.apply(TEXTS[:9])
    assert not probe.apply(TEXTS[:9], model).equals(before)


@pytest.mark.parametrize(
    "change",
    [{"probes": None}, {"output": None}, {"output": "out.txt"}, {"seed": -1}, {"agreement": 95}],
    ids=str,
)
def test_a_wrong_argument_is_refused_before_any_work(change, study, tmp_path):
    given = {"texts": study.folder / "my texts.csv", "probes": CELL, "output": tmp_path / "out.csv"}
    with pytest.raises(relprobe.InputError):
        relprobe.label(**given | change, folder=study.folder)
    assert not list(tmp_path.iterdir())

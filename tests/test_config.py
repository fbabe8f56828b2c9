"""How a user's config is laid over the shipped one, and what is said of mistakes."""

import re
from types import SimpleNamespace

import pytest
from project import ROOT

from relprobe import cells
from relprobe.cells import Cell, Question
from relprobe.config import load_config
from relprobe.errors import InputError
from relprobe.plan import resources, targets
from relprobe.plan.grid import Grid
from relprobe.plan.inputs import Inputs
from relprobe.plan.reference import reference
from relprobe.plan.specs import VERSIONS, Specs


@pytest.fixture
def grid_of(tmp_path):
    def grid(text=""):
        (tmp_path / "mine.yaml").write_text(text, encoding="utf-8")
        return Grid(load_config([tmp_path / "mine.yaml"]))

    return grid


class Wildcards(SimpleNamespace):
    def items(self):
        return vars(self).items()


def names(question="smollm2-135m/lang/lang/en", **more):
    return Wildcards(**cells.Question(*question.split("/"))._asdict(), **more)


def test_an_entry_replaces_the_shipped_one_whole(grid_of):
    config = grid_of(
        "queries: {lang: {en: {prompt: Which, answers: {a: A, b: B}}}}\n"
        "models: {gemma-2-2b: {source: other}}"
    ).config
    assert {name: p.answers for name, p in config.queries["lang"].items()} == {
        "en": {"a": "A", "b": "B"}
    }
    assert config.models["gemma-2-2b"].depth is None
    assert config.models["llama-3.1-8b"].depth == 32


def test_extends(grid_of):
    grid = grid_of("""
        datasets: {few: {extends: lang, max_chars: 80}, lang: {extends: lang, limit: 50}}
        methods: {long: {extends: klrp-adam, epochs: 3e2, learning_rate: 1e-3}}
        models:
          half: {extends: smollm2-135m, precision: bfloat16}
          own: {extends: half, source: x}
        queries: {lang: {extends: lang, de: {extends: en, prompt: Welche}}}
    """)
    config, long = grid.config, grid.methods["long"]
    assert (config.datasets["few"].limit, config.datasets["few"].label) == (50, "labels")
    assert (long.epochs, long.learning_rate, long.batch_size) == (300, 0.001, 32)
    assert (config.models["half"].depth, config.models["own"].depth) == (30, None)
    assert list(config.queries["lang"]) == ["en", "it", "es", "zh", "plain", "de"]
    assert config.queries["lang"]["de"].answers["sw"] == "Swahili"


def test_text_stays_as_typed(grid_of):
    grid = grid_of(
        "\ufeffqueries: {q: {1: {prompt: 2024-01-01, answers: {007: 1.10, 1: None}}}}\r\n"
    )
    paraphrase = grid.config.queries["q"]["1"]
    assert (paraphrase.prompt, paraphrase.answers) == ("2024-01-01", {"007": "1.10", "1": "None"})


def query(text):
    return "queries: {q: {p: {" + text + "}}}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (query("prompt: x, answers: {a: Yes, b: B}"), r"queries.q.p.answers.a: .*put it in quotes"),
        (
            query("prompt: x, answers: {no: Norsk, b: B}"),
            r"queries.q.p.answers: .*put it in quotes",
        ),
        (query("prompt: x, answers: [Yes, No]"), r"queries.q.p.answers.*put it in quotes"),
        ("queries: {q: {no: {prompt: x, answers: [a, b]}}}", "queries.q: .*put it in quotes"),
        (
            query("promt: x, answers: [a, b]"),
            "queries.q.p: unknown key `promt`. Did you mean `prompt`",
        ),
        (query("prompt: x"), "queries.q.p.answers: this key is needed"),
        (query("prompt: x, answers: [a]"), "2 to 2,000 answers, not 1"),
        (query(f"prompt: x, answers: {list(range(2_001))}"), "2 to 2,000 answers, not 2,001"),
        (query("prompt: x, answers: {a: A, a: B}"), "`a` stands twice"),
        (query("template: x, answers: [a, b]"), "must hold {context}"),
        (query("answers: [a, b]"), "either `prompt` .* or `template`"),
        ("sed: 1", "unknown key `sed`. Did you mean `seed`"),
        ("study: quik", "study: `quik` is not defined. Did you mean `quick`"),
        ("models: [a]", "models: `key: value` pairs belong here"),
        (
            "models: {m: {source: x, precision: fp16}}",
            "models.m.precision: .*'bfloat16'.*not 'fp16'",
        ),
        ("models: {a/b: {source: x}}", "cannot hold a slash"),
        ("datasets: {d: {extends: lng}}", "datasets.d.extends: .*Did you mean `lang`"),
        ("datasets: {d: {extends: e}, e: {extends: d}}", "extends `e` in turn"),
        (
            "datasets: {d: {extends: lang, limit: 0}}",
            "datasets.d.limit: .*greater than or equal to 1",
        ),
        ("datasets: {d: {files: [{path: a, url: b}]}}", "needs its `sha256`"),
        ("methods: {m: {extends: klrp-adam, epoch: 3}}", "methods.m: .*Did you mean `epochs`"),
        ("methods: {m: {epochs: 3}}", "methods.m: .*extends"),
        ("studies: {s: {extends: quick, methods: [klpr]}}", "studies.s.methods: .*mean `klrp`"),
        ("studies: {s: {extends: quick, layers: [-1]}}", "studies.s.layers: write `all`"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_names_its_key_and_what_would_be_right(text, message, grid_of):
    with pytest.raises(InputError, match=message):
        grid_of(text)


@pytest.mark.parametrize(
    ("wildcards", "message"),
    [
        (
            names("smollm2-135/lang/lang/en", method="klrp", layer="1"),
            "Did you mean `smollm2-135m`",
        ),
        (names("smollm2-135m/lang/lang/eng", method="klrp", layer="1"), "Did you mean `en`"),
        (names(method="klpr", layer="1"), "Did you mean `klrp`"),
        (names(method="klrp", layer="31"), "no layer 31: `smollm2-135m` has layers 0 to 30"),
        (names(method="lre", layer="1"), "starts with {context}"),
        (names(method="lexical", layer="1"), "has no layer: ask for .*/en/lexical.json"),
        (names(method="klrp"), "needs a layer, as in .*/klrp/layer-15.json"),
    ],
)
def test_a_cell_that_cannot_be_built(wildcards, message, grid_of):
    with pytest.raises(InputError, match=message):
        Inputs(grid_of()).cell(wildcards)


@pytest.mark.parametrize(
    ("target", "meant"),
    [
        ("quik", "quick"),
        ("results/cells/m/d/q/p/klrp/layer_03.json", "results/cells/m/d/q/p/klrp/layer-3.json"),
        ("cells/m/d/q/p/llm.json", "results/cells/m/d/q/p/llm.json"),
        ("results/studies/quick/metric.parquet", "results/studies/quick/metrics.parquet"),
        ("/work/results/contexts/d.parquet", "results/contexts/d.parquet"),
    ],
)
def test_an_unknown_target_gets_the_nearest(target, meant, grid_of):
    assert re.fullmatch(targets.UNKNOWN, target)
    with pytest.raises(InputError, match=f"Did you mean `{meant}`"):
        targets.refuse(grid_of(), target)


def test_the_paper_study_selects_the_papers_grid(grid_of):
    selection = grid_of().selection("paper")
    assert len(selection.questions) == 2 * 13
    assert len(selection.cells) == 13 * 5 * (33 + 27) + 2 * 4
    assert {(c.question.paraphrase, c.layer) for c in selection.cells if c.method == "lre"} == {
        ("plain", 16),
        ("plain", 13),
    }


def test_jacobians_stop_at_the_middle_only_where_no_study_wants_another_layer(grid_of):
    def reach(layer, more="seed: 0"):
        cell = Cell(Question("gemma-2-2b", "truth", "truth", "plain"), "lre", layer)
        return grid_of(more).jacobians(cell).rpartition("-")[2]

    assert (reach(13), reach(12)) == ("middle.npz", "all.npz")
    assert reach(13, "studies: {every: {extends: paper, method_layers: {}}}") == "all.npz"


def test_the_order_of_keys_reruns_nothing_but_the_order_of_answers_does(grid_of):
    def spec(text):
        return Specs(grid_of(query(text))).answers(names("smollm2-135m/lang/q/p", part="0"))

    first = spec("prompt: x, answers: {a: A, b: B}")
    assert first == spec("answers: {a: A, b: B}, prompt: x")
    assert first != spec("prompt: x, answers: {b: B, a: A}")


def test_a_stages_version_changes_its_own_spec_alone(grid_of, monkeypatch):
    specs, wildcards = Specs(grid_of()), names(method="klrp", samples="8")
    stages = {"activations": specs.activations, "answers": specs.answers, "scores": specs.cell}
    for raised in stages:
        before = {stage: spec(wildcards) for stage, spec in stages.items()}
        monkeypatch.setitem(VERSIONS, raised, VERSIONS[raised] + 1)
        assert [s for s, spec in stages.items() if spec(wildcards) != before[s]] == [raised]


def test_the_docs_part_a_target_from_the_config_file_before_it():
    pages = "\n".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    following = re.findall(r"--configfile \S+\.yaml +([^\s#]+)", pages)
    assert following and all(word == "--" or word.endswith(".yaml`") for word in following)


def test_requests_follow_the_sizes_and_grow_on_a_retry(grid_of, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    costs = resources.Costs(grid_of("datasets: {big: {extends: lang, limit: 200000}}"))
    for estimate in (costs.extraction, costs.fit):
        for request in resources.requests(estimate).values():
            small, larger_model, more_rows = (
                request(names(f"{pair}/lang/en"), 1)
                for pair in ("smollm2-135m/lang", "llama-3.1-8b/lang", "llama-3.1-8b/big")
            )
            assert small < larger_model < more_rows
            assert request(names(), 3) == 4 * small


def test_the_reference_page_is_the_schemas():
    assert (ROOT / "docs" / "config.md").read_text("utf-8") == reference(), (
        "run: relprobe reference > docs/config.md"
    )

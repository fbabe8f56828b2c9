"""The published study is whole and small, and the docs quote it rightly."""

import re

import polars as pl
import pytest
from project import ROOT

from relprobe.report.formats import shown

FOLDER = ROOT / "results/studies/small"
QUESTION = ["model", "dataset", "paraphrase"]
MODELS = {"smollm2-360m": ("360M", 32), "smollm2-1.7b": ("1.7B", 24)}


def verdicts():
    return pl.read_csv(FOLDER / "verdicts.csv")


def verdict(column):
    return lambda asked: shown(verdicts().filter(**asked).row(0, named=True), column)


def claim(name, metric):
    def value(asked):
        rows = pl.read_csv(FOLDER / "tables/claims.csv").filter(**asked, metric=metric)
        [row] = rows.filter(pl.col("claim").str.contains(f"^{name}$")).to_dicts()
        return shown(row, "difference")

    return value


def cell(method, metric, eighths=4):
    def value(asked):
        layer = MODELS[asked["model"]][1] * eighths // 8
        rows = pl.read_parquet(FOLDER / "metrics.parquet")
        [row] = rows.filter(**asked, method=method, layer=layer).to_dicts()
        return shown(row, metric)

    return value


IS_MAIN = pl.struct("model", "dataset").is_first_distinct()
TABLES = {
    "n-grams": (
        True,
        {
            "layer": verdict("layer"),
            "probe explains": verdict("kl_explained"),
            "n-grams explain": verdict("lexical_kl_explained"),
            "KL gained over n-grams": verdict("kl_gain_lexical"),
        },
    ),
    "null": (
        IS_MAIN,
        {
            "`random` less `klrp`": claim("random less klrp", "kl"),
            "`random-adam` less `klrp-adam`": claim("random-adam less klrp-adam", "kl"),
            "`klrp-adam` explains": cell("klrp-adam", "kl_explained"),
        },
    ),
    "layers": (
        IS_MAIN,
        {
            "early": cell("klrp", "kl_explained", 1),
            "middle": cell("klrp", "kl_explained"),
            "last": cell("klrp", "kl_explained", 8),
            "middle less early": claim("klrp, middle less early", "kl_explained"),
        },
    ),
    "late": (
        IS_MAIN,
        {
            "`klrp`": claim("klrp, last less middle", "kl"),
            "`klrp-adam`": claim("klrp-adam, last less middle", "kl"),
        },
    ),
    "lre": (
        pl.col("paraphrase") == "plain",
        {
            "`klrp`": cell("klrp", "f1_llm"),
            "`lre`": cell("lre", "f1_llm"),
            "difference": claim("klrp less lre", "f1_llm"),
            "`lre` explains": cell("lre", "kl_explained"),
        },
    ),
    "lre and adam": (
        pl.col("paraphrase") == "plain",
        {"`klrp-adam` less `lre`": claim("klrp-adam less lre", "f1_llm"), "β": cell("lre", "beta")},
    ),
    "paraphrases": (
        ~IS_MAIN,
        {
            "F1(LLM) lost": claim("klrp, .+ less this", "f1_llm"),
            "KL explained lost": claim("klrp, .+ less this", "kl_explained"),
        },
    ),
}


def table(name):
    """A table of the results page, as the published files give it."""
    chosen, columns = TABLES[name]
    lines = [["model", "question", *columns], ["---"] * (2 + len(columns))]
    for row in verdicts().filter(chosen).iter_rows(named=True):
        asked = {key: row[key] for key in QUESTION}
        mark = " ∅" if row["verdict"] in ("collapsed", "unanswered") else ""
        question = f"{row['dataset'].removesuffix('-600').title()} `{row['paraphrase']}`{mark}"
        lines.append([MODELS[row["model"]][0], question, *(f(asked) for f in columns.values())])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


@pytest.mark.parametrize("name", TABLES)
def test_the_results_page_has_the_published_numbers(name):
    assert table(name) in (ROOT / "docs/results.md").read_text("utf-8")


def quick_table():
    columns = {
        "probe explains": "explained",
        "n-grams explain": "words_explained",
        "the label explains": "label_explained",
    }
    lines = [["question", "verdict", *columns], ["---"] * 5]
    for row in pl.read_csv(FOLDER.with_name("quick") / "verdicts.csv").to_dicts():
        shares = (f"{row[name]:z.0%}" for name in columns.values())
        lines.append([f"{row['query']}, `{row['paraphrase']}`", f"`{row['verdict']}`", *shares])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def test_the_readme_has_the_published_verdicts_and_no_other_share():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert quick_table() in readme and "%" not in readme.replace(quick_table(), "")


def test_every_link_in_the_docs_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        text = page.read_text("utf-8")
        assert "@@" not in text
        for path, _, anchor in (
            own.partition("#") for own in re.findall(r"\]\((?!http)(.*?)\)", text)
        ):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                assert anchor in [own.lower().replace(" ", "-") for own in headings], (page, anchor)


def test_every_question_has_every_layer_and_600_rows():
    found = pl.read_parquet(FOLDER / "metrics.parquet")
    assert (found["n_train"] + found["n_test"] >= 600).all() and found["converged"].all()
    for asked in verdicts().select(QUESTION).iter_rows(named=True):
        depth = MODELS[asked["model"]][1]
        expected = {(m, i) for m in ("klrp", "random") for i in range(depth + 1)}
        expected |= {(f"{m}-adam", i) for m, i in expected} | {("lexical", None)}
        expected |= {("lre", depth // 2)} if asked["paraphrase"] == "plain" else set()
        assert set(found.filter(**asked).select("method", "layer").rows()) == expected


def test_the_published_files_stay_under_10_mb():
    files = [FOLDER / "metrics.parquet", FOLDER / "verdicts.csv"]
    files += [*FOLDER.glob("tables/*"), *FOLDER.glob("figures/*")]
    assert sum(path.stat().st_size for path in files) < 10e6

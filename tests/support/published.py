"""Every figure of the README and the results page, as the published studies give it.

After a study has been rebuilt, run this file with its name. That copies what the docs need of it
to docs/published, and prints the tables to put into them.
"""

import re
import shutil
import sys
from functools import cache

import polars as pl
from PIL import Image
from project import ROOT

from relprobe.report.formats import shown

STUDIES = ROOT / "docs/published"
_SCORES = (
    "verdicts.csv",
    "metrics.parquet",
    "tables/datasets.csv",
    "tables/model-against-labels.csv",
)
FILES = {
    "quick": (*_SCORES, "figures/kl-explained-by-layer.png", "report.html"),
    "small": (
        *_SCORES,
        "comparisons.parquet",
        "tables/claims.csv",
        "figures/controls-by-layer.png",
    ),
    "relations": (*_SCORES, "comparisons.parquet", "figures/methods-by-layer.png"),
    "negation": (*_SCORES, "tables/transfer.csv", "figures/transfer.png"),
    "places": (
        "verdicts.csv",
        "metrics.parquet",
        "comparisons.parquet",
        "tables/datasets.csv",
        "tables/numbers.csv",
        "tables/free-controls.csv",
        "figures/layer-by-head.png",
    ),
    "places-asked": ("verdicts.csv", "metrics.parquet", "tables/free-controls.csv"),
}
QUESTION = ["model", "dataset", "paraphrase"]
MODELS = {"smollm2-360m": ("360M", 32), "smollm2-1.7b": ("1.7B", 24)}
IS_MAIN = pl.struct("model", "dataset").is_first_distinct()
RELATIONS_LAYER = 14  # the nearest to the middle, as in the study's own table


@cache
def stored(study, name):
    path = STUDIES / study / name
    return pl.read_csv(path) if path.suffix == ".csv" else pl.read_parquet(path)


def one(study, name, *conditions, **equal):
    [row] = stored(study, name).filter(*conditions, **equal).to_dicts()
    return row


def markdown(heads, rows):
    return "\n".join(f"| {' | '.join(line)} |" for line in [heads, ["---"] * len(heads), *rows])


def paired(study, method, against, metric, basis, **equal):
    """The paired difference between two methods, whichever of them the table has first."""
    table = stored(study, "comparisons.parquet").filter(metric=metric, basis=basis, **equal)
    forward = table.filter(method=method, against_method=against)
    backward = reversed_differences(table.filter(method=against, against_method=method))
    [row] = pl.concat([forward, backward]).to_dicts()
    return shown(row, "difference")


def reversed_differences(comparisons):
    return comparisons.with_columns(
        difference=-pl.col("difference"),
        difference_low=-pl.col("difference_high"),
        difference_high=-pl.col("difference_low"),
    )


def small(chosen, columns):
    """A table with a row for each chosen question. A column is a function of the question."""
    rows = []
    for question in stored("small", "verdicts.csv").filter(chosen).select(QUESTION).to_dicts():
        model, _ = MODELS[question["model"]]
        dataset = question["dataset"].removesuffix("-600").title()
        values = [value_for(question) for value_for in columns.values()]
        rows.append([model, f"{dataset} `{question['paraphrase']}`", *values])
    return markdown(["model", "question", *columns], rows)


def verdict_word(question):
    row = one("small", "verdicts.csv", **question)
    return f"`{row['verdict']}`" + (", one-sided" if row["one_sided"] else "")


def column_of(name, column):
    return lambda question: shown(one("small", name, **question), column, intervals=False)


def claim(name, metric):
    def value(question):
        row = one("small", "tables/claims.csv", **question, claim=name, metric=metric)
        return shown(row, "difference")

    return value


def middle_f1(method):
    def value(question):
        _, depth = MODELS[question["model"]]
        row = one("small", "metrics.parquet", **question, method=method, layer=depth // 2)
        return shown(row, "f1_llm", intervals=False)

    return value


def minus_klrp(method, metric):
    return lambda question: paired("small", method, "klrp", metric, "middle-layer", **question)


def change_from_the_papers_prompt(metric, basis):
    def value(question):
        same_rows = {key: question[key] for key in ("model", "dataset")}
        main = one("small", "verdicts.csv", IS_MAIN, **same_rows)["paraphrase"]
        if question["paraphrase"] == main:
            return ""
        comparison = stored("small", "comparisons.parquet").filter(
            **same_rows,
            paraphrase=main,
            against_paraphrase=question["paraphrase"],
            metric=metric,
            basis=basis,
        )
        [row] = reversed_differences(comparison).to_dicts()
        return shown(row, "difference")

    return value


def wordings():
    columns = {
        "the model's accuracy": column_of("tables/model-against-labels.csv", "accuracy"),
        "change": change_from_the_papers_prompt("accuracy", "answers"),
        "verdict": verdict_word,
        "probe explains": column_of("verdicts.csv", "explained"),
        "its change": change_from_the_papers_prompt("kl_explained", "folds"),
        "n-grams": column_of("verdicts.csv", "words_explained"),
        "label": column_of("verdicts.csv", "label_explained"),
    }
    return small(pl.col("paraphrase") != "lre-paper", columns)


def layers():
    columns = {
        "n-grams − middle layer": minus_klrp("lexical", "kl_explained"),
        "middle − early layer": claim("klrp, middle less early", "kl_explained"),
        "mean − last token, early": claim("klrp-mean less klrp, early", "kl_explained"),
    }
    return small(IS_MAIN, columns)


def kl_differences():
    columns = {
        "`random` − `klrp`": claim("random less klrp", "kl"),
        "`svm` − `klrp`": minus_klrp("svm", "kl"),
        "last − middle layer, `klrp`": claim("klrp, last less middle", "kl"),
        "the same, `klrp-adam`": claim("klrp-adam, last less middle", "kl"),
    }
    return small(IS_MAIN, columns)


def lre():
    columns = {
        "share of the commonest answer": column_of("verdicts.csv", "top_share"),
        "`random`": middle_f1("random"),
        "`lre-paper`": middle_f1("lre-paper"),
        "`klrp` − `lre-paper`": claim("klrp less lre-paper", "f1_llm"),
        "`klrp-adam` − `lre-paper`": claim("klrp-adam less lre-paper", "f1_llm"),
    }
    with_lre = stored("small", "metrics.parquet").filter(method="lre-paper")
    questions = with_lre.select(pl.struct(QUESTION)).to_series()
    return small(pl.struct(QUESTION).is_in(questions.implode()), columns)


def relations():
    verdicts = stored("relations", "verdicts.csv")
    names = verdicts["dataset"].to_list()

    def scores(label, name, column, **equal):
        return [label, *(shown(one("relations", name, dataset=n, **equal), column) for n in names)]

    rows = [
        scores("the model's accuracy", "tables/model-against-labels.csv", "accuracy"),
        scores("majority-class accuracy", "tables/model-against-labels.csv", "majority_accuracy"),
    ]
    for method in stored("relations", "metrics.parquet")["method"].unique(maintain_order=True):
        at_middle = {"method": method, "layer": RELATIONS_LAYER}
        rows.append(scores(f"`{method}` explains", "metrics.parquet", "kl_explained", **at_middle))
    late = only(verdicts["layer"])
    for method in ("klrp-in-prompt", "lre", "lre-calibrated"):
        label = f"`{method}` explains, at layer {late}"
        rows.append(scores(label, "metrics.parquet", "kl_explained", method=method, layer=late))
    rows.append([f"verdict, at layer {late}", *(f"`{word}`" for word in verdicts["verdict"])])
    return markdown(["", *(f"`{name}`" for name in names)], rows)


def relation_differences():
    names = stored("relations", "verdicts.csv")["dataset"].to_list()
    rows = []
    for other in ("lre-calibrated", "lre", "ridge-in-prompt", "klrp"):
        compared = "klrp-in-prompt", other, "kl_explained", "middle-layer"
        differences = [paired("relations", *compared, dataset=name) for name in names]
        rows.append([f"`{other}`", *differences])
    return markdown(["`klrp-in-prompt` minus", *(f"`{name}`" for name in names)], rows)


def negation():
    sides = ("stated", "negated")
    model_scores = stored("negation", "tables/model-against-labels.csv")
    asked = model_scores.filter(paraphrase="true-false").to_dicts()
    rows = [
        [f"the model's own {name}", "", *(shown(row, column) for row in asked)]
        for column, name in (("accuracy", "accuracy"), ("auroc_gt", "AUROC"))
    ]
    for source in (*sides, "both"):
        # On both forms the targets are the labels, so `klrp` is `labels`.
        methods = ("labels", "mass-mean") if source == "both" else ("klrp", "labels", "mass-mean")
        for method in methods:
            fitted = pl.col("fitted_on").str.starts_with(source) & (pl.col("method") == method)
            scores = [
                one(
                    "negation",
                    "tables/transfer.csv",
                    fitted,
                    pl.col("applied_to").str.starts_with(side),
                )
                for side in sides
            ]
            layer = str(only(row["layer"] for row in scores))
            aurocs = [shown(row, "auroc_gt") for row in scores]
            rows.append([f"`{method}`, fitted on {source}", layer, *aurocs])
    return markdown(["", "layer", *(f"on {side}" for side in sides)], rows)


def coordinates():
    reads = {
        "klrp": "the residual stream",
        "klrp-attention": "what the attention adds",
        "klrp-mlp": "what the MLP adds",
        "by-head": "the best single head",
        "lexical": "n-grams of the name",
    }
    columns = ("latitude", "longitude")
    rows = []
    for method, name in reads.items():
        scores = [one("places", "tables/numbers.csv", method=method, column=c) for c in columns]
        lead = "–"
        if method != "lexical":
            lead = paired("places", method, "lexical", "r2", "verdict-layer")
        rows.append([name, *(shown(row, "r2") for row in scores), lead])
    return markdown(
        ["a probe of", *(f"R² of {c}" for c in columns), "mean lead over n-grams"], rows
    )


def being_right():
    name_alone = one("places", "tables/free-controls.csv", predictor="probe")
    before_reply, *controls = stored("places-asked", "tables/free-controls.csv").to_dicts()
    named = {"probe before the reply": before_reply, "probe of the name alone": name_alone}
    named |= {control["predictor"]: control for control in controls}
    columns = ("auroc_llm", "auroc_lead", "gain")
    rows = [[name, *(shown(row, column) for column in columns)] for name, row in named.items()]
    heads = ["predictor", "AUROC", "the first probe's lead", "KL explained that it adds"]
    return markdown(heads, rows)


def quick():
    columns = {
        "probe": "explained",
        "n-gram baseline": "words_explained",
        "label baseline": "label_explained",
    }
    rows = [
        [f"{row['query']}, `{row['paraphrase']}`", f"`{row['verdict']}`"]
        + [f"{row[name]:z.0%}" for name in columns.values()]
        for row in stored("quick", "verdicts.csv").to_dicts()
    ]
    return markdown(["question", "verdict", *columns], rows)


_RESULTS = (wordings, layers, kl_differences, lre)
_RESULTS += (relations, relation_differences, negation, coordinates, being_right)
TABLES = {"docs/results.md": _RESULTS, "README.md": (quick,)}


def only(values):
    [value] = set(values)
    return value


def phrases():
    """By page, each piece of prose that holds a figure."""
    names = ("quick", "small", "negation", "places")
    rows = {name: stored(name, "tables/datasets.csv") for name in names}
    tested = {name: stored(name, "metrics.parquet")["n_test"] for name in ("small", "negation")}
    chars = dict(rows["small"].select("dataset", "max_chars").rows())
    where = one("places", "verdicts.csv", query="coordinates")
    beyond_words = where | {"beyond_words": where["beyond_words_estimate"]}
    negated = one("negation", "verdicts.csv", dataset="negated-cities")
    others = (1 - negated["top_share"]) * negated["n_tested"]
    few_shot = {"model": "smollm2-360m", "dataset": "truth-600", "paraphrase": "lre-paper"}
    few_shot_change = change_from_the_papers_prompt("kl_explained", "folds")(few_shot)
    return {
        "README.md": [f"the sentiment of {rows['quick']['rows'].sum()} model-written"],
        "docs/results.md": [
            f"data set has {only(rows['small']['rows'])} rows, of which {tested['small'].max()}",
            f"at most {chars['lang-600']} characters for Lang, {chars['subj-600']} for Subj, and "
            f"{max(chars['tense-600'], chars['truth-600'])} for Tense and Truth",
            f"on Truth it changes the probe's score by {few_shot_change}",
            f"at layer {RELATIONS_LAYER} of {MODELS['smollm2-360m'][1]}",
            f"{rows['negation']['rows'].min():,} statements",
            f"It calls all but {others:.0f} of the negated statements false",
            f"on the same {tested['negation'].min()} test rows",
            f"{only(rows['places']['rows'])} well-known places",
            f"explains {shown(where, 'explained')} of their variance",
            f"n-grams of the name explain {shown(where, 'words_explained')}",
            f"adds {shown(beyond_words, 'beyond_words')}",
            f"at the verdict's layer, {where['layer']}",
        ],
    }


def without_dead_links(page, files):
    """The page without its lists of downloads, and with no link but to these files."""
    page = re.sub(r'<(p|span) class="files">.*?</\1>', "", page)
    link = r'<a href="(?!#)(.*?)">(.*?)</a>'
    return re.sub(link, lambda match: match[0] if match[1] in files else match[2], page)


def publish(study):
    """Pictures get a palette, which makes them a third of the size. A page loses its dead links."""
    folder = STUDIES / study
    shutil.rmtree(folder, ignore_errors=True)
    for name in FILES[study]:
        source = ROOT / "results/studies" / study / name
        copy = folder / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if copy.suffix == ".png":
            Image.open(source).convert("RGB").quantize(dither=Image.Dither.NONE).save(
                copy, optimize=True
            )
        elif copy.suffix == ".html":
            copy.write_text(without_dead_links(source.read_text("utf-8"), FILES[study]), "utf-8")
        else:
            shutil.copyfile(source, copy)


if __name__ == "__main__":
    for study in sys.argv[1:]:
        publish(study)
    for page, tables in TABLES.items():
        print(f"# {page}", *(make() for make in tables), *phrases()[page], sep="\n\n")

"""Tables, figures and the page, with names and texts that could pass for markup."""

import csv
import io
import re

import numpy as np
import polars as pl
import pytest
from documents import browse, compile_latex, needs_chromium, needs_latex
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.text import Text
from project import CELL, CELLS, ROOT

from relprobe.report import contents, tables
from relprobe.report.figures import layers, panels
from relprobe.report.formats import Table, as_csv, as_latex, as_markdown
from relprobe.report.palette import nth
from relprobe.report.summary import summary
from relprobe.stages.write_report import Page


def test_a_study_leaves_its_tables_and_figures(study):
    folder = study.folder / "results/studies/mine"
    written = [
        f"{name}.{end}"
        for name, table in contents.TABLES.items()
        if name != "published" and not table.is_numbered and table.needs in (None, "answers")
        for end in ("csv", "md", "tex")
    ]
    assert sorted(path.name for path in (folder / "tables").iterdir()) == sorted(written)
    drawn = [
        name
        for name, figure in contents.FIGURES.items()
        if name != "published" and not figure.is_numbered and figure.needs in (None, "answers")
    ]
    assert sorted(path.stem for path in folder.glob("figures/*.png")) == sorted(drawn)
    for name in drawn:
        assert (folder / "figures" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert b"/Type3" not in (folder / "figures" / f"{name}.pdf").read_bytes()
    for row in pl.read_csv(folder / "tables/model-against-labels.csv").iter_rows(named=True):
        assert (row["css"], row["css_low"]) == tuple(
            study.json(row["target"])[k] for k in ("css", "css_low")
        )


def test_the_verdicts_layer_is_the_best_on_validation_rows(study):
    for row in pl.read_csv(study.folder / "results/studies/mine/verdicts.csv").iter_rows(
        named=True
    ):
        losses = [
            study.json(re.sub(r"\d\.json", f"{i}.json", row["cell"]))["validation_kl"]
            for i in range(3)
        ]
        assert row["layer"] == losses.index(min(losses))
        assert row["cell"].endswith(f"/klrp/layer-{row['layer']}.json")


@needs_latex
def test_the_latex_compiles_and_shows_the_text(study, tmp_path):
    awkward = [
        "[a]",
        "*b",
        r"\input{x}",
        "50% & #1 {c} <d>",
        "x--y",
        "tab\t语言 é ð \ufffd",
        "~^_$|\"'`",
    ]
    fragments = [
        path.read_text("utf-8") for path in study.folder.glob("results/studies/mine/tables/*.tex")
    ]
    shown = compile_latex(
        [*fragments, as_latex(Table("Signs", pl.DataFrame({"name": awkward})))], tmp_path
    )
    for expected in ("1%&$", *awkward[:5], "[U+8BED]"):
        assert expected in shown
    assert "Brackets are 97.5% confidence intervals." in shown


@needs_latex
def test_in_latex_a_question_heads_its_rows_and_an_interval_stands_below_its_value(tmp_path):
    rows = {"model": "m", "dataset": ["a"] * 30 + ["b"], "method": "own", "kl": -0.5}
    table = Table("T", pl.DataFrame(rows | {"kl_low": -0.75, "kl_high": 0.25}))
    shown = "".join(compile_latex([as_latex(table)], tmp_path).split())
    row = "own-0.50[-0.75,0.25]".replace("-", "\N{MINUS SIGN}")
    assert shown.count(row) == 31 and shown.count(f"m/a{row}") == 2 and f"m/b{row}" in shown


@needs_latex
@pytest.mark.parametrize("more", [r"\usepackage{graphicx}", ""])
def test_with_graphicx_every_table_fits_an_articles_page(more, study, tmp_path):
    published = ROOT.glob("docs/published/small/tables/*.csv")
    written = study.folder.glob("results/studies/mine/tables/*.tex")
    latex = [as_latex(Table(path.stem, pl.read_csv(path))) for path in published]
    latex += [path.read_text("utf-8") for path in written]
    fragments = [rf"\noindent {table}" for table in latex]
    compile_latex(fragments, tmp_path, r"\usepackage{booktabs}" + more)
    log = (tmp_path / "all.log").read_text("latin-1")
    overfull = re.findall(r"Overfull.*(?:too high|\d\d\.\d+pt too wide)", log)
    assert bool(overfull) != bool(more), overfull


@given(st.text(st.sampled_from("=+-@ \t\r\n;,\"'a1"), min_size=1, max_size=6))
def test_no_text_in_a_csv_is_a_formula(text):
    written = as_csv(pl.DataFrame({"name": [text], "gain": [-0.5]}))
    (_, (name, gain)) = csv.reader(io.StringIO(written, newline=""))
    assert gain == "-0.5" and name.replace("'", "") == text.replace("'", "")
    assert not any(re.match(r"\s*[=+\-@]", cell) for cell in re.split("[;\t\r\n]", name))


def test_the_studys_csvs_are_guarded(study):
    paths = [
        path for path in study.folder.glob("results/studies/**/*.csv") if path.stem != "datasets"
    ]
    assert len(paths) == 10
    assert {name for path in paths for name in pl.read_csv(path)["model"]} == {"'=m_1%&$"}


def test_markdown_keeps_text_in_its_cell():
    last = as_markdown(Table("T", pl.DataFrame({"name": ["a|b\n<i>*c*"]}))).splitlines()[-1]
    assert last == r"| a\|b\n\<i\>\*c\* |"


@needs_chromium
@pytest.mark.parametrize("width", [1920, 1000, 375])
def test_the_page_opens_offline_and_text_stays_text(width, study, tmp_path):
    page = study.folder / "results/studies/mine/report.html"
    assert not re.findall(r'(?:src="(?!data:)|href="\w+://)', page.read_text("utf-8"))
    state, console = browse(page, width, tmp_path)
    assert console == []
    assert (state["title"], state["scripts"], state["overflow"]) == ("mine · relprobe", 0, 0)
    assert "&lt;script&gt;document.title" in state["text"] and "مرحبا بالعالم" in state["text"]
    # The page draws the two figures of the verdicts itself.
    assert len(state["pictures"]) == len(list(page.parent.glob("figures/*.png"))) - 2
    assert all(state["pictures"]) and (width < 1000 or state["cut"] == 0)


def test_the_page_follows_the_studys_probe_methods_and_show_texts(study, copy_of_study):
    overrides = {"probe": "klrp-in-prompt", "methods": ["lre-calibrated"], "method_layers": {}}
    copy_of_study.config["studies"]["mine"] |= overrides | {"show_texts": False}
    copy_of_study.run()
    alone, inside = (
        (project.folder / "results/studies/mine/report.html").read_text("utf-8")
        for project in (study, copy_of_study)
    )
    assert "without the prompt" in alone and "without the prompt" not in inside
    assert "مرحبا" in alone and "مرحبا" not in inside
    assert re.search(
        "lre-calibrated</code></dt>.*The linear relational.*calibrated is true", inside
    )
    assert re.search("klrp-in-prompt</code></dt>.*last token of the text inside the prompt", inside)
    assert re.search("klrp-mean</code></dt>.*It reads the mean of the tokens of the text[.]", alone)


@needs_chromium
def test_the_browser_check_sees_a_faulty_page(tmp_path):
    (tmp_path / "bad.html").write_text('<script>nothing()</script><p style="width:900px">x')
    state, console = browse(tmp_path / "bad.html", 375, tmp_path)
    assert console and state["scripts"] and state["overflow"]


@pytest.fixture
def results(study, monkeypatch):
    monkeypatch.chdir(study.folder)
    return Page.from_config(study.grid(), "mine").results()


def only_sheet(name, results):
    (sheet,) = contents.FIGURES[name].make(results)
    return sheet


def test_a_fit_that_did_not_converge_is_marked_wherever_it_is_shown(results):
    def shown():
        figure = only_sheet("methods-by-layer", results)
        texts = "".join(text.get_text() for text in figure.findobj(Text))
        table = as_latex(tables.make("methods-at-middle-layer", results))
        return [f"converged: {CELL}" in summary(results), "not converge" in texts, r"\dag" in table]

    assert shown() == [False] * 3
    for name in ("metrics", "all_metrics"):
        setattr(
            results, name, getattr(results, name).with_columns(converged=pl.col("target") != CELL)
        )
    assert shown() == [True] * 3


def test_a_panel_of_methods_holds_one_paraphrase(study, results):
    # A paraphrase gets a panel if it is the first on which some method runs.
    results.cells = [cell for cell in results.cells if "/chat/lre/" not in cell.target]
    chat, plain = only_sheet("methods-by-layer", results).axes[-2:]
    lre = study.json(f"{CELLS}/plain/lre/layer-1.json")["kl"]
    drawn = [
        [value for line in panel.lines for value in line.get_ydata()] for panel in (chat, plain)
    ]
    assert lre in drawn[1] and lre not in drawn[0]


def test_a_value_below_the_axis_is_marked_and_not_moved():
    panel = panels.grid(1, 1)[1][0, 0]
    panel.plot([0, 1, 2], [0.5, -3, 0.2])
    panels.floor_at(panel, -0.25)
    assert [line.get_xydata().tolist() for line in panel.lines] == [
        [[0, 0.5], [1, -3], [2, 0.2]],
        [[1, -0.25]],
    ]


def test_the_pages_links_work(study):
    folder = study.folder
    page = (folder / "results/studies/mine/report.html").read_text("utf-8")
    links = re.findall(r'href="(?!data:|#)(.*?)"', page)
    assert len(links) > 30 and all(
        (folder / "results/studies/mine" / link).is_file() for link in links
    )


@pytest.mark.parametrize("drawing", [layers.methods, layers.paraphrases])
@pytest.mark.parametrize(
    ("top_share", "css", "marks"),
    [(0.6, 0.5, []), (1.0, 0.5, ["one-sided"]), (1.0, 1.0, ["collapsed"])],
)
def test_a_figure_marks_a_collapsed_or_one_sided_question_and_no_other(
    results, drawing, top_share, css, marks
):
    results.llm = results.llm.with_columns(
        label_mass=0.5, css=pl.Series([css, 0.5]), top_share=pl.Series([top_share, 0.6])
    )
    (sheet,) = drawing(results)
    texts = " ".join(text.get_text() for text in sheet.findobj(Text))
    assert re.findall(r"\((collapsed|one-sided)\)", texts) == marks


def plotted(panel, style):
    (line,) = (line for line in panel.lines if line.get_color() == style.colour)
    return line.get_xydata().tolist()


def test_curves_plot_the_values_that_the_cells_hold(study, results):
    stored = [study.json(f"{CELLS}/chat/klrp/layer-{layer}.json") for layer in range(3)]
    by_method = only_sheet("methods-by-layer", results)
    for panel, metric in zip(by_method.axes, ("f1_gt", "f1_llm", "kl"), strict=True):
        panel.lines[0].set_color("red")  # Colours repeat among so many methods; `klrp` is first.
        assert plotted(panel, nth(0)._replace(colour="red")) == [
            [layer, cell[metric]] for layer, cell in enumerate(stored)
        ]
        band = {tuple(point) for point in panel.collections[0].get_paths()[0].vertices}
        assert band == {
            (i, c[metric + end]) for i, c in enumerate(stored) for end in ("_low", "_high")
        }
    by_paraphrase = only_sheet("paraphrases-by-layer", results).axes[0]
    plain = [study.json(f"{CELLS}/plain/klrp/layer-{layer}.json")["f1_llm"] for layer in range(3)]
    assert by_paraphrase.lines[1].get_ydata().tolist() == plain != [c["f1_llm"] for c in stored]


def test_the_other_figures_plot_the_stored_values(study, results):
    steering = only_sheet("steering", results).axes[0]
    curve = study.json(f"{CELLS}/chat/steer/layer-1.json")["curve"]
    assert plotted(steering, nth(0)) == [[point["strength"], point["flip_rate"]] for point in curve]

    model = only_sheet("probe-against-model", results).axes[-1]
    x, y = np.vstack([line.get_xydata() for line in model.lines]).T
    probs = results.rows(results.questions[0]).test.probs
    np.testing.assert_allclose(np.sort(y), np.sort(probs[:, 2] * np.sqrt(3) / 2))
    np.testing.assert_allclose(np.sort(x - y / np.sqrt(3)), np.sort(probs[:, 1]), atol=1e-12)

    matrix = only_sheet("transfer", results).axes[0].collections[0].get_array()
    chat_to_plain = results.transfer_at_verdicts().filter(
        source_paraphrase="chat", paraphrase="plain", method="klrp"
    )
    assert matrix[0, 1] == chat_to_plain["kl_explained"].item() != matrix[1, 0]


def test_the_figure_of_transfer_shows_auroc_against_the_labels(results, monkeypatch):
    rows = results.transfer_at_verdicts().with_columns(auroc_llm=0.75, auroc_gt=0.25)
    monkeypatch.setattr(results, "transfer_at_verdicts", lambda: rows)
    heat = only_sheet("transfer", results).axes[1:3]
    assert [set(panel.collections[0].get_array().flat) for panel in heat] == [{0.75}, {0.25}]


def test_up_to_nine_chosen_layers_all_have_a_tick():
    panel = panels.grid(1, 1)[1][0, 0]
    chosen = list(range(2, 36, 4))
    rows = pl.DataFrame({"layer": chosen, "kl": 1.0, "kl_low": 0.0, "kl_high": 2.0})
    panels.curve(panel, rows, "kl", nth(0))
    assert panel.get_xticks().tolist() == chosen

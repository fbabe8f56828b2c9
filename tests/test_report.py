"""Tables, figures and the page, with names and texts that could pass for markup."""

import csv
import io
import json
import os
import re
import shutil
import subprocess

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.text import Text

from relprobe.report import contents
from relprobe.report.figures import layers
from relprobe.report.formats import Table, as_csv, as_latex, as_markdown
from relprobe.report.results import Results

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
needs_chromium = pytest.mark.skipif(
    not shutil.which("chromium"), reason="chromium is not installed"
)


def compile_latex(fragments, folder):
    """The text of the PDF that the fragments give."""
    body = "\n\\clearpage\n".join(fragments)
    preamble = r"\documentclass{article}\usepackage[paperwidth=60cm]{geometry}\usepackage{booktabs}"
    (folder / "all.tex").write_text(
        f"{preamble}\\begin{{document}}\n{body}\\end{{document}}", "utf-8"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "all.tex"],
        cwd=folder,
        capture_output=True,
        stdin=subprocess.DEVNULL,
    )
    assert done.returncode == 0, done.stdout[-2_000:]
    return subprocess.check_output(["pdftotext", "-layout", "all.pdf", "-"], cwd=folder, text=True)


def test_a_study_leaves_its_tables_and_figures(study):
    folder = study.folder / "results/studies/mine"
    tables = [
        f"{name}.{end}"
        for name in contents.TABLES
        if name != "published"
        for end in ("csv", "md", "tex")
    ]
    assert sorted(path.name for path in (folder / "tables").iterdir()) == sorted(tables)
    for name in contents.FIGURES:
        assert (folder / "figures" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert b"/Type3" not in (folder / "figures" / f"{name}.pdf").read_bytes()
    for row in pl.read_csv(folder / "tables/table-1.csv").iter_rows(named=True):
        assert (row["css"], row["css_low"]) == tuple(
            study.json(row["target"])[k] for k in ("css", "css_low")
        )


def test_the_last_lines_name_a_fit_that_did_not_converge(copy_of_study):
    project, summary = copy_of_study, "results/studies/mine/summary.txt"
    cell = "results/cells/=m_1%&$/d/q/chat/klrp/layer-0.json"
    assert f"converged: {cell}" not in (project.folder / summary).read_text("utf-8")
    (project.folder / cell).write_text(json.dumps(project.json(cell) | {"converged": False}))
    project.run(summary)
    assert f"converged: {cell}" in (project.folder / summary).read_text("utf-8")


def test_the_verdicts_layer_is_the_best_on_validation_rows(study):
    for row in pl.read_csv(study.folder / "results/studies/mine/verdicts.csv").iter_rows(
        named=True
    ):
        losses = [
            study.json(re.sub(r"\d\.json", f"{i}.json", row["target"]))["validation_kl"]
            for i in range(3)
        ]
        assert row["layer"] == losses.index(min(losses))
        assert row["kl"] == pytest.approx(study.json(row["target"])["kl"])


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


@given(st.text(st.sampled_from("=+-@ \t\r\n;,\"'a1"), min_size=1, max_size=6))
def test_no_text_in_a_csv_is_a_formula(text):
    written = as_csv(pl.DataFrame({"name": [text], "gain": [-0.5]}))
    (_, (name, gain)) = csv.reader(io.StringIO(written, newline=""))
    assert gain == "-0.5" and name.replace("'", "") == text.replace("'", "")
    assert not any(re.match(r"\s*[=+\-@]", cell) for cell in re.split("[;\t\r\n]", name))


def test_the_studys_csvs_are_guarded(study):
    paths = [
        path for path in study.folder.glob("results/studies/**/*.csv") if path.stem != "table-3"
    ]
    assert len(paths) == 7
    assert all(set(pl.read_csv(path)["model"]) == {"'=m_1%&$"} for path in paths)


def test_markdown_keeps_text_in_its_cell():
    last = as_markdown(Table("T", pl.DataFrame({"name": ["a|b\n<i>*c*"]}))).splitlines()[-1]
    assert last == r"| a\|b\n\<i\>\*c\* |"


def browse(page, width, folder):
    """The page's state in a frame of this width, and the browser's console."""
    probe = """<iframe src="page.html" style="width:%dpx;border:0" onload="
        const d = this.contentDocument, e = d.documentElement;
        document.body.textContent = JSON.stringify({title: d.title, text: d.body.textContent,
          scripts: d.scripts.length, overflow: e.scrollWidth - e.clientWidth,
          pictures: [...d.images].map(image => image.naturalWidth)})"></iframe>"""
    shutil.copy(page, folder / "page.html")
    (folder / "frame.html").write_text('<meta charset="utf-8">' + probe % width)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    flags += " --enable-logging=stderr" + " --no-sandbox" * (os.geteuid() == 0)
    offline, profile = (
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={folder / 'profile'}",
    )
    command = ["chromium", *flags.split(), offline, profile, (folder / "frame.html").as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    state = json.loads(re.search("<body>(.*)</body>", done.stdout, re.DOTALL)[1])
    return state, re.findall(".*CONSOLE.*", done.stderr)


@needs_chromium
@pytest.mark.parametrize("width", [1366, 375])
def test_the_page_opens_offline_and_text_stays_text(width, study, tmp_path):
    page = study.folder / "results/studies/mine/report.html"
    assert not re.findall(r'(?:src|href)="(?!data:|#)', page.read_text("utf-8"))
    state, console = browse(page, width, tmp_path)
    assert console == []
    assert (state["title"], state["scripts"], state["overflow"]) == ("mine · relprobe", 0, 0)
    assert "&lt;script&gt;document.title" in state["text"] and "مرحبا بالعالم" in state["text"]
    assert len(state["pictures"]) == len(contents.FIGURES) and all(state["pictures"])


@needs_chromium
def test_the_browser_check_sees_a_faulty_page(tmp_path):
    (tmp_path / "bad.html").write_text('<script>nothing()</script><p style="width:900px">x')
    state, console = browse(tmp_path / "bad.html", 375, tmp_path)
    assert console and state["scripts"] and state["overflow"]


@pytest.mark.parametrize("drawing", [layers.methods, layers.paraphrases])
@pytest.mark.parametrize("top_share", [0.6, 1.0])
def test_a_figure_marks_a_collapsed_question_and_no_other(study, monkeypatch, drawing, top_share):
    monkeypatch.chdir(study.folder)
    asked = [["=m_1%&$", "d", "q", paraphrase] for paraphrase in ("chat", "plain")]
    spec = {"study": "mine", "questions": asked, "cells": [[0, "klrp", [1]]], "controls": []}
    results = Results(spec | {"kinds": {"klrp": "klrp"}, "nulls": [], "credits": {}})
    shares = pl.Series([top_share, 0.6])
    results.llm = results.llm.with_columns(label_mass=0.5, css=0.5, top_share=shares)
    texts = [text.get_text() for text in drawing(results).findobj(Text)]
    assert sum("(collapsed)" in text for text in texts) == (top_share == 1)

"""The published studies are whole and small, and the docs quote them rightly."""

import re

import pytest
from project import ROOT
from published import FILES, STUDIES, TABLES, phrases, stored

from relprobe.storage.paths import Question


@pytest.mark.parametrize("page", TABLES)
def test_the_docs_quote_the_published_files(page):
    text = " ".join((ROOT / page).read_text("utf-8").split())
    for quoted in (*(make() for make in TABLES[page]), *phrases()[page]):
        assert " ".join(quoted.split()) in text


def test_every_link_in_the_docs_leads_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        text = page.read_text("utf-8")
        assert "@@" not in text
        for path, _, anchor in (
            link.partition("#") for link in re.findall(r"\]\((?!http)(.*?)\)", text)
        ):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
                    for heading in headings
                ]
                assert anchor in slugs, (page, anchor)


@pytest.mark.parametrize("study", FILES)
def test_a_published_study_has_the_cells_that_its_config_selects(study, grid_of):
    selection = grid_of().selection(study)
    metrics = stored(study, "metrics.parquet")
    verdicts = stored(study, "verdicts.csv")
    assert metrics["target"].to_list() == [cell.target for cell in selection.cells]
    assert verdicts.select(Question._fields).rows() == list(selection.questions)
    assert metrics["converged"].all() and verdicts["converged"].all()


def test_the_published_page_links_to_what_is_there_and_names_no_other_folder():
    page = (STUDIES / "quick/report.html").read_text("utf-8")
    links = re.findall(r'href="(?!#|data:)(.*?)"', page)
    assert links and all((STUDIES / "quick" / link).exists() for link in links)
    assert re.search('"command">(envs/run )?snakemake -j4 -- quick<', page)


def test_only_the_listed_files_are_published_and_they_are_small():
    files = [path for path in STUDIES.rglob("*") if path.is_file()]
    assert set(files) == {STUDIES / study / name for study in FILES for name in FILES[study]}
    assert sum(path.stat().st_size for path in files) < 3.3e6

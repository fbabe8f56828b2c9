"""What a study selects, and the reference page."""

from project import ROOT

from relprobe.plan.reference import reference


def test_the_paper_study_selects_the_papers_grid(grid_of):
    selection = grid_of().selection("paper")
    assert len(selection.questions) == 2 * 13
    assert len(selection.cells) == 13 * 5 * (33 + 27) + 2 * 4
    assert {(c.question.paraphrase, c.layer) for c in selection.cells if c.method == "lre"} == {
        ("plain", 16),
        ("plain", 13),
    }


def test_the_reference_page_is_the_schemas():
    assert (ROOT / "docs" / "config.md").read_text("utf-8") == reference(), (
        "run: relprobe reference > docs/config.md"
    )

"""A study of 40 questions that all share their labels, which is the worst case for transfer."""

import re
import subprocess

import pytest
import tiny
from documents import needs_latex
from project import ONE_THREAD, ROOT, Project

pytestmark = pytest.mark.slow

ANSWERS = ["positive", "negative"]
POINTS_PER_INCH = 72


@needs_latex  # for pdfinfo
def test_forty_questions_give_a_page_and_readable_figures_in_little_memory(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import measure

    tiny.save_answering(tmp_path / "weights", 4, ANSWERS)
    queries = {
        f"aspect-{number}": {
            verb: {"template": f"{{context}} Aspect {number} {verb}", "answers": ANSWERS}
            for verb in ("is", "seems")
        }
        for number in range(20)
    }
    study = {"models": ["tiny"], "pairs": {"starter-reviews": list(queries)}, "folds": 2}
    config = {"models": {"tiny": {"source": "weights"}}, "queries": queries}
    project = Project(tmp_path, config | {"studies": {"forty": study}})

    run = measure.timed(project.command("forty", options=["-j1", *ONE_THREAD]))
    print(f"The largest process took {run.gigabytes:.2f} GB.")
    assert run.gigabytes < 1.5

    folder = tmp_path / "results/studies/forty"
    page = (folder / "report.html").read_bytes()
    assert page.count(b'<summary class="row">') == 40
    assert len(page) < 3e6
    figures = list(folder.glob("figures/*.pdf"))
    assert folder / "figures/transfer.pdf" in figures
    for figure in figures:
        described = subprocess.check_output(["pdfinfo", "-l", "99", figure], text=True)
        sizes = re.findall(r"size: +([\d.]+) x ([\d.]+) pts", described)
        assert sizes
        for width, height in sizes:
            assert float(width) <= 9 * POINTS_PER_INCH
            assert float(height) <= 12.5 * POINTS_PER_INCH

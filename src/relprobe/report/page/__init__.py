"""A study's report as one HTML page that needs no network and runs no script."""

import shlex
from collections import Counter

from jinja2 import Environment, PackageLoader, StrictUndefined

from relprobe.analysis.verdicts import ONE_SIDED_SHARE
from relprobe.report import contents, standing
from relprobe.report.census import describe
from relprobe.report.formats import explained_heading, heading, shown
from relprobe.report.methods import describe_method
from relprobe.report.page import charts, differences, exhibits, overview
from relprobe.report.page.evidence import evidence
from relprobe.report.palette import SHARES
from relprobe.report.results import Results
from relprobe.report.summary import cautions, reversals

# The page shows the content of these exhibits in its own way, and only links to their files.
_LINKED_TABLES = ("verdicts", "comparisons", "prompts")
_LINKED_FIGURES = ("kl-explained-by-layer", "models-by-depth")


def render(results: Results, command: str = "snakemake -j4 --") -> str:
    """The page's HTML. `command`, followed by a target, is shown as the way to rebuild it."""
    names = contents.of_study(results.models, results.traits)
    tables = [name for name in names.tables if name not in _LINKED_TABLES]
    figures = [name for name in names.figures if name not in _LINKED_FIGURES]
    rows = overview.rows(results)
    probe_provenance = results.read(results.controls[0].target)["provenance"]
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "charts": charts,
        "describe_census": describe,
        "explained": explained_heading(results.explained_metrics),
        "heading": heading,
        "shown": shown,
        "percent": standing.percent,
        "rebuild_command": lambda target: f"{command} {shlex.quote(target)}",
        "results": results,
        "shares": SHARES,
    }
    return environment.get_template("page.html.jinja").render(
        rows=rows,
        evidence={question: evidence(results, question) for question in results.questions},
        verdict_counts=Counter(row.verdict["verdict"] for row in rows),
        confidence=standing.confidence_text(results),
        one_sided_share=ONE_SIDED_SHARE,
        within=probe_provenance["reads"]["in"],
        asked_by_model={question.model: results.asked(question) for question in results.questions},
        methods={name: describe_method(results, name) for name in results.methods},
        warnings=[*reversals(results), *cautions(results)],
        differences=differences.differences(results),
        depth_charts=differences.depth_charts(results),
        numbered=exhibits.numbered(results),
        tables=[exhibits.table(results, name) for name in tables],
        figures=[exhibits.figure(results, name) for name in figures],
    )

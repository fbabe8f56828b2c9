"""Writes a study's tables and figures, and the page that shows them all."""

from collections.abc import Sequence
from dataclasses import field
from typing import Self

from relprobe.errors import InputError, look_up
from relprobe.plan.grid import Grid
from relprobe.report import contents
from relprobe.stages import BatchKey, Spec, Stage
from relprobe.stages._studies import ControlCells, SelectedCells, StudyInputs, StudyStage
from relprobe.stages.compare import Comparisons
from relprobe.stages.gather_metrics import Metrics
from relprobe.stages.judge import Verdicts
from relprobe.stages.project_states import Projections
from relprobe.stages.settle_answers import Settlings
from relprobe.stages.transfer_probes import Transfer
from relprobe.storage import paths, stamps
from relprobe.storage.partials import atomically

_Source = SelectedCells | ControlCells | Verdicts | Transfer | Comparisons | Projections | Settlings
_SOURCES: dict[contents.Source, type[_Source]] = {
    "cells": SelectedCells,
    "controls": ControlCells,
    "verdicts": Verdicts,
    "transfer": Transfer,
    "comparisons": Comparisons,
    "projections": Projections,
    "settling": Settlings,
}


class ReportStage(StudyStage):
    """A stage that writes part of a report. Its `version` covers the package `report`."""

    version = 8
    version_key = "write_report.ReportStage"

    reads: Sequence[Spec]

    def batch(self, cores: int | None) -> BatchKey:
        """What needs neither verdicts nor transfer is built with the metrics, and does not wait."""
        if any(isinstance(source, Verdicts | Transfer | Comparisons) for source in self.reads):
            return super().batch(cores)
        return BatchKey("sum_up", f"{self.study}.metrics")

    @staticmethod
    def sources_of(grid: Grid, study: str, names: Sequence[contents.Source]) -> list[Spec]:
        """The study's metrics, and its other results of these names."""
        return [
            Metrics.from_config(grid, study),
            *(_SOURCES[name].from_config(grid, study) for name in names),
        ]

    @classmethod
    def sources_of_exhibit(
        cls, grid: Grid, study: str, name: str, exhibit: contents.Exhibit
    ) -> list[Spec]:
        """What a table or figure reads. A numbered one needs the method that it shows."""
        traits = StudyInputs.from_config(grid, study).traits
        if exhibit.is_numbered and "numbers" in traits:
            raise InputError(f"`{name}` is about answers, and `{study}` has `from: numbers`.")
        if exhibit.needs and exhibit.needs not in traits:
            raise InputError(f"`{name}` needs a study with `{exhibit.needs}`, unlike `{study}`.")
        if exhibit.is_numbered and not exhibit.applies_to(traits):
            kinds = " or ".join(f"`{kind}`" for kind in exhibit.kinds)
            raise InputError(f"`{name}` needs a method of kind {kinds}, and `{study}` has none.")
        return cls.sources_of(grid, study, exhibit.reads)

    @staticmethod
    def exhibit_names(grid: Grid, study: str) -> contents.ExhibitNames:
        """The names of the tables and figures that a study gets."""
        entry = grid.study(study)
        traits = StudyInputs.from_config(grid, study).traits
        names = contents.of_study(entry.models, traits, entry.numbered)
        if entry.numbered and not Projections.questions(grid, study):
            names.figures.remove("figure-1")
        return names


class TableFiles(ReportStage):
    rule = "write_table"
    outputs = paths.in_formats(paths.TABLE, paths.TABLE_FORMATS)

    table: str

    @classmethod
    def from_config(cls, grid: Grid, study: str, table: str) -> Self:
        exhibit = look_up("table", table, contents.TABLES)
        reads = cls.sources_of_exhibit(grid, study, table, exhibit)
        outline = StudyInputs.from_config(grid, study)
        return cls(study=study, table=table, outline=outline, reads=reads)

    @classmethod
    def of_study(cls, grid: Grid, study: str) -> list[Stage]:
        names = cls.exhibit_names(grid, study).tables
        return [cls.from_config(grid, study, name) for name in names]

    def run(self) -> None:
        from relprobe.report import formats, tables

        table = tables.make(self.table, self.results())
        texts = [formats.as_csv(table.rows), formats.as_markdown(table), formats.as_latex(table)]
        for path, text in zip(self.paths, texts, strict=True):
            stamps.write_text(path, text)


class FigureFiles(ReportStage):
    rule = "draw_figure"
    outputs = paths.in_formats(paths.FIGURE, paths.FIGURE_FORMATS)

    figure: str

    @classmethod
    def from_config(cls, grid: Grid, study: str, figure: str) -> Self:
        exhibit = look_up("figure", figure, contents.FIGURES)
        reads = cls.sources_of_exhibit(grid, study, figure, exhibit)
        outline = StudyInputs.from_config(grid, study)
        return cls(study=study, figure=figure, outline=outline, reads=reads)

    @classmethod
    def of_study(cls, grid: Grid, study: str) -> list[Stage]:
        names = cls.exhibit_names(grid, study).figures
        return [cls.from_config(grid, study, name) for name in names]

    def run(self) -> None:
        from relprobe.report.figures import draw

        for path, picture in zip(self.paths, draw(self.figure, self.results()), strict=True):
            with atomically(path) as partial_path:
                partial_path.write_bytes(picture)


class Page(ReportStage):
    rule = "write_page"
    outputs = (paths.REPORT,)

    figures: Sequence[Stage]
    tables: Sequence[Stage]
    command: str = field(compare=False)

    @classmethod
    def from_config(cls, grid: Grid, study: str) -> Self:
        names: list[contents.Source] = ["cells", "controls", "verdicts", "transfer", "comparisons"]
        if grid.questions_with_replies(study):
            names.append("settling")
        return cls(
            study=study,
            outline=StudyInputs.from_config(grid, study),
            reads=cls.sources_of(grid, study, names),
            figures=FigureFiles.of_study(grid, study),
            tables=TableFiles.of_study(grid, study),
            command=grid.command,
        )

    def run(self) -> None:
        from relprobe.report.page import render

        stamps.write_text(self.target, render(self.results(), self.command))

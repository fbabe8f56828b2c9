"""What `relprobe.probe` and `relprobe.probe_features` return."""

from base64 import b64encode
from functools import cached_property
from html import escape
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import polars as pl

from relprobe.analysis.verdicts import verdict_row
from relprobe.analysis.verdicts.curves import learning_curve
from relprobe.analysis.verdicts.findings import THRESHOLDS
from relprobe.api.analysis import QUESTION, STUDY, Analysis
from relprobe.errors import InputError, suggest
from relprobe.labelling.saved_probe import Probe
from relprobe.report.replies import aurocs_in_words
from relprobe.report.results import best_on_validation, frame, head_scores
from relprobe.storage.paths import Cell

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from relprobe.api.session import Session
    from relprobe.api.session_replies import SessionReplies


class Result:
    """The metrics, the verdict and the fitted probes of one question."""

    def __init__(self, analysis: Analysis, session: "Session | None" = None) -> None:
        """`session` is the extraction behind the vectors, unless they were the user's own."""
        self._analysis = analysis
        self._session = session
        self._source_memory = session.source.memory if session else None
        self.config = session.config if session else None
        """The config that gives the same study in the workflow."""
        self.metrics = self._table(analysis.plan.cells)
        """A row for each cell, as in a study's `metrics.parquet`."""
        controls = analysis.plan.controls
        self.controls = self._table(controls)
        """A row for each of the verdict's controls, in the same form."""
        self.llm = analysis.model_scores
        """The model's scores against the labels, as in `llm.json`."""
        self._best = best_on_validation(self.controls, QUESTION, controls[0].method)
        row = verdict_row(STUDY, self._best, analysis.judged_rows, self.llm, analysis.evidence)
        self.verdict = SimpleNamespace(**row)
        """A row of `verdicts.csv`, as attributes."""
        self.by_layer = frame(row["by_layer"])
        """The KL explained and the F1 at each layer, from the verdict's own folds."""

    def _table(self, cells: list[Cell]) -> pl.DataFrame:
        records = [
            cell.names() | self._analysis.fitted[cell].values | {"target": cell.target}
            for cell in cells
        ]
        return frame(records).select(pl.exclude("target"), "target")

    @cached_property
    def learning(self) -> pl.DataFrame:
        """The KL explained with fewer training rows."""
        rows = self._analysis.judged_rows
        evidence = self._analysis.evidence
        tested = rows.all[rows.places(evidence["ids"])]
        return frame(learning_curve(tested, evidence))

    @cached_property
    def by_head(self) -> pl.DataFrame:
        """The test scores of each attention head, for the methods with `per_head`."""
        plan = self._analysis.plan
        judged_cells = [cell for cell in plan.controls if cell.method == self._best.method]
        cells = [*judged_cells, *plan.cells]
        table = head_scores({cell: self._analysis.fitted[cell].values for cell in cells})
        if table.is_empty():
            raise InputError("No probe was fitted head by head: pass `per_head=True`.")
        return table

    @property
    def _replies(self) -> "SessionReplies":
        if not self._session or not self._session.replies:
            raise InputError("The model wrote no replies: pass `generate`.")
        return self._session.replies

    @property
    def replies(self) -> pl.DataFrame:
        """Each reply, with its `outcome`: its grade, or its likeliest answer after the cue."""
        return self._replies.outcomes.named()

    @property
    def free_controls(self) -> pl.DataFrame:
        """The verdict's probe beside what the model reveals about its replies without one."""
        return frame(self.verdict.free_controls)

    @property
    def settling(self) -> pl.DataFrame:
        """The KL explained of each reply's outcome, before the reply and at points along it."""
        return frame(self._replies.settling)

    def plot_settling(self) -> "Figure":
        from relprobe.report.figures import house_style
        from relprobe.report.figures.settling import of_one_question

        with house_style():
            return of_one_question(self.settling)

    def probe(self, layer: int | None = None, method: str | None = None) -> Probe:
        """A fitted probe. By default it is the one that the verdict is about."""
        cell = self._fitted_cell(layer, method)
        fitted = self._analysis.fitted[cell]
        probe = Probe(
            self._analysis.plan.methods[cell.method].kind,
            fitted.weights,
            self._analysis.rows.labels,
            self._provenance(cell),
            cell=cell,
            scores=fitted.values,
        )
        if self._session:
            probe.source = self._session.source
        return probe

    def _fitted_cell(self, layer: int | None, method: str | None) -> Cell:
        """The cell that holds the requested probe. A method without a layer ignores `layer`."""
        fitted = self._analysis.fitted
        method = method or self._best.method
        if Cell(QUESTION, method, None) in fitted:
            layer = None
        elif layer is None:
            layer = self._best.layer
        cell = Cell(QUESTION, method, layer)
        if cell not in fitted or not fitted[cell].weights:
            raise InputError(f"No `{cell.method}` probe was fitted at layer {cell.layer}.")
        return cell

    def _provenance(self, cell: Cell) -> dict[str, Any]:
        session = self._session
        if not session:
            return {"data": {}, "layer": cell.layer}
        grid = session.grid
        dataset = grid.dataset(QUESTION.dataset)
        representation = grid.representation(grid.reads(QUESTION, grid.methods[cell.method]))
        return session.answered.asked | {
            "fingerprint": session.fingerprint,
            "model": session.model_record | session.config["models"][QUESTION.model],
            "data": {"strip": dataset.strip, "form": {"messages": dataset.messages}},
            "reads": representation.model_dump(),
            "layer": cell.layer,
            "test_agreement": self._analysis.fitted[cell].agreement,
        }

    def plot(self) -> "Figure":
        """A figure of KL explained and F1 by layer, and the learning curve, from the folds."""
        from relprobe.report.figures import house_style
        from relprobe.report.figures.verdicts import overview

        with house_style():
            return overview(vars(self.verdict), self.learning)

    def plot_heads(self, method: str | None = None) -> "Figure":
        """A heatmap of layer × head, by default for the probe that the verdict is about."""
        from relprobe.report.figures import house_style
        from relprobe.report.figures.heads import heatmaps

        methods = self.by_head["method"].unique(maintain_order=True).to_list()
        method = method or methods[0]
        if method not in methods:
            raise InputError(f"`{method}` has no `per_head`. {suggest(method, methods)}")
        with house_style():
            (figure,) = heatmaps({method: self.by_head.filter(method=method)})
        return figure

    def __repr__(self) -> str:
        return f"{self.verdict.verdict}: {self._sentences}"

    @property
    def _sentences(self) -> str:
        aurocs = aurocs_in_words(self.verdict.free_controls)
        return f"{self.verdict.sentence} AUROC: {aurocs}." if aurocs else str(self.verdict.sentence)

    def _repr_html_(self) -> str:
        picture = b64encode(self.plot()._repr_png_()).decode()  # type: ignore[attr-defined]
        findings = (
            f"{name}: <b>{getattr(self.verdict, name)}</b>"
            for name in THRESHOLDS
            if getattr(self.verdict, name)
        )
        return (
            f"<p><b>{self.verdict.verdict}</b>, at layer {self.verdict.layer}. "
            f"{escape(self._sentences)}</p><p>{' · '.join(findings)}</p>"
            '<img alt="The scores by layer and by training rows" width="900" '
            f'src="data:image/png;base64,{picture}">'
        )

    def save(self, folder: str | Path) -> None:
        """Make a working folder with this study, in which `snakemake` carries on.

        A model that was given in memory is saved there too, since it may differ from any on disk.
        """
        from relprobe.api.saving import save

        if not self._session:
            raise InputError(
                "The workflow cannot continue a study of your own vectors, since it has no model "
                "to run. Save the tables instead, as in `result.metrics.write_parquet(path)`."
            )
        save(self._session, self._source_memory, Path(folder).expanduser())

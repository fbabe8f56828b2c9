"""Each probe of a study on the other paraphrases and data sets that have its labels."""

from collections.abc import Iterator, Sequence
from itertools import groupby, product
from typing import Self

from relprobe import cells, probes
from relprobe.plan.grid import Grid
from relprobe.stages._studies import ControlCells, Outline, StudyStage
from relprobe.stages.extract_activations import StoredActivations
from relprobe.stages.fit_probe import ProbeCell
from relprobe.stamps import Record


class Transfer(StudyStage):
    rule = "transfer_probes"
    outputs = (cells.TRANSFER,)

    fitted: Sequence[ProbeCell]
    activations: dict[tuple[str, str], StoredActivations]

    @classmethod
    def planned(cls, grid: Grid, study: str) -> Self:
        outline = Outline.planned(grid, study)
        return cls(
            study=study,
            outline=outline,
            fitted=[c for c in ControlCells.planned(grid, study).stages if c.method == "klrp"],
            activations={q[:2]: StoredActivations.planned(grid, *q[:2]) for q in outline.questions},
        )

    def run(self) -> None:
        import polars as pl

        from relprobe import store
        from relprobe.report.results import frame

        table = frame(list(self._records())).with_columns(target=pl.lit(self.target))
        store.write_table(self.target, table, self.provenance(), self.lineage)

    def _records(self) -> Iterator[Record]:
        from relprobe import store
        from relprobe.transfer import share_labels, transfer_scores

        results = self.results()
        for (model, dataset), questions in groupby(results.questions, lambda q: q[:2]):
            targets = {question: results.rows(question) for question in questions}
            ids = next(iter(targets.values())).test.ids
            own = [probe for probe in self.fitted if probe.question.model == model]
            for layer in sorted({probe.layer or 0 for probe in own}):
                features = self.activations[model, dataset].read(layer, ids)
                here = [probe for probe in own if probe.layer == layer]
                for (question, target), probe in product(targets.items(), here):
                    if share_labels(source := probe.stored.rows, target):
                        weights = store.read_arrays(probe.paths[1])[0]
                        predicted = probes.kind(probe.settings.kind).predict(weights, features)
                        names = probe.question._asdict()
                        yield (
                            {"model": names.pop("model")}
                            | {f"source_{key}": name for key, name in names.items()}
                            | question._asdict()
                            | {"layer": layer}
                            | transfer_scores(source, target, predicted)
                            | {"probe": probe.target}
                        )

"""The files that each job reads."""

from typing import Any

from relprobe import cells
from relprobe.cells import Cell, Question
from relprobe.errors import InputError
from relprobe.plan.grid import Grid, look_up
from relprobe.report import contents


class Inputs:
    """Each method takes a job's wildcards, and refuses those that name nothing."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid

    def _parts(self, pattern: str, question: Question) -> list[str]:
        shards = self.grid.dataset(question.dataset).shards
        return [question.path(pattern, part=part) for part in range(shards)]

    def _extraction(self, names: Any) -> list[str]:
        self.grid.model(names.model)
        shards = self.grid.dataset(names.dataset).shards
        if int(getattr(names, "part", 0)) >= shards:
            raise InputError(
                f"There is no part {names.part}: `{names.dataset}` has {shards} shards."
            )
        return [cells.MODEL.format(model=names.model), cells.TEXTS.format(dataset=names.dataset)]

    def activations(self, names: Any) -> list[str]:
        return self._extraction(names)

    def answers(self, names: Any) -> list[str]:
        self.grid.question(names)
        return self._extraction(names)

    def jacobians(self, names: Any) -> list[str]:
        question = self.grid.question(names)
        return [question.path(cells.MODEL), question.path(cells.CONTEXTS)]

    def llm(self, names: Any) -> list[str]:
        question = self.grid.question(names)
        return [question.path(cells.TEXTS), *self._parts(cells.ANSWERS, question)]

    def cell(self, names: Any) -> list[str]:
        cell = self.grid.cell(names)
        question, method = cell.question, self.grid.methods[cell.method]
        for_need = {
            "activations": self._parts(cells.ACTIVATIONS, question),
            "labels": [],
            "jacobians": [self.grid.jacobians(cell)] if "jacobians" in method.needs else [],
            "finals": [question.path(cells.FINALS), question.path(cells.HEAD)],
            "model": [question.path(cells.MODEL)],
            "probe": [Cell(question, "klrp", cell.layer).probe],
        }
        always = [question.path(cells.CONTEXTS), *self._parts(cells.ANSWERS, question)]
        return always + [path for need in method.needs for path in for_need[need]]

    def _per_question(self, names: Any, *patterns: str) -> list[str]:
        questions = self.grid.selection(names.study).questions
        paths = [
            path
            for question in questions
            for pattern in patterns
            for path in self._parts(pattern, question)
        ]
        return [cells.BEGUN, *dict.fromkeys(paths)]

    def metrics(self, names: Any) -> list[str]:
        selected = self.grid.selection(names.study).cells
        return [cell.target for cell in selected] + self._per_question(
            names, cells.LLM, cells.CONTEXTS, cells.ANSWERS
        )

    def verdicts(self, names: Any) -> list[str]:
        controls = self.grid.selection(names.study).controls
        return [path for cell in controls for path in (cell.target, cell.probe)] + (
            self._per_question(names, cells.LLM, cells.CENSUS, cells.CONTEXTS, cells.ANSWERS)
        )

    def _probes(self, names: Any) -> list[str]:
        """Those of `klrp`, which every study has, and of the other methods that leave one."""
        selected = self.grid.selection(names.study).cells
        others = [c.probe for c in selected if "model" not in self.grid.methods[c.method].needs]
        return list(dict.fromkeys(self._klrp_probes(names) + others))

    def transfer(self, names: Any) -> list[str]:
        stores = self._per_question(names, cells.CONTEXTS, cells.ANSWERS, cells.ACTIVATIONS)
        return self._klrp_probes(names) + stores

    def _klrp_probes(self, names: Any) -> list[str]:
        controls = self.grid.selection(names.study).controls
        return [cell.probe for cell in controls if cell.method == "klrp"]

    def _summarised(self, names: Any, *patterns: str) -> list[str]:
        own = (cells.METRICS, cells.LLM_METRICS, *patterns)
        return [pattern.format(study=names.study) for pattern in own] + (
            self._per_question(names, cells.CENSUS, cells.CONTEXTS, cells.ANSWERS)
        )

    def table(self, names: Any) -> list[str]:
        table = look_up("table", names.table, contents.TABLES)
        return self._summarised(names) + (self._probes(names) if table.reads_probes else [])

    def figure(self, names: Any) -> list[str]:
        figure = look_up("figure", names.figure, contents.FIGURES)
        probes = self._klrp_probes(names) if figure.reads_probes else []
        return self._summarised(names, *figure.reads) + probes

    def _exhibits(self, name: str) -> tuple[list[str], list[str]]:
        kinds = {self.grid.methods[cell.method].kind for cell in self.grid.selection(name).cells}
        return contents.of_study(self.grid.study(name).models, kinds)

    def page(self, names: Any) -> list[str]:
        figures = self._exhibits(names.study)[1]
        return [
            *self._summarised(names, cells.VERDICTS, cells.CONTROL_METRICS, cells.TRANSFER),
            *(
                cells.FIGURE.format(study=names.study, figure=name, format="png")
                for name in figures
            ),
            *self._probes(names),
        ]

    def study(self, name: str) -> list[str]:
        """All that a study leaves. The cells are named too, so that a deleted one is rebuilt."""
        selection, (tables, figures) = self.grid.selection(name), self._exhibits(name)
        whole = (cells.REPORT, cells.METRICS, cells.VERDICTS, cells.SUMMARY, cells.TRANSFER)
        return [
            *(pattern.format(study=name) for pattern in whole),
            *(
                cells.TABLE.format(study=name, table=table, format=format)
                for table in tables
                for format in cells.TABLE_FORMATS
            ),
            *(
                cells.FIGURE.format(study=name, figure=figure, format=format)
                for figure in figures
                for format in cells.FIGURE_FORMATS
            ),
            *(question.path(cells.LLM) for question in selection.questions),
            *dict.fromkeys(cell.target for cell in selection.cells + selection.controls),
        ]

    def preflight(self, names: Any) -> list[str]:
        datasets = self.grid.study(names.study).pairs
        self.grid.model(names.model)
        return [cells.MODEL.format(model=names.model)] + [
            cells.CONTEXTS.format(dataset=dataset) for dataset in datasets
        ]

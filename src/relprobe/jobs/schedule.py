"""Which stages a run must build. Digests decide that, never files' times or Snakemake's records."""

import json
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from relprobe import receipts, stages, stamps
from relprobe.config import Config
from relprobe.plan.grid import Grid
from relprobe.stages import Stage
from relprobe.stages._studies import ControlCells, SelectedCells


def study_stages(grid: Grid, study: str) -> list[Stage]:
    """All that a study leaves. The cells are named too, so that a deleted one is rebuilt."""
    own = [stage for kind in stages.registered() for stage in kind.of_study(grid, study)]
    cells = [SelectedCells.planned(grid, study).stages, ControlCells.planned(grid, study).stages]
    return list(dict.fromkeys([*own, *cells[0], *cells[1]]))


class Schedule:
    def __init__(self, grid: Grid, asked_again: Callable[[Stage], bool]) -> None:
        self.grid, self._asked_again = grid, asked_again
        self.is_forced = cache(self._is_forced)
        self.maker = cache(self._maker)
        self.due: dict[Stage, bool] = {}
        """For each stage that has been looked at, whether its files are not what they should be."""

    def is_due(self, stage: Stage) -> bool:
        if stage not in self.due:
            self.due[stage] = self.is_forced(stage) or not stage.is_current()
        return self.due[stage]

    def _is_forced(self, stage: Stage) -> bool:
        return self._asked_again(stage) or any(map(self.is_forced, stage.sources))

    def _maker(self, stage: Stage) -> Stage:
        """The stage whose job others must wait for, to read this one's files."""
        cheaper = self.is_due(stage) and not self.is_forced(stage) and stage.stand_in()
        return cheaper or stage

    def survey(self, wanted: Iterable[Stage]) -> list[str]:
        """Look at these stages and all that they stem from, and name the files that are stale.

        A missing file is not: it is built only if it is wanted, or a job that is due reads it.
        """
        waiting = list(wanted)
        while waiting:
            if (stage := waiting.pop()) not in self.due:
                self.is_due(stage)
                waiting += stage.sources
        stale = [s for s, due in self.due.items() if due and any(Path(p).exists() for p in s.paths)]
        return self.paths(stale)

    def paths(self, needed: Iterable[Stage]) -> list[str]:
        """What a job must wait for, to read these stages' files."""
        due = (self.maker(stage) for stage in needed if self.is_due(stage))
        return list(dict.fromkeys(path for stage in due for path in stage.paths))

    def begin(self) -> None:
        for stage in [stage for stage, due in self.due.items() if due]:
            for path in stage.paths if self.maker(stage) is stage else ():
                receipts.withdraw(path)

    def save(self, path: Path) -> None:
        """Jobs plan from this, so that an edit of the config cannot reach into a run."""
        config = self.grid.config.model_dump(mode="json", exclude_defaults=True)
        stamps.write_text(path, json.dumps({"config": config, "contents": self.grid.contents}))


def grid_of_run(path: Path) -> Grid:
    with stamps.reading(path):
        saved = json.loads(path.read_bytes())
    return Grid(Config.model_validate(saved["config"]), saved["contents"])

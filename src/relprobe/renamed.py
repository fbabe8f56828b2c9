"""Modules that have moved can still be imported by their earlier names."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_MOVED = {
    "config.load": "config.layering",
    "lm.erase": "interventions.erase",
    "lm.steer": "interventions.steer",
    "plan.methods": "plan.catalogue",
    "plan.shapes": "plan.sources",
    "plan.targets": "jobs.targets",
    "plan.terminal": "jobs.terminal",
    "report.figures.answers": "report.figures.distributions",
    "report.preflight": "report.trials",
    "report.verdicts": "verdicts",
}


class EarlierNames:
    """A finder and loader for `sys.meta_path`."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        is_moved = name.startswith("relprobe.") and name.removeprefix("relprobe.") in _MOVED
        return ModuleSpec(name, self) if is_moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        moved = _MOVED[module.__name__.removeprefix("relprobe.")]
        sys.modules[module.__name__] = import_module(f"relprobe.{moved}")

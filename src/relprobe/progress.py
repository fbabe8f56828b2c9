"""How far long work has come: as a bar of its own, or as news for the display of a whole run."""

import sys
from collections.abc import Callable
from typing import Any

listener: Callable[[str, float, float, str], None] | None = None
"""If a job sets it, it gets each bar's title, count, total and unit, and no bar is drawn."""


def bar_class(title: str | None) -> Any:
    """A kind of tqdm that tells the listener, if there is one."""
    from tqdm import tqdm

    class Reported(tqdm):  # type: ignore[misc]
        def __init__(self, *given: Any, name: object = None, **options: Any) -> None:
            super().__init__(*given, **options | {"leave": False, "mininterval": 0.5})

        def display(self, *_: object, **__: object) -> None:
            if listener and title and self.total:
                listener(
                    title,
                    self.n,
                    self.total,
                    {"B": "byte", "it": "file"}.get(self.unit, str(self.unit)),
                )

    return Reported if listener else None


def progress(title: str | None, total: int | None, unit: str = "row") -> Any:
    """A bar on a terminal, a line now and then in a log, and nothing without a title."""
    from tqdm import tqdm

    interval = 0.5 if sys.stderr.isatty() else 30
    options = {"desc": title, "total": total, "unit": unit, "mininterval": interval}
    return (bar_class(title) or tqdm)(**options, disable=title is None)

"""One display for a whole run. Jobs send it news through files, which works on a cluster too."""

import atexit
import json
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any
from uuid import uuid4

_FIRST_PAUSE, _PAUSE_GROWTH = (
    30,
    1.2,
)  # Without a terminal, lines on progress come ever more rarely.


class News:
    def __init__(self, folder: Path) -> None:
        self._path = folder / f"{uuid4().hex}.news"

    def send(self, *item: object) -> None:
        with suppress(OSError), self._path.open("a") as stream:
            print(json.dumps(item), file=stream)


class Display:
    """`stages` gives the kind of each target that the run builds, in the order to show them."""

    def __init__(self, folder: Path, stages: Mapping[str, str]) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

        self.warnings: set[str] = set()
        self._folder, self._waiting, self._read = folder, dict(stages), Counter[Path]()
        self._console = Console(stderr=True, force_terminal=sys.stderr.isatty(), soft_wrap=True)
        name, note = (
            TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[note]}")
        )
        columns = name, BarColumn(24), MofNCompleteColumn(), note
        self._bars = Progress(*columns, console=self._console, disable=not sys.stderr.isatty())
        self._tasks: dict[str, Any] = {}
        for kind, total in Counter(stages.values()).items():
            self._add(kind, total)
        self._started = self._said = time.monotonic()
        self._pause: float = _FIRST_PAUSE
        self._stopping, self._thread = (
            threading.Event(),
            threading.Thread(target=self._watch, daemon=True),
        )
        self._bars.start()
        self._thread.start()
        atexit.register(self.stop)  # After Ctrl-C too, the terminal gets its cursor back.

    def stop(self) -> None:
        atexit.unregister(self.stop)
        self._stopping.set()
        self._thread.join()
        if sys.stderr.isatty():
            self._bars.stop()

    def _add(self, name: str, total: float) -> None:
        self._bars.add_task(name, total=total, note="")
        self._tasks[name] = self._bars.tasks[-1]

    def _watch(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._stopping.wait(0.25)
            for kind, *values in self._news():
                getattr(self, f"_on_{kind}")(*values)

    def _news(self) -> Iterator[list[Any]]:
        for path in self._folder.glob("*.news"):
            if path.stat().st_size > self._read[path]:
                with path.open("rb") as stream:
                    stream.seek(self._read[path])
                    lines = stream.read().split(b"\n")[:-1]  # The last may be half written.
                self._read[path] += sum(len(line) + 1 for line in lines)
                yield from map(json.loads, lines)

    def _on_warning(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.add(text)
            self._console.out(text, highlight=False)

    def _on_done(self, *targets: str) -> None:
        for kind in filter(None, (self._waiting.pop(target, None) for target in targets)):
            self._bars.advance((task := self._tasks[kind]).id)
            self._say(f"{kind}: {task.completed:,.0f} of {task.total:,.0f}", task.finished)

    def _on_rows(self, title: str, done: float, total: float, unit: str) -> None:
        if title not in self._tasks:
            self._add(title, total)
        task = self._tasks[title]
        left = round((task.elapsed or 0) * (total - done) / done) if done else None
        note = f"{unit}s" + ("" if left is None else f", {timedelta(seconds=left)} left")
        self._bars.update(task.id, completed=done, note=note, visible=done < total)
        self._say(f"{title}: {done:,.0f} of {total:,.0f} {note}", False)

    def _say(self, line: str, always: bool) -> None:
        now = time.monotonic()
        if not sys.stderr.isatty() and (always or now - self._said > self._pause):
            self._said, self._pause = now, self._pause * (1 if always else _PAUSE_GROWTH)
            self._console.out(
                f"{timedelta(seconds=round(now - self._started))}  {line}", highlight=False
            )

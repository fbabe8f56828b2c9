"""What the user reads: a refusal before a run, and a few lines after it."""

import json
import sys
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

from relprobe import cells
from relprobe.errors import FAILED, FINISHED, InputError

_MOST = 10
_HEADLINE = ("accuracy", "f1_gt", "f1_llm", "kl", "kl_explained", "css", "label_mass", "flip_rate")

Result = TypeVar("Result")


def plainly(function: Callable[[Any], Result]) -> Callable[[Any], Result]:
    """Let a mistake end the run with its message. Snakemake would add a traceback to any error."""

    @wraps(function)
    def guarded(wildcards: Any) -> Result:
        try:
            return function(wildcards)
        except InputError as error:
            sys.exit(f"{FAILED}{error}")

    return guarded


def failures(since: float) -> str:
    """Each job of this run that began and did not finish, with its message and its log.

    Snakemake leaves an empty log for a job whose turn in a failed submission never came.
    """
    failed: dict[str, list[str]] = {}
    for log in sorted(Path(cells.LOGS).rglob("*.log")):
        text = log.read_text("utf-8", "replace") if log.stat().st_mtime >= since else ""
        if text and not text.rstrip().endswith(FINISHED):
            target = Path("results", log.relative_to(cells.LOGS)).with_suffix("")
            _, found, message = text.rpartition(f"\n{FAILED}")
            reason = (
                message.strip() if found else "It was stopped: cancelled, or out of time or memory."
            )
            failed.setdefault(reason, []).append(f"  target: {target}\n  log:    {log}")
    return "\n".join(
        f"\n{FAILED}{reason}\n"
        + "\n".join(jobs[:_MOST])
        + (f"\n  and {len(jobs) - _MOST} more" if len(jobs) > _MOST else "")
        for reason, jobs in failed.items()
    )


def findings(targets: Iterable[str], studies: Iterable[str]) -> str:
    """The summary of each study that was asked for, and the values of each cell."""
    lines = []
    for target in sorted(targets)[:_MOST]:
        if target in studies:
            lines.append(Path(cells.SUMMARY.format(study=target)).read_text("utf-8"))
        elif target.startswith("results/cells/") and target.endswith(".json"):
            cell = json.loads(Path(target).read_bytes())
            values = [
                f"{name} {cell[name]:.3f}" for name in _HEADLINE if cell.get(name) is not None
            ]
            lines.append(f"{target}\n  {', '.join(values)}")
    return "\n" + "\n".join(lines)

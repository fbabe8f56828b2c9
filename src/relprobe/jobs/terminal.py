"""The text that a run prints: its batches, its failures and its findings."""

import json
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from relprobe.errors import FAILED, FINISHED
from relprobe.jobs.batches import Batch
from relprobe.storage import paths, stamps

_MAX_LISTED = 10
_HEADLINE_METRICS = (
    "accuracy",
    "f1_gt",
    "f1_llm",
    "kl",
    "kl_explained",
    "r2",
    "mae",
    "css",
    "label_mass",
    "flip_rate",
)
NO_GPU_REQUEST = (
    "the profile asks for no GPU, so the model will run on CPUs. To ask for one, add `gpu_jobs` "
    "under `set-resources`, as the shipped profile does."
)


def batch_members(batches: Iterable[Batch]) -> str:
    """The members of each batch, for a dry run. Snakemake itself lists only a batch's marker."""
    lines = []
    for batch in batches:
        lines.append(f"{batch.target} builds:\n")
        lines += [f"    {stage.rule} {stage.target}\n" for stage in batch.members]
    return "".join(lines)


def failures(since: float) -> str:
    """The jobs that started after the time `since` and did not finish, grouped by their reason."""
    jobs_by_reason: dict[str, list[str]] = {}
    for log in sorted(Path(paths.LOGS).rglob("*.log")):
        if log.stat().st_mtime < since:
            continue
        reason = _failure_reason(log)
        if reason is None:
            continue
        target = Path("results", log.relative_to(paths.LOGS)).with_suffix("")
        jobs_by_reason.setdefault(reason, []).append(f"  target: {target}\n  log:    {log}")

    lines = []
    for reason, jobs in jobs_by_reason.items():
        lines.append(f"\n{FAILED}{reason}")
        lines += jobs[:_MAX_LISTED]
        if len(jobs) > _MAX_LISTED:
            lines.append(f"  and {len(jobs) - _MAX_LISTED} more")
    return "\n".join(lines)


def _failure_reason(log: Path) -> str | None:
    """Why the job of this log failed, or `None` if it finished or never started."""
    text = log.read_text("utf-8", "replace")
    # Snakemake leaves an empty log for a job that a failed submission never got to.
    if not text or text.rstrip().endswith(FINISHED):
        return None
    _, error_prefix, message = text.rpartition(f"\n{FAILED}")
    if error_prefix:
        return message.strip()
    return "It was stopped: cancelled, preempted, or out of time or memory."


def findings(
    targets: Iterable[str], studies: Iterable[str], shown_warnings: Collection[str] = ()
) -> str:
    """The summary of each study or labelling among the targets, and the metrics of each cell.

    Warnings that have already been shown are left out.
    """
    lines = []
    for target in sorted(targets)[:_MAX_LISTED]:
        if target in studies:
            summary = Path(paths.SUMMARY.format(study=target)).read_text("utf-8")
            lines += [line for line in summary.split("\n") if line.strip() not in shown_warnings]
        elif re.fullmatch(r"results/labels/[^/]+\.parquet", target):
            lines.append(stamps.read_stamp(target)["provenance"]["summary"])
        elif target.startswith("results/cells/") and target.endswith(".json"):
            lines.append(f"{target}\n  {_headline_metrics(target)}")
        elif re.fullmatch(r"results/studies/[^/]+/evidence/.+\.npz", target):
            lines.append(f"{target}\n  {_explained(target)}")
    return "\n" + "\n".join(lines)


def _explained(evidence_path: str) -> str:
    """The KL explained that the verdict on this evidence gives."""
    from relprobe.storage import store

    evidence, _ = store.read_arrays(evidence_path, ["ids", "explained"])
    return f"explained {evidence['explained']:.3f}" if len(evidence["ids"]) else "unanswered"


def _headline_metrics(cell_path: str) -> str:
    cell = json.loads(Path(cell_path).read_bytes())
    names = [name for name in _HEADLINE_METRICS if cell.get(name) is not None]
    return ", ".join(f"{name} {cell[name]:.3f}" for name in names)

"""Snakemake's records of what made each result, kept with the results."""

from contextlib import suppress
from pathlib import Path

from relprobe import cells


def keep_records_with_results() -> None:
    """Without its records Snakemake takes any existing result for current, whatever has changed.

    They would be lost whenever `results` is copied or `.snakemake` deleted, so its folder for them
    becomes a link.
    """
    Path(cells.RECORDS).mkdir(parents=True, exist_ok=True)
    Path(".snakemake").mkdir(exist_ok=True)
    with suppress(FileExistsError):
        Path(".snakemake", "metadata").symlink_to(Path("..", cells.RECORDS))


def outdate_published_results() -> None:
    """A clone holds a published study, without records. Studies depend on this later file."""
    with suppress(FileExistsError):
        Path(cells.BEGUN).touch(exist_ok=False)

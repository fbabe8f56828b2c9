"""One job: plan its stage from the run's config, check its inputs, run it, and vouch for it."""

import argparse
import logging
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from relprobe import receipts
from relprobe.errors import FAILED, FINISHED, DamagedFileError, InputError
from relprobe.jobs import targets
from relprobe.jobs.failure import explain
from relprobe.jobs.schedule import grid_of_run
from relprobe.stages import Stage


class _Log(logging.Handler):
    """To the terminal, and to the job's log."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def emit(self, record: logging.LogRecord) -> None:
        self.tell(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())

    def tell(self, text: str) -> None:
        print(text, file=sys.stderr)
        self.keep(text)

    def keep(self, text: str) -> None:
        with suppress(OSError), self._path.open("a", encoding="utf-8") as stream:
            print(text, file=stream)


def build(stage: Stage) -> None:
    for source in stage.sources:
        if not source.is_current(verify=False):
            raise InputError(
                f"{source.target} is missing, or does not stem from this run's config and data. "
                "Has another run changed it? Run snakemake again."
            )
    stage.run()
    for path in stage.paths:
        receipts.issue(path, stage.lineage)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("python -m relprobe.jobs", description=__doc__)
    parser.add_argument("target")
    parser.add_argument("--run", type=Path, required=True, help="the run's config, as planned")
    parser.add_argument("--log", type=Path, required=True)
    given = parser.parse_args(arguments)
    log, logger = _Log(given.log), logging.getLogger("relprobe")
    logger.handlers, logger.level = [log], logging.INFO
    log.keep(given.target)
    try:
        build(targets.stage_of(grid_of_run(given.run), given.target))
    except Exception as error:
        if isinstance(error, DamagedFileError):
            receipts.forget(error.path)
        if not isinstance(error, InputError) or error.__cause__:
            log.keep(traceback.format_exc())
        log.tell(f"{FAILED}{explain(error)}")
        return 1
    log.keep(FINISHED)
    return 0

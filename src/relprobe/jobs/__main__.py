"""Runs one job. A mistake is named in a sentence; a fault of the program keeps its traceback."""

import argparse
import errno
import gc
import json
import logging
import os
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from relprobe.errors import FAILED, FINISHED, InputError


def _reason(error: Exception) -> str | None:
    """What to tell the user, if the error is theirs to mend."""
    if isinstance(error, InputError):
        return str(error)
    # Polars and Arrow report the system's errors by their words alone.
    if any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
        return (
            f"The disk is full: there is no room for a result under {Path('results').resolve()}. "
            "Free some space and run the same command again; finished files are kept."
        )
    return str(error) if isinstance(error, PermissionError) else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job")
    parser.add_argument("spec", type=json.loads)
    parser.add_argument("--log", type=Path, default=Path(os.devnull))
    parser.add_argument("--data-dir")
    parser.add_argument("--device")
    arguments = parser.parse_args()
    options = {"data_dir": arguments.data_dir, "device": arguments.device}
    # Snakemake tells the numeric libraries a job's threads, but not these two.
    for variable in ("POLARS_MAX_THREADS", "RAYON_NUM_THREADS"):
        os.environ.setdefault(variable, os.environ.get("OMP_NUM_THREADS", "1"))

    gc.set_threshold(200_000)  # Importing PyTorch would set off thousands of vain collections.

    def record(text: str) -> None:
        with suppress(OSError), arguments.log.open("a", encoding="utf-8") as stream:
            print(text, file=stream)

    class Both(logging.Handler):
        def emit(self, entry: logging.LogRecord) -> None:
            text = ("Warning: " if entry.levelno >= logging.WARNING else "") + entry.getMessage()
            print(text, file=sys.stderr)
            record(text)

    logging.getLogger("relprobe").addHandler(Both())
    logging.getLogger("relprobe").setLevel(logging.INFO)
    record(f"{arguments.job} {json.dumps(arguments.spec)}")
    module, function = arguments.job.split(".")
    try:
        job = getattr(import_module(f"relprobe.jobs.{module}"), function)
        job(arguments.spec | {name: value for name, value in options.items() if value})
    except Exception as error:
        reason = _reason(error)
        text = "" if reason else traceback.format_exc()
        text += f"{FAILED}{reason or f'{type(error).__name__}: {error}'}"
        print(text, file=sys.stderr)
        record(text)
        return 1
    record(FINISHED)
    return 0


if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # Every file is closed, and taking PyTorch apart costs a second.

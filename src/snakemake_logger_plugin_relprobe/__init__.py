"""Snakemake's logger plug-in `relprobe`. It keeps the terminal clear for the run's own display.

Snakemake's log file still gets everything, and so does the terminal with `--verbose`, `-n` or `-p`.
"""

import logging
import sys

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

_OWN_JOB = "-m relprobe.jobs"  # Such a job's failure is explained when the run ends.
_CHATTER = ("Assuming unrestricted", "Building DAG", "Using ", "host: ", "Provided ", "Rules claim")
_AFTERMATH = ("Exiting because", "WorkflowError:\nAt least one job", "Shutting down")
_NEEDED_FOR_RECOVERY = "SLURM run ID"


class LogHandler(LogHandlerBase):
    is_in_charge = False
    """Whether this process has such a handler, and it leaves the terminal to the display."""

    writes_to_stream = True
    writes_to_file = has_filter = has_formatter = needs_rulegraph = False

    def __post_init__(self) -> None:
        given = self.common_settings
        is_own = given.verbose or given.dryrun or given.printshellcmds or given.quiet
        LogHandler.is_in_charge, self._is_running = not is_own, False

    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record)
        if self.is_in_charge:
            text = self._kept(record, text)
        if text and text != "None":
            print(text, file=sys.stdout if self.common_settings.stdout else sys.stderr, flush=True)

    def _kept(self, record: logging.LogRecord, text: str) -> str:
        event = getattr(record, "event", None)
        self._is_running |= event == LogEvent.RUN_INFO
        if record.levelno < logging.WARNING or event == LogEvent.RESOURCES_INFO:
            is_chatter = self._is_running or event or text.startswith(_CHATTER)
            return text if text.startswith(_NEEDED_FOR_RECOVERY) or not is_chatter else ""
        if _OWN_JOB in text:  # What the cluster says of it stays.
            return "\n".join(line.strip() for line in text.split("\n") if "SLURM" in line)
        return "" if text.startswith(_AFTERMATH) else text

"""From a study's cells to its verdicts, tables, figures and page."""

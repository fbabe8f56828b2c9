"""Putting fitted probes to work: labelling a file of texts, and exporting a probe."""

"""What the Snakefile asks before any job runs. Every cluster job parses it, so it stays light."""

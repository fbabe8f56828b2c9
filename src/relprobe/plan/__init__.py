"""What a config defines and selects. Every cluster job parses the Snakefile, so it stays light."""

"""A study's stages, built in this process. It takes a fraction of the time of a Snakemake run."""

from contextlib import chdir

from relprobe.jobs.runner import build
from relprobe.jobs.schedule import study_stages
from relprobe.jobs.targets import stage_of
from relprobe.stages import ancestors
from relprobe.stages.fetch_model import FetchedModel


def build_targets(project, *targets):
    """Build these targets, or without any the whole study `mine`."""
    with chdir(project.folder):
        grid = project.grid()
        for model in grid.study("mine").models:
            build(FetchedModel.from_config(grid, model))
        grid = project.grid()  # Only a new grid sees the commits that were just pinned.
        wanted = [stage_of(grid, target) for target in targets] or study_stages(grid, "mine")
        for stage in sorted(dict.fromkeys([*ancestors(wanted), *wanted]), key=lambda s: s.depth):
            if not stage.is_current():
                build(stage)

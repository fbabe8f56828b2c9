"""One call of Snakemake: the object through which the rules plan and report a run."""

import atexit
import os
import shlex
import shutil
import sys
import time
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from relprobe.config import Config
from relprobe.config.layering import layered, read_layers
from relprobe.errors import InputError, Mistakes, UndefinedError, listing
from relprobe.jobs import origins, requests, targets, terminal
from relprobe.jobs.batches import MARKER, Batch
from relprobe.jobs.display import Display
from relprobe.jobs.failure import exit_on_error
from relprobe.jobs.graph import Graph, Inputs
from relprobe.jobs.invocation import Invocation, usable_cores
from relprobe.jobs.rebuild_command import RebuildCommand
from relprobe.jobs.schedule import PLAN_VARIABLE, SavedPlan, Schedule, study_stages
from relprobe.plan.catalogue import check_methods
from relprobe.plan.grid import RESERVED, Grid
from relprobe.plan.timings import Timings
from relprobe.stages import Stage, registered
from relprobe.stages.fetch_model import ModelStage
from relprobe.stages.fit_probe import intervention_regex
from relprobe.stages.try_prompts import Preflight
from relprobe.storage import paths, stamps
from relprobe.storage.partials import remove_abandoned
from snakemake_logger_plugin_relprobe import LogHandler

DEFAULT_RULE = "default_study"
_CATCH_ALL_RULE = "explain_target"
_MAX_LISTED_TARGETS = 3

# By default glibc hands each large array back to the kernel and faults the next one in page by
# page, which took a quarter of a forward pass on a CPU. And OpenMP's threads spin for milliseconds
# while they wait, which starves a run beside this one. Other libraries ignore both variables.
ENVIRONMENT = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"
    ":glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=268435456",
    "GOMP_SPINCOUNT": "3000",
}

Kind = type[Stage] | str
"""What a rule builds: a stage, or the name of a rule for batches."""


class _SortedTargets(NamedTuple):
    """The targets of a run, by what builds them."""

    studies: list[str]
    files: list[str]
    """The paths that a stage should build."""
    of_other_rules: list[str]
    """The names of other rules, and the outputs of the rules that the user has added."""


class Run:
    @exit_on_error()
    def __init__(self, workflow: Any, shipped_config: Path) -> None:
        invocation = Invocation(workflow)
        self._invocation = invocation
        self._start_time = time.time()
        self._display: Display | None = None
        self._preflights: dict[str, Stage] = {}
        self._batch = cache(self._find_batch)
        # The directive `configfile:` is not used, because its deep merge would add shipped keys to
        # a user's entry of the same name.
        self._config_files = list(invocation.config_files)
        if shipped_config.exists():
            self._config_files.insert(0, shipped_config)
        self._command = RebuildCommand(
            invocation.snakefile, invocation.config_files, invocation.overrides
        )

        if invocation.is_head:
            os.environ[PLAN_VARIABLE] = f".snakemake/relprobe/{uuid4().hex}/plan.json"
        self._plan_path = Path(os.environ[PLAN_VARIABLE])
        self._run_folder = self._plan_path.parent
        self._saved_plan = None if invocation.is_head else SavedPlan(self._plan_path)
        if self._saved_plan:
            self._layers = {}
            self._grid_as_written = self._saved_plan.grid
        else:
            self._layers = read_layers(self._config_files)
            self._grid_as_written = Grid(self._config_from(self._layers))

        # Format 1 kept Snakemake's metadata among the results, behind this link.
        metadata = Path(".snakemake/metadata")
        if metadata.is_symlink():
            metadata.unlink()

    # What the Snakefile reads while it is parsed.

    @property
    def interventions(self) -> str:
        """A regular expression for the names of the methods that are interventions."""
        return intervention_regex(self._grid_as_written)

    @property
    def unknown_targets(self) -> str:
        """A regular expression for the paths that no rule makes."""
        return rf"(?!\.snakemake/|results/batches/|{targets.any_output()}).+"

    @exit_on_error()
    def studies(self) -> list[str]:
        """The names of the config's studies, each of which becomes a rule."""
        for study in self._grid_as_written.config.studies:
            if self._invocation.is_rule(study) or study in RESERVED:
                raise InputError(f"studies.{study}: that name is taken by a rule. Choose another.")
        return list(self._grid_as_written.config.studies)

    @property
    def job_command(self) -> str:
        """The shell command that runs a job, without its arguments."""
        variables = [f"{name}={value}" for name, value in ENVIRONMENT.items()]
        return " ".join([*variables, shlex.join([sys.executable, "-m", "relprobe.jobs"])])

    @exit_on_error()
    def resources(self, kind: Kind, like: str = "") -> dict[str, Any]:
        def job_of(wildcards: Any) -> Stage | Batch:
            return self.job(kind, wildcards)

        return requests.resources(self._invocation, job_of, self._timings, like)

    # What Snakemake calls while it builds its graph.

    @exit_on_error()
    def job(self, kind: Kind, wildcards: Any) -> Stage | Batch:
        """The stage or batch that a rule builds for these wildcards."""
        if not isinstance(kind, str):
            return targets.from_wildcards(self._grid, kind, dict(wildcards.items()))
        marker = MARKER.format(rule=kind, name=wildcards.name)
        batch = self._batch(marker)
        if not batch:
            raise InputError(f"{marker} is not a result. Ask for a study or a cell.")
        return batch

    def threads(self, kind: Kind, wildcards: Any) -> int:
        return requests.threads(self._invocation, self.job(kind, wildcards))

    @exit_on_error()
    def inputs(self, kind: Kind, patterns: Mapping[str, str], wildcards: Any) -> Inputs:
        """A job's inputs. Inside a cluster job none are declared, since it checks them itself."""
        if not self._invocation.is_head:
            return Inputs({}, [])
        graph = self._graph
        job = self.job(kind, wildcards)
        if isinstance(job, Batch):
            return graph.inputs_of_batch(job)
        return graph.inputs_of_stage(job, patterns, dict(wildcards.items()))

    @exit_on_error()
    def study_inputs(self, study: str | None, wildcards: Any) -> list[str]:
        """The inputs of a study, or of the default study if `study` is `None`."""
        graph = self._graph
        name = study or self._default_study
        inputs = graph.inputs_of_study(study_stages(self._grid, name))
        # Snakemake would run a rule that has no input at all.
        return inputs or [paths.REPORT.format(study=name)]

    @exit_on_error()
    def preflights(self, wildcards: Any) -> list[str]:
        """The preflight's file for each model of the default study."""
        study = self._default_study
        models = self._grid.study(study).models
        return [paths.PREFLIGHT.format(study=study, model=model) for model in models]

    @exit_on_error()
    def explain_target(self, wildcards: Any) -> str:
        """The input of the catch-all rule: a file that never exists, so that the rule cannot run.

        It first plans the run, which exits with a suggestion if a target is unknown.
        """
        if self._invocation.is_head:
            _ = self._graph
        return ".snakemake/no such file"

    def _find_batch(self, marker: str) -> Batch | None:
        if self._saved_plan:
            return self._saved_plan.batch(marker)
        return self._schedule.batches.get(marker)

    def _timings(self, stage: ModelStage) -> Timings | None:
        """What the preflight that a stage waits for has measured, or `None` if it has not run.

        Snakemake asks for a job's resources again when the job is ready, which is after its
        preflight. Digests cannot tell that, since planning may precede the model's download.
        """
        preflight = self._preflights.get(stage.network.files.model)
        if not preflight or preflight is stage or not Path(preflight.target).exists():
            return None
        has_begun = self._plan_path.exists()
        if self._schedule.is_due(preflight) and not has_begun:
            return None
        return Timings.of_preflight(stamps.read_json(preflight.target))

    def _config_from(self, layers: dict[Path, dict[str, Any]]) -> Config:
        return layered([*layers.values(), self._invocation.overrides], check_methods)

    def _with_default_device(self, config: Config) -> Config:
        """The config, with `cuda` as the default device if a cluster's profile asks for GPUs."""
        if not config.device and self._invocation.on_cluster and self._invocation.gpu_request():
            return config.model_copy(update={"device": "cuda"})
        return config

    @cached_property
    def _grid(self) -> Grid:
        """The grid of this run. It depends on the executor, which is unknown while parsing."""
        if self._saved_plan:
            return self._saved_plan.grid
        config = self._with_default_device(self._grid_as_written.config)
        return Grid(config, command=self._command.text())

    @cached_property
    def _schedule(self) -> Schedule:
        return Schedule(self._grid, self._invocation.is_forced)

    @property
    def _default_study(self) -> str:
        if self._grid.config.study:
            return self._grid.config.study
        return "paper" if self._invocation.on_cluster else "quick"

    @property
    def _targets(self) -> list[str]:
        return [
            self._default_study if target == DEFAULT_RULE else target
            for target in self._invocation.targets
        ]

    # Planning.

    @cached_property
    def _graph(self) -> Graph:
        """Plan the run: report mistakes, find what must be built, and group that into batches."""
        invocation = self._invocation
        schedule = self._schedule
        self._configure_snakemake()
        requested = self._sort_targets()
        self._check_studies(requested.studies)
        if not requested.of_other_rules:
            invocation.ignore_incomplete_marks()

        file_stages = [targets.stage_of(self._grid, target) for target in requested.files]
        wanted = list(file_stages)
        for study in requested.studies:
            wanted += study_stages(self._grid, study)
        schedule.survey(wanted)
        # Which preflights are needed follows from the first survey, so they need a second one.
        preflights = self._needed_preflights(requested.studies) if invocation.on_cluster else {}
        self._preflights = preflights
        if "preflight" in requested.of_other_rules:
            wanted += [targets.stage_of(self._grid, path) for path in self.preflights(None)]
        schedule.survey([*wanted, *preflights.values()])
        if invocation.executes:
            self._check_needed_stages()

        # A user's rule asks Snakemake for single files, and so do flags such as --until.
        is_batched = invocation.executes and invocation.builds_all and not requested.of_other_rules
        if is_batched:
            schedule.form_batches([*file_stages, *preflights.values()], invocation.cores)
        if invocation.lists_jobs:
            print(terminal.batch_members(schedule.batches.values()), end="")
        if invocation.executes and not invocation.is_dry_run:
            self._finish_planning(requested)
        return Graph(
            schedule,
            self._run_folder,
            is_whole=not is_batched,
            file_targets=file_stages,
            preflights=preflights,
        )

    def _configure_snakemake(self) -> None:
        invocation = self._invocation
        if invocation.is_touch:
            raise InputError(
                "`--touch` cannot make a result up to date. Each file carries a digest of what it "
                "depends on, and its modification time is ignored."
            )
        invocation.disable_rerun_triggers()
        invocation.replace_slurm_status_checks()
        if not invocation.on_cluster:
            # Jobs share the cores that exist, whatever -j says, and one at a time runs a model.
            invocation.set_default_limit("local_cores", usable_cores())
            invocation.set_default_limit("accelerator", 1)
        atexit.register(self._remove_unused_folder)

    def _remove_unused_folder(self) -> None:
        """Remove the run's folder unless jobs were started, since they may outlive this process."""
        if not self._plan_path.exists():
            shutil.rmtree(self._run_folder, ignore_errors=True)

    def _sort_targets(self) -> _SortedTargets:
        invocation = self._invocation
        stage_rules = {_CATCH_ALL_RULE, *(stage_class.rule for stage_class in registered())}
        requested = _SortedTargets(studies=[], files=[], of_other_rules=[])
        for target in self._targets:
            if target in self._grid.config.studies:
                requested.studies.append(target)
            elif invocation.is_made_by_another_rule(target, stage_rules):
                requested.of_other_rules.append(target)
            else:
                requested.files.append(target)
        for path in invocation.flagged_files:
            if not invocation.is_made_by_another_rule(path, stage_rules):
                requested.files.append(path)
        return requested

    def _check_studies(self, studies: list[str]) -> None:
        mistakes = Mistakes()
        for study in studies:
            self._grid.check_study(study, mistakes)
        mistakes.refuse()

    def _check_needed_stages(self) -> None:
        mistakes = Mistakes()
        for stage in self._schedule.needed:
            with mistakes:
                stage.check()
        mistakes.refuse()

    def _needed_preflights(self, studies: list[str]) -> dict[str, Stage]:
        """For each model that this run loads, the preflight that its jobs wait for."""
        loaded_models = {
            stage.network.files.model
            for stage in self._schedule.needed
            if isinstance(stage, ModelStage) and stage.runs_model
        }
        preflights: dict[str, Stage] = {}
        for study in studies:
            for model in sorted(loaded_models.intersection(self._grid.study(study).models)):
                preflights.setdefault(model, Preflight.from_config(self._grid, study, model))
        return preflights

    def _finish_planning(self, requested: _SortedTargets) -> None:
        """The steps that cannot wait for `begin`, which is skipped if there is nothing to build."""
        schedule = self._schedule
        remove_abandoned(Path("results"), "**/*.partial")
        self._record_origin(stage for stage, is_due in schedule.due.items() if not is_due)
        results = [*requested.studies, *requested.files]
        if results and not schedule.needed:
            print(terminal.findings(results, requested.studies), file=sys.stderr)

    def _record_origin(self, stages: Iterable[Stage]) -> None:
        origin = origins.Origin.of(self._layers, self._invocation.overrides, self._grid)
        origins.record(origin, stages)

    # Snakemake's handlers.

    @exit_on_error()
    def begin(self) -> None:
        """Save the plan for the jobs, and start the display."""
        invocation = self._invocation
        schedule = self._schedule
        if not invocation.is_head:
            return
        is_displayed = LogHandler.is_in_charge and bool(schedule.needed)
        schedule.save(self._plan_path, is_displayed)
        schedule.withdraw_due_files()
        self._record_origin(schedule.due)
        self._command.write_profile()
        lacks_gpu = invocation.on_cluster and not invocation.gpu_request()
        if lacks_gpu and any(stage.needs_gpu for stage in schedule.needed):
            print(f"Warning: {terminal.NO_GPU_REQUEST}", file=sys.stderr)
        if is_displayed:
            ordered = sorted(schedule.needed, key=lambda stage: (stage.depth, stage.rule))
            kind_by_target = {stage.target: stage.rule.replace("_", " ") for stage in ordered}
            self._display = Display(self._run_folder, kind_by_target)

    @exit_on_error()
    def succeed(self) -> None:
        """Check the results against the config, data and weights again, and print the findings.

        An exit status of 0 then means that they are up to date, whatever changed during the run.
        """
        if not self._invocation.is_head:
            return
        self._clean_up()
        if not self._invocation.builds_all:
            return
        config = self._config_from(read_layers(self._config_files))
        grid = Grid(self._with_default_device(config))
        needed = set(self._schedule.needed)
        expected = [
            stage.target
            for stage in self._schedule.due
            if stage in needed or Path(stage.target).exists()
        ]
        stale = [target for target in expected if not _is_current(grid, target)]
        if stale:
            raise InputError(
                "These results are not up to date with the current config and data: "
                f"{listing(stale, _MAX_LISTED_TARGETS)}. Has a file changed during the run? "
                "Run snakemake again."
            )
        shown_warnings = self._display.shown_warnings if self._display else set()
        findings = terminal.findings(self._targets, grid.config.studies, shown_warnings)
        print(findings, file=sys.stderr)

    def fail(self) -> None:
        """Print each failed job with its reason."""
        if self._invocation.is_head:
            self._clean_up()
            print(terminal.failures(since=self._start_time), file=sys.stderr)

    def _clean_up(self) -> None:
        if self._display:
            self._display.stop()
        shutil.rmtree(self._run_folder, ignore_errors=True)
        for marker in self._schedule.batches:
            Path(marker).unlink(missing_ok=True)


def _is_current(grid: Grid, target: str) -> bool:
    try:
        return targets.stage_of(grid, target).is_current()
    except UndefinedError:
        return False

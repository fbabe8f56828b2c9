"""The preflight: tries a study on a few training rows, and estimates what all of it will cost."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

from relprobe.config import Method, Representation
from relprobe.errors import InputError, located
from relprobe.plan import costs
from relprobe.plan.grid import Grid
from relprobe.plan.timings import ALL_LAYERS_FACTOR
from relprobe.stages import Cost
from relprobe.stages._wording import Wording
from relprobe.stages.extract_answers import Answers
from relprobe.stages.fetch_model import EXTRA_TOKENS_PER_ROW, ModelSpec, ModelStage
from relprobe.stages.intervene import PASSES_PER_INTERVENTION
from relprobe.stages.split_contexts import Contexts
from relprobe.storage import paths, stamps
from relprobe.storage.paths import Question, middle_layer
from relprobe.storage.stamps import Record

if TYPE_CHECKING:
    import polars as pl

    from relprobe.analysis.device_checks import Check
    from relprobe.lm.model import LanguageModel

log = logging.getLogger(__name__)

# Estimates for the cost of the whole study.
_EVIDENCE_FITS = 12
_BYTES_PER_FLOAT = 4
_JACOBIAN_BYTES_PER_VALUE = 8
_TIMED_BATCHES = 2
_MIN_TIMED_ROWS = 150  # With fewer, the time of the checked rows is as good an estimate.

# Estimates for the preflight's own resource request.
_TOKENS_PER_QUESTION = 30_000
_JACOBIAN_TOKENS_PER_DIMENSION = 6
_MEGABYTES_PER_JACOBIAN_VALUE = 2e-5


class _MethodCells(NamedTuple):
    """A method, and the number of cells that it has for one question."""

    method: Method
    cell_count: int

    @property
    def is_intervention(self) -> bool:
        return "model" in self.method.needs


class Preflight(ModelStage):
    rule = "try_prompts"
    outputs = (paths.PREFLIGHT,)
    version = 4
    version_key = "try_prompts.Preflight"
    uses = (Answers,)

    study: str
    model: str
    wordings: Sequence[Wording]
    contexts: dict[str, Contexts]
    methods: dict[str, Method]
    counts: dict[Question, dict[str, int]]
    """The number of cells, by question and method name."""
    jacobian_layers: Sequence[int]
    """The layers at which the study runs LRE."""
    stores: dict[str, dict[str, Representation]]
    """The representations that the study extracts, by data set and name."""
    devices: tuple[str, str]
    """The device of the model, and the device of the fits."""

    @classmethod
    def from_config(cls, grid: Grid, study: str, model: str) -> Self:
        selection = grid.selection(study)
        questions = [question for question in selection.questions if question.model == model]
        datasets = dict.fromkeys(question.dataset for question in questions)
        all_cells = dict.fromkeys([*selection.cells, *selection.controls])
        cells = [cell for cell in all_cells if cell.question in questions]

        counts = {
            question: dict(Counter(cell.method for cell in cells if cell.question == question))
            for question in questions
        }
        representation_names: dict[str, set[str]] = {dataset: set() for dataset in datasets}
        for cell in cells:
            name = grid.reads(cell.question, grid.methods[cell.method])
            representation_names[cell.question.dataset].add(name)
        lre_cells = [cell for cell in cells if "jacobians" in grid.methods[cell.method].needs]
        return cls(
            study=study,
            model=model,
            network=ModelSpec.from_config(grid, model),
            wordings=[Wording.from_config(grid, question) for question in questions],
            contexts={dataset: Contexts.from_config(grid, dataset) for dataset in datasets},
            methods={cell.method: grid.methods[cell.method] for cell in cells},
            counts=counts,
            jacobian_layers=sorted({cell.layer or 0 for cell in lre_cells}),
            stores={
                dataset: {name: grid.representation(name) for name in sorted(names)}
                for dataset, names in representation_names.items()
            },
            devices=(grid.config.device or "auto", grid.config.fit_device),
        )

    def batch(self, cores: int | None) -> None:
        return None

    def check(self) -> None:
        for wording in self.wordings:
            texts = self.contexts[wording.question.dataset].texts
            wording.check(texts)
            self.network.check_template(texts.dataset, texts.entry, texts.data_dir)

    def run(self) -> None:
        from relprobe.analysis import device_checks, wording_trial
        from relprobe.data.context import contexts_of
        from relprobe.lm import devices, sites
        from relprobe.lm.activations import representations

        model, load_seconds = device_checks.timed(lambda: self.network.model)
        layers = range(model.depth + 1)
        for stored in self.stores.values():
            for representation in stored.values():
                sites.layout(model, representation.site)  # This checks that the site can be read.

        def read(texts: list[str]) -> object:
            return list(representations(model, texts, layers))

        tables = {dataset: contexts.table() for dataset, contexts in self.contexts.items()}
        checks: dict[str, Check] = {}

        activation_costs = {}
        for dataset, table in tables.items():
            sample = contexts_of(wording_trial.sample_of(table))
            check, vectors, seconds = device_checks.check_activations(model, sample)
            checks[f"{dataset}: activations"] = check
            scale = len(table) / len(sample)
            float32_bytes = scale * vectors.nbytes * len(self.stores[dataset])
            stored_bytes = float32_bytes if model.precision == "float32" else float32_bytes / 2
            seconds = self._time_full_batches(read, dataset, table) or scale * seconds
            activation_costs[dataset] = {"seconds": seconds, "bytes": stored_bytes}

        if model.precision == "int8":
            checks["int8 products"] = device_checks.check_int8_products(model, sample)

        _, requested_fit_device = self.devices
        fit_device = None if requested_fit_device == "cpu" else devices.choose(requested_fit_device)
        for name, method in self.methods.items():
            if fit_device and method.uses_gpu:
                # Any vectors will do for this check, so it takes those of the last data set.
                features = vectors[:, middle_layer(model.depth)]
                checks[f"a fit of {name}"] = device_checks.check_fit(method, features, fit_device)

        trials = {}
        for wording in self.wordings:
            try:
                trial = self._try_question(wording, tables[wording.question.dataset], checks)
            except InputError as error:  # The other paraphrases should still be tried.
                trial = {"error": str(error)}
            trials[str(wording.question)] = trial

        device_checks.refuse_failures(checks, devices.name_of(model.device))
        values = {
            "questions": trials,
            "activations": activation_costs,
            "load_seconds": load_seconds,
            "gpu_bytes": devices.peak_bytes(),
        }
        provenance = self.network.provenance(model) | {"checks": checks}
        stamps.write_json(self.target, values, provenance, self.lineage)

    def _try_question(
        self, wording: Wording, table: "pl.DataFrame", checks: dict[str, "Check"]
    ) -> Record:
        """The trial of one question, with its estimated costs. It adds its checks to `checks`."""
        from relprobe.analysis import device_checks, wording_trial
        from relprobe.analysis.reply_trial import try_replies
        from relprobe.data.context import contexts_of
        from relprobe.lm.answers import answers
        from relprobe.lm.reach import refuse_unreachable
        from relprobe.lm.reply_prompt import ReplyPrompter

        question = wording.question
        model = self.network.model
        estimates = self._fit_estimates(wording, len(table), model)
        self._check_all_rows(wording, table)
        if wording.paraphrase.source != "model":
            return estimates

        prompter = wording.prompter(self.network, table)
        sample = wording_trial.sample_of(table)
        if isinstance(prompter, ReplyPrompter):
            with located(wording.config_key):
                trial = try_replies(model, prompter, sample, table)
            n_replies = len(table) * prompter.generation.samples
            estimates["bytes"] += self._bytes_along_replies(n_replies)
            return trial | estimates

        contexts = contexts_of(sample)
        trial = wording_trial.try_wording(model, prompter, sample)
        ask = partial(answers, model, prompter)
        scaled_seconds = trial["seconds"] * len(table) / len(sample)
        seconds_per_pass = self._time_full_batches(ask, question.dataset, table) or scaled_seconds
        estimates["pass_seconds"] = seconds_per_pass
        seconds = seconds_per_pass
        checks[f"{question}: answers"] = device_checks.check_answers(model, prompter, contexts)

        layer = device_checks.layer_to_check(model)
        methods = self._methods_of(question)
        needed_by = {need: entry for entry in methods for need in entry.method.needs}
        if "jacobians" in needed_by or "finals" in needed_by:
            checks[f"{question}: head"] = device_checks.check_head(model, prompter, contexts)
        if "finals" in needed_by:
            seconds += seconds_per_pass
        if "jacobians" in needed_by:
            refuse_unreachable(model, prompter, contexts, self.jacobian_layers)
            check, seconds_per_sample = device_checks.check_jacobian(
                model, prompter, contexts[0], layer
            )
            checks[f"{question}: Jacobian"] = check
            estimates["jacobian_seconds"] = seconds_per_sample
            method, layer_count = needed_by["jacobians"]
            samples = method.model_dump()["samples"]
            seconds += seconds_per_sample * samples * min(layer_count, ALL_LAYERS_FACTOR)
            estimates["bytes"] += _JACOBIAN_BYTES_PER_VALUE * layer_count * model.width**2
        if "model" in needed_by:
            check = device_checks.check_edit(model, prompter, contexts[0], layer)
            checks[f"{question}: intervention"] = check
            interventions = sum(entry.cell_count for entry in methods if entry.is_intervention)
            seconds += seconds_per_pass * PASSES_PER_INTERVENTION * interventions
        return trial | estimates | {"seconds": seconds}

    def _bytes_along_replies(self, n_replies: int) -> int:
        from relprobe.data.replies import SHARES_OF_REPLY

        model = self.network.model
        vectors = n_replies * len(SHARES_OF_REPLY) * len(paths.layers_along_replies(model.depth))
        return _BYTES_PER_FLOAT * vectors * model.width

    def _time_full_batches(
        self, work: Callable[[list[str]], object], dataset: str, table: "pl.DataFrame"
    ) -> float | None:
        """The seconds that `work` would take on all rows, or `None` if batches hold few rows.

        A GPU takes about as long for the few checked rows as for a full batch, and is slow at its
        first pass. Their time, scaled to all rows, would therefore be many times too long.
        """
        from relprobe.analysis import device_checks, wording_trial
        from relprobe.data.context import contexts_of

        tokens_per_row = self.contexts[dataset].texts.size().tokens_per_row + EXTRA_TOKENS_PER_ROW
        rows = int(_TIMED_BATCHES * self.network.model.batch_tokens / tokens_per_row)
        if rows < _MIN_TIMED_ROWS:
            return None
        sample = contexts_of(wording_trial.sample_of(table, rows))
        _, seconds = device_checks.timed(lambda: work(sample))
        return seconds * len(table) / len(sample)

    def _methods_of(self, question: Question) -> list[_MethodCells]:
        counts = self.counts[question]
        return [_MethodCells(self.methods[name], count) for name, count in counts.items()]

    def _fit_estimates(self, wording: Wording, rows: int, model: "LanguageModel") -> Record:
        """The seconds that a question's fits take, and the bytes of its answers and probes."""
        methods = self._methods_of(wording.question)
        fits = [entry for entry in methods if not entry.is_intervention]
        cell_passes = sum(entry.method.passes * entry.cell_count for entry in fits)
        passes = cell_passes + _EVIDENCE_FITS * Method.passes

        cell_count = sum(entry.cell_count for entry in methods)
        # For each answer, a probe's file holds its weights and its predictions for the test rows.
        values_per_probe = model.width + rows // 2
        values_per_answer = rows + cell_count * values_per_probe
        return {
            "fit_seconds": costs.fit_seconds(passes, rows, model.width, wording.answer_count),
            "bytes": _BYTES_PER_FLOAT * wording.answer_count * values_per_answer,
        }

    def _check_all_rows(self, wording: Wording, table: "pl.DataFrame") -> None:
        """Run the checks that need no weights, which are cheap enough for every row."""
        from relprobe.analysis.steps import reading_warnings
        from relprobe.data.answer_keys import answers_from_data
        from relprobe.data.context import contexts_of

        dataset = wording.question.dataset
        contexts = contexts_of(table)
        tokens = self.network.checkpoint.tokens
        warnings = []
        for representation in self.stores[dataset].values():
            warnings += reading_warnings(tokens, contexts, representation)
        for warning in dict.fromkeys(warnings):
            log.warning("%s: %s", dataset, warning)

        # The calls below are made only for the errors that they may raise.
        if wording.paraphrase.source != "model":
            answers_from_data(wording.paraphrase, table, table, dataset)
        else:
            prompter = wording.prompter(self.network, table)
            if prompter.answers_vary:
                for context in contexts:
                    prompter.answers_of(context)

    def cost(self) -> Cost:
        width = self.network.shape.width
        tokens_per_question = _TOKENS_PER_QUESTION + _JACOBIAN_TOKENS_PER_DIMENSION * width
        return self.network.cost(
            tokens=tokens_per_question * len(self.wordings),
            megabytes=width**2 * _MEGABYTES_PER_JACOBIAN_VALUE,
        )

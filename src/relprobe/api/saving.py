"""Writing a notebook's study as a working folder, in which `snakemake` carries on."""

import json
from contextlib import chdir
from pathlib import Path
from typing import Any

import yaml

from relprobe.api.analysis import QUESTION
from relprobe.api.scaffold import init
from relprobe.api.session import Session
from relprobe.config.layering import read_layers
from relprobe.data.context import FIELD
from relprobe.errors import InputError
from relprobe.jobs import origins
from relprobe.jobs.runner import build
from relprobe.lm.model import LanguageModel
from relprobe.lm.quantisation import BITSANDBYTES
from relprobe.lm.wrapped import Wrapped
from relprobe.plan.grid import Grid
from relprobe.stages import Stage, ancestors
from relprobe.stages._reply_answers import ReplyAnswers
from relprobe.stages._stored_activations import StoredActivations
from relprobe.stages.extract_answers import Answers
from relprobe.stages.fetch_model import FetchedModel
from relprobe.stages.fit_probe import probe_cell
from relprobe.stages.split_contexts import Contexts
from relprobe.storage import receipts, stamps
from relprobe.storage.partials import partial_folder, remove_abandoned


def save(session: Session, source_memory: object, folder: Path) -> None:
    """Write the session's inputs and results into an empty or new folder.

    `source_memory` is the source's `memory` at the time of the session. A change to the model
    replaces that object, which is how the change is detected.
    """
    source = session.source
    remove_abandoned(folder)
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder. Nothing was written.")
    if isinstance(source, Wrapped) and (source.has_adapter or source.precision in BITSANDBYTES):
        raise InputError(
            "A model with an adapter or quantised weights cannot be saved from memory. Give "
            "`probe` its folder."
        )
    with source.use() as model:
        # The workflow loads the model from files. If that gives a different model, no results are
        # saved, and the workflow computes them again.
        differs_from_files = isinstance(source, Wrapped) and source.differs_from_its_files
        is_unchanged = source.fingerprint == session.fingerprint and source.memory is source_memory
        if not differs_from_files and not is_unchanged:
            raise InputError(
                "The model has changed since this result was made. Call `probe` again."
            )
        with partial_folder(folder) as staging:
            _write_inputs(session, staging)
            if not differs_from_files:
                with chdir(staging):
                    _write_results(session, model)
            for entry in list(staging.iterdir()):
                entry.rename(folder / entry.name)


def _write_inputs(session: Session, folder: Path) -> None:
    init(folder, example=False)
    config = yaml.safe_dump(session.config, sort_keys=False, allow_unicode=True)
    stamps.write_text(folder / "config.yaml", config)
    lines = map(_json_line, session.input_rows.to_dicts())
    stamps.write_text(folder / "texts.jsonl", "".join(lines))
    if isinstance(session.source, Wrapped):
        session.source.network.save_pretrained(folder / "weights")
        session.source.tokens.tokenizer.save_pretrained(folder / "weights")


def _json_line(row: dict[str, Any]) -> str:
    record = {name.removeprefix(FIELD): value for name, value in row.items() if name != "id"}
    if "messages" in row:
        record |= json.loads(row["messages"])  # This holds `messages` and any `tools`.
    return json.dumps(record) + "\n"


def _write_results(session: Session, model: LanguageModel) -> None:
    FetchedModel.from_config(Grid(session.grid.config), QUESTION.model).run()
    grid = Grid(session.grid.config)  # Only a new grid sees the commit that was just pinned.
    contexts = Contexts.from_config(grid, QUESTION.dataset)
    build(contexts.texts)
    build(contexts)
    if not contexts.table().equals(session.contexts):
        return  # The file reads back differently, so the workflow must compute all results again.

    answers = Answers.from_config(grid, QUESTION, 0)
    written: list[Stage] = [answers]
    if session.replies:
        assert isinstance(answers, ReplyAnswers)
        answers.generations.write(session.replies.table, session.answered.asked, model)
        answers.write_outcomes(session.replies.outcomes)
        written.insert(0, answers.generations)
    else:
        answers.write(session.answered, model)
    for name, vectors in session.vectors.items():
        (shard,) = StoredActivations.named(grid, QUESTION, name).parts
        shard.write([vectors], model, session.reading_warnings[name])
        written.append(shard)
    for cell, fitted in session.analysis.fitted.items():
        if not grid.methods[cell.method].needs_model:
            stage = probe_cell(grid, cell)
            stage.write(fitted)
            written.append(stage)
    for written_stage in written:
        for path in written_stage.paths:
            receipts.issue(path, written_stage.lineage)
    origin = origins.Origin.of(read_layers([Path("config.yaml")]), {}, grid)
    origins.record(origin, [*written, *ancestors(written)])

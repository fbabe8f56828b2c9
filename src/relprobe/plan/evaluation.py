"""A study's `evaluate`: the questions that its probes are applied to, and not fitted on."""

from relprobe.errors import InputError, located
from relprobe.plan.grid import Grid
from relprobe.plan.skips import Skips
from relprobe.storage.paths import Question


def evaluated_questions(grid: Grid, study: str, source: Question) -> list[Question]:
    """The same model, query and paraphrase as `source`, on each data set that is not skipped."""
    entry = grid.study(study)
    skips = Skips(entry.skip, grid.config, grid.methods)
    questions = [source._replace(dataset=dataset) for dataset in entry.evaluate]
    questions = [question for question in questions if not skips.covers(*question)]
    with located(f"studies.{study}.evaluate"):
        for question in questions:
            if question.dataset in entry.pairs:
                raise InputError(
                    f"`{question.dataset}` is in `pairs` too, so probes are fitted on it. Take it "
                    "out of one of them."
                )
            if grid.paraphrase(question).shots:
                raise InputError(
                    f"`{question.query}.{question.paraphrase}` has `shots`, so each data set would "
                    "give it other examples, and so another prompt. List them under `examples`."
                )
    return questions

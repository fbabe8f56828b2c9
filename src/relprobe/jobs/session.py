"""What the jobs that run a model share. Mistakes are found before the weights are loaded."""

from functools import cached_property

import polars as pl

from relprobe import cells, store
from relprobe.cells import Question
from relprobe.config import MAX_ANSWERS, Paraphrase
from relprobe.config.values import fold
from relprobe.errors import InputError, listing
from relprobe.jobs import Spec
from relprobe.lm import hub
from relprobe.lm.load import load_model, load_tokens
from relprobe.lm.model import LanguageModel
from relprobe.lm.prompt import Prompter

MAX_ROWS_TIMES_ANSWERS = 100_000_000


class Session:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self._fetched = store.read_json(cells.MODEL.format(**spec))
        self._folder = hub.folder_of(self._fetched["source"], self._fetched["revision"])
        self.tokens = load_tokens(self._folder)

    @cached_property
    def model(self) -> LanguageModel:
        spec = self.spec
        model = load_model(self._folder, self.tokens, spec["precision"], spec["batch_tokens"])
        if model.depth != spec["depth"]:
            raise InputError(
                f"models.{spec['model']}.depth is {spec['depth']}, but the model has "
                f"{model.depth} blocks. Correct the key, or leave it out."
            )
        return model

    def provenance(self) -> store.Record:
        origin = {key: self._fetched[key] for key in ("source", "revision")}
        return {"model": {"name": self.spec["model"]} | origin | self.model.describe()}

    def prompter(self, question: Question, wording: Spec, labels: pl.Series) -> Prompter:
        paraphrase = Paraphrase.model_validate(
            wording | {"answers": dict(wording["answers"] or ()) or None}
        )
        try:
            return Prompter(self.tokens, paraphrase, _answers(paraphrase, labels, question.dataset))
        except InputError as error:
            place = f"queries.{question.query}.{question.paraphrase}"
            raise InputError(f"{place}, for {question.model}: {error}") from None


def _answers(paraphrase: Paraphrase, labels: pl.Series, dataset: str) -> dict[str, str]:
    classes = labels.drop_nulls().unique().sort().to_list()
    answers = paraphrase.answers or {label: label for label in classes}
    answered = set(map(fold, answers))
    if missing := [label for label in classes if fold(label) not in answered]:
        raise InputError(
            f"`{dataset}` has labels without an answer: {listing(missing)}. The keys of `answers` "
            f"are {listing(answers)}. Add the missing ones or, if this query is not about those "
            "labels, ask it of a data set without `label`."
        )
    if not 2 <= len(answers) <= MAX_ANSWERS:
        raise InputError(f"The labels give {len(answers):,} answers; 2 to {MAX_ANSWERS:,} work.")
    if len(answers) * len(labels) > MAX_ROWS_TIMES_ANSWERS:
        raise InputError(
            f"{len(labels):,} rows × {len(answers):,} answers are more than the "
            f"{MAX_ROWS_TIMES_ANSWERS:,} that a fit holds in memory: set a `limit` on `{dataset}`."
        )
    return answers

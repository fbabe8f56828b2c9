"""A trial of a study's prompts on a few training rows, before any time is spent on the rest."""

import time
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from relprobe import cells, store
from relprobe.cells import Question
from relprobe.config.values import fold
from relprobe.errors import InputError
from relprobe.jobs import Spec
from relprobe.report import preflight as shown

if TYPE_CHECKING:
    from relprobe.jobs.session import Session

ROWS = 36


def _sample(dataset: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """All contexts, and a few training rows: a wording must not be chosen on the test part."""
    contexts = store.read_table(cells.CONTEXTS.format(dataset=dataset))
    train = contexts.filter(split="train")
    return contexts, train[np.random.default_rng(0).permutation(len(train))[:ROWS]]


def _question(session: "Session", question: Question, wording: Spec) -> dict[str, Any]:
    from relprobe.lm.answers import answers, favourites

    contexts, sample = _sample(question.dataset)
    prompter, texts = (
        session.prompter(question, wording, contexts["label"]),
        sample["text"].to_list(),
    )
    rather = favourites(session.model, [prompter.encode(text) for text in texts], most=5)
    start = time.perf_counter()
    probs, mass = answers(session.model, prompter, texts)
    seconds = time.perf_counter() - start
    given = [prompter.labels[i] for i in probs.argmax(axis=1)]
    right = [fold(a) == fold(b) for a, b in zip(given, sample["label"], strict=True) if b]
    return prompter.describe() | {
        "example": prompter.tokens.unescape(prompter.render(texts[0])),
        "rows": len(texts),
        "label_mass": float(mass.mean()),
        "favourites": rather,
        "given": {label: given.count(label) for label in dict.fromkeys(given)},
        "accuracy": float(np.mean(right)) if right else None,
        "seconds": seconds * contexts["text"].n_unique() / len(set(texts)),
        "bytes": 4 * len(contexts) * (len(prompter.labels) + 3),
    }


def _activations(session: "Session", dataset: str) -> dict[str, float]:
    from relprobe.lm.activations import representations

    (contexts, sample), layers = _sample(dataset), range(session.model.depth + 1)
    start = time.perf_counter()
    size = sum(c.nbytes for c in representations(session.model, sample["text"].to_list(), layers))
    times = len(contexts) / len(sample)
    return {"seconds": times * (time.perf_counter() - start), "bytes": times * size}


def trial(spec: Spec) -> None:
    from relprobe.jobs.session import Session

    session, questions = Session(spec), {}
    provenance = session.provenance()
    for names, wording in spec["questions"]:
        try:
            found = _question(session, Question(*names), wording)
        except InputError as error:  # The other paraphrases still deserve their trial.
            found = {"error": str(error)}
        questions[str(Question(*names))] = found
    datasets = dict.fromkeys(Question(*names).dataset for names, _ in spec["questions"])
    values = {
        "questions": questions,
        "activations": {d: _activations(session, d) for d in datasets},
    }
    store.write_json(cells.PREFLIGHT.format(**spec), values, provenance)


def show(spec: Spec) -> None:
    trials = [store.read_json(path) for path in spec["trials"]]
    print(shown.describe(trials))
    questions = [found for trial in trials for found in trial["questions"].values()]
    if errors := [found["error"] for found in questions if "error" in found]:
        raise InputError("\n".join(errors))

"""Grades, lists of spellings, and the rows that are made of the replies' outcomes."""

import json

import numpy as np
import polars as pl
import pytest

from relprobe.analysis.settling import settling_curve
from relprobe.analysis.verdicts.crossfit import cross_fit, fold_splits
from relprobe.analysis.verdicts.free_controls import free_controls
from relprobe.config import Dataset, Paraphrase, validated
from relprobe.data.answer_keys import answers_for, true_answers
from relprobe.data.replies import Outcomes, graded
from relprobe.data.split import split
from relprobe.data.texts import read_all
from relprobe.errors import InputError
from relprobe.probes import klrp


def paraphrase_of(grade, **generate):
    return Paraphrase(prompt="?", generate={"max_tokens": 4} | generate, grade=grade)


def outcome(paraphrase, reply, label, finished=True, starts_in_thought=False):
    replies = pl.DataFrame({"reply": [reply], "finished": [finished]})
    (probs,) = graded(paraphrase, replies, [label], starts_in_thought).probs
    return list(paraphrase.answers)[probs.argmax()] if probs.any() else None


@pytest.mark.parametrize(
    ("grade", "reply", "label", "expected"),
    [
        ("contains", " the UNITED  states.", "United_States", "right"),
        ("contains", " Nigeria", "Niger", "wrong"),
        ("contains", " Romania, or Oman", "Oman", "right"),
        ("contains", " Romania", "Oman", "wrong"),
        ("contains", "它在中国北方", "中国", "right"),
        ("contains", " C, I think", "C++", "wrong"),
        ("contains", " Britain", '["UK", "Britain"]', "right"),
        ("contains", " France", '["UK", "Britain"]', "wrong"),
        ("contains", " France", None, None),
        ("contains", " France", "[]", None),
        ("exact", ' "Paris".\n', "paris", "right"),
        ("exact", " Paris, France", "Paris", "wrong"),
        ("number", "3 + 4 is 1,234.0.", "1234", "right"),
        ("number", "It is 12, not 7", "12", "wrong"),
        ("number", "10-5", "5", "right"),
        ("number", "It is -5", "5", "wrong"),
        ("number", "none", "0", "wrong"),
        ("number", "0.5", "[1, 0.50]", "right"),
        ({"number": 0.01}, "3.14", "3.1416", "right"),
        ({"number": 0.001}, "3.14", "3.1416", "wrong"),
        ({"pattern": "(?i)^I can(no|')t"}, " i can't", None, "match"),
        ({"pattern": "(?i)^I can(no|')t"}, " I can", None, "no_match"),
    ],
)
def test_a_grade(grade, reply, label, expected):
    assert outcome(paraphrase_of(grade), reply, label) == expected
    assert outcome(paraphrase_of(grade), reply, label, finished=False) == expected


def test_thoughts_are_not_graded_and_unfinished_ones_are_left_out():
    thinking = paraphrase_of("contains", thinking=True)
    assert outcome(thinking, "<think>Peru?</think>Chile", "Peru") == "wrong"
    assert outcome(thinking, "Chile?</think>Peru is", "Peru", False, True) == "right"
    assert outcome(thinking, "<think>Peru", "Peru", finished=False) is None
    assert outcome(thinking, "Peru", "Peru", starts_in_thought=True) is None
    assert outcome(thinking, "Peru", "Peru") == "right"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"grade": "contain"}, "Did you mean `contains`"),
        ({"grade": {"pattern": "("}}, "no regular expression"),
        ({"grade": "pattern"}, "give the regular expression"),
        ({"grade": {"exact": 1}}, "has no setting"),
        ({"grade": "exact", "answers": ["a", "b"]}, "omit `answers`"),
        ({"grade": "exact", "cue": "So"}, "either a `grade`, or a `cue`"),
        ({"answers": ["a", "b"]}, "either a `grade`, or a `cue`"),
        ({"answers": ["a", "b"], "cue": "So", "shots": 2}, "without reasoning"),
        ({"grade": "exact", "generate": None}, "add `generate"),
        ({"grade": "exact", "generate": {"max_tokens": 4, "samples": 2}}, "set a `temperature`"),
    ],
)
def test_a_mistake_in_a_paraphrase(keys, message):
    with pytest.raises(InputError, match=message):
        validated(Paraphrase, {"prompt": "?", "generate": {"max_tokens": 4}} | keys)


def test_a_label_may_be_a_list(tmp_path):
    path = tmp_path / "a.jsonl"
    rows = [{"text": "a", "y": ["UK", "Britain"]}, {"text": "b", "y": "France"}]
    path.write_text("\n".join(map(json.dumps, rows)))
    table = read_all(Dataset(files=[str(path)], label="y"), [path]).table
    assert outcome(paraphrase_of("exact"), "Britain", table["label"][0]) == "right"
    assert true_answers(table, ["france", "britain"]).to_list() == [1, 0]
    with pytest.raises(InputError, match="labels that are lists"):
        answers_for(Paraphrase(prompt="?", answers="labels"), table, "d")


N_ROWS = 120
N_SAMPLES = 2


@pytest.fixture(scope="module")
def simulated():
    """Replies whose last word decides their grade, and a first token that gives some of it away."""
    rng = np.random.default_rng(0)
    n_replies = N_ROWS * N_SAMPLES
    is_right = rng.random(n_replies) < 0.5
    ids = 3 * np.arange(N_ROWS)
    # One label is also the name of a grade's answer.
    labels = ["right", "north"] * (N_ROWS // 2)
    contexts = pl.DataFrame({"id": ids, "text": "A place.", "label": labels, "group": ids})
    words = np.where(is_right, np.repeat(labels, N_SAMPLES), "south")
    confidence = is_right.reshape(-1, N_SAMPLES).mean(axis=1) + 0.3 * rng.normal(size=N_ROWS)
    replies = pl.DataFrame(
        {
            "id": ids.repeat(N_SAMPLES),
            "sample": [0, 1] * N_ROWS,
            "reply": [f"I do say {word}" for word in words],
            "finished": True,
            "tokens": [[1, 2, 3, 4]] * n_replies,
            "token_ends": [[1, 4, 8, 14]] * n_replies,
            "first_log_prob": -np.logaddexp(0, -confidence).repeat(N_SAMPLES),
            "mean_log_prob": -rng.random(n_replies),
        }
    )
    paraphrase = paraphrase_of("contains", samples=N_SAMPLES, temperature=1)
    scored = graded(paraphrase, replies, np.repeat(labels, N_SAMPLES).tolist(), False)
    outcomes = Outcomes.of({"labels": ["right", "wrong"]}, replies, scored)

    def rows_at(share):
        return outcomes.rows(split(contexts, 0), paraphrase, share)

    return rows_at, is_right, confidence


def test_a_row_has_the_mean_outcome_and_a_reply_its_own(simulated):
    rows_at, is_right, _ = simulated
    assert np.array_equal(rows_at(None).all.probs[:, 0], is_right.reshape(-1, 2).mean(axis=1))
    assert np.array_equal(rows_at(0.5).all.probs[:, 0], is_right)
    assert (rows_at(None).all.labels == -1).all()
    assert set(rows_at(0.5).table["field:{reply}"]) == {"I do"}


def test_the_samples_of_a_row_stay_on_one_side_of_every_split(simulated):
    rows_at, *_ = simulated
    for fold in (rows_at(1), *fold_splits(rows_at(1), 5, seed=0)):
        sides = fold.table.select(row=pl.col("id") // N_SAMPLES, side="split", part="validation")
        assert len(sides.unique()) == N_ROWS


def test_the_curve_rises_where_the_outcome_was_planted(simulated):
    rows_at, is_right, _ = simulated
    noise = np.random.default_rng(1).normal(size=(len(is_right), 4))

    def features(share, layer):
        vectors = noise + 4 * is_right[:, None] * (share >= 0.5 and layer == 2)
        return lambda ids: vectors[rows_at(1).places(ids)].astype(np.float32)

    curve = pl.DataFrame(settling_curve(rows_at, features, [1, 2], folds=2))
    assert (curve["explained"] > 0.8).to_list() == [False, False, True, True, True]
    assert curve["explained"][:2].max() < 0.05 and curve["fold_layers"][-1] == "2 2"
    assert curve["words_explained"][:4].max() < 0.05 < 0.8 < curve["words_explained"][4]


def test_a_probe_that_only_reads_the_confidence_gains_nothing_over_it(simulated):
    from sklearn.metrics import roc_auc_score

    rows_at, _, confidence = simulated
    rows = rows_at(None)

    def features(_layer):
        return lambda ids: confidence[rows.places(ids), None].astype(np.float32)

    evidence = cross_fit(rows, klrp.Settings(kind="klrp"), features, [0], folds=2)
    tested = rows.all[rows.places(evidence["ids"])]
    probe, first_token, whole_reply, _ = free_controls(tested, evidence)
    raw_auroc = roc_auc_score(rows.all.likeliest == 0, confidence)
    assert first_token["auroc_llm"] == pytest.approx(raw_auroc, abs=0.03)
    assert abs(first_token["gain"]) < 0.02 and abs(first_token["auroc_lead"]) < 0.01
    assert whole_reply["gain_low"] > 0.1 and whole_reply["auroc_llm"] < 0.6 < probe["auroc_llm"]

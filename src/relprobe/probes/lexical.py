"""The objective of KL-RP on TF-IDF weighted n-grams: what the words alone give away."""

from typing import Any

import numpy as np

from relprobe.arrays import Array
from relprobe.config import Method
from relprobe.config.values import Count
from relprobe.probes import Fit, Training, Weights, klrp
from relprobe.probes._design import basis_of
from relprobe.probes._path import fit_path
from relprobe.scoring.targets import target_of

# Rows have length 1, so the useful penalties are far smaller than on standardised features.
PENALTIES = tuple(10 ** (exponent / 2) for exponent in range(2, -21, -1))
_MAX_WEIGHTS = 10_000_000  # With very many answers, fewer n-grams keep the solver within memory.
_SKETCH_RANK = 32


class Settings(Method):
    """`klrp` on word 1- to 2-grams and character 1- to 4-grams, with no layer."""

    needs = ()
    predicts = ("answers", "numbers")
    version = 2
    version_key = "lexical.Settings"
    uses = (klrp.Settings,)

    max_ngrams: Count = 50_000
    """Keep this many n-grams: those that occur in the most training texts."""


def _counts(texts: Array) -> Any:
    """Each text's n-gram counts.

    They are hashed, so that a saved probe needs no vocabulary and holds none of the texts.
    """
    from scipy.sparse import hstack
    from sklearn.feature_extraction.text import HashingVectorizer

    options = {"alternate_sign": False, "norm": None, "dtype": np.float32}
    words = HashingVectorizer(token_pattern=r"\w+", ngram_range=(1, 2), **options)
    characters = HashingVectorizer(analyzer="char", ngram_range=(1, 4), **options)
    return hstack([words.transform(texts), characters.transform(texts)], format="csr")


def _weighted(counts: Any, weights: Weights) -> Any:
    """The TF-IDF features of the probe's n-grams, with rows of length 1."""
    from sklearn.preprocessing import normalize

    features = counts[:, weights["ngrams"]]
    features.data = (1 + np.log(features.data)) * weights["rarity"][features.indices]
    return normalize(features)


def _commonest_ngrams(counts: Any, max_ngrams: int) -> Weights:
    """The n-grams that occur in the most texts, with their inverse document frequencies."""
    n_texts = counts.shape[0]
    document_frequency = counts.getnnz(axis=0)
    occurring = np.flatnonzero(document_frequency)
    commonest_first = np.argsort(-document_frequency[occurring], kind="stable")
    ngrams = occurring[commonest_first[:max_ngrams]]
    idf = 1 + np.log((1 + n_texts) / (1 + document_frequency[ngrams]))
    return {"ngrams": ngrams, "rarity": idf.astype(np.float32)}


def fit(training: Training, settings: Settings) -> Fit:
    counts = _counts(training.features)
    max_ngrams = min(settings.max_ngrams, _MAX_WEIGHTS // training.values.shape[1])
    weights = _commonest_ngrams(counts, max_ngrams)

    features = _weighted(counts, weights)
    mean = np.asarray(features.mean(axis=0), np.float64).ravel()
    path = fit_path(basis_of(features, training.n_fit, rank=_SKETCH_RANK), training, PENALTIES)
    weight = path.parameters[:-1].astype(np.float32)
    bias = path.parameters[-1] - mean @ weight
    return Fit(weights | {"weight": weight, "bias": bias} | training.target.marks, path.notes)


def predict(weights: Weights, features: Array) -> Array:
    logits = _weighted(_counts(features), weights) @ weights["weight"] + weights["bias"]
    return np.asarray(target_of(weights).from_logits(logits))

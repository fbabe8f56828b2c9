"""One fold of a verdict: its fits, and their predictions for the fold's test rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from relprobe import probes
from relprobe.analysis.fit_cell import Layer, training_of
from relprobe.analysis.per_head import AttentionHead, fit_method
from relprobe.analysis.predictions import predictions
from relprobe.analysis.verdicts.likeliest import centred_likeliest, log_of
from relprobe.analysis.verdicts.planting import bent_targets, linear_targets
from relprobe.arrays import Array
from relprobe.config import Method
from relprobe.data.context import FIELD
from relprobe.data.rows import Rows
from relprobe.probes import Fit, Training, kernel, klrp, lexical, random
from relprobe.scoring.metrics import kl_rows, log_mean

LEARNING_SHARES = (1 / 8, 1 / 4, 1 / 2)
_MIN_SUBSAMPLE_ROWS = 2
_KLRP = klrp.Settings(kind="klrp")
_KERNEL = kernel.Settings(kind="kernel")
_LEXICAL = lexical.Settings(kind="lexical")
_RANDOM = random.Settings(kind="random")


class _Choice(NamedTuple):
    """The layer with the lowest validation KL so far, and the probe's predictions from it."""

    layer: int
    validation_kl: float
    log_probs: Array
    answers: Array
    head: AttentionHead | None


class Fold:
    """Call `try_layer` for each layer, and then `evaluate` on the `layer` that the fold chose."""

    def __init__(self, rows: Rows, settings: Method, seed: int, one_sided: bool) -> None:
        self.rows = rows
        self._settings = settings
        self._seed = seed
        self._one_sided = one_sided
        self._kl_by_layer: list[Array] = []
        self._answers_by_layer: list[Array] = []
        self._converged: list[bool] = []

    @property
    def layer(self) -> int:
        return self._choice.layer

    def try_layer(self, layer: int, features: Layer, stored_fit: Fit | None = None) -> None:
        """Test the probe at this layer, and choose the layer if it is the best in validation."""
        kind = self._settings.kind
        fit = stored_fit or fit_method(self._training(features), self._settings)
        self._converged.append(fit.notes.get("converged", True))
        log_probs = predictions(kind, fit.weights, features(self.rows.test.ids))
        answers = self._likeliest(kind, fit, features, log_probs)

        validation_kl = fit.notes["validation_kl"]
        if not self._kl_by_layer or validation_kl < self._choice.validation_kl:
            head = AttentionHead.read_by(fit.weights)
            self._choice: _Choice = _Choice(layer, validation_kl, log_probs, answers, head)
        self._kl_by_layer.append(kl_rows(self.rows.test.probs, log_probs))
        self._answers_by_layer.append(answers)

    def evaluate(self, features: Layer, n_planted: int, fields: Sequence[str]) -> dict[str, Array]:
        """The predictions, as `log_*`, and the answers and losses for the fold's test rows.

        If the fold chose an attention head, the controls read that head alone.
        """
        head = self._choice.head
        if head:
            features = features.of_head(head)
        test = self.rows.test
        training = self._training(features)
        test_features = features(test.ids)
        rng = np.random.default_rng([self._seed, test.ids[0]])
        # The order of these calls fixes what each draws from `rng`.
        evidence = self._baselines(training, features)
        if self.rows.has_texts:
            evidence["log_lexical"] = self._predict_from_words(fields)
        evidence |= self._planted_linear(training, test_features, n_planted, rng)
        evidence |= self._learning_curve(training, test_features, rng)
        evidence |= self._planted_bend(training, test_features, rng)
        if head:
            evidence["heads"] = np.array([head.number])
        return evidence | {
            "ids": test.ids,
            "log_probe": self._choice.log_probs,
            "answer_probe": self._choice.answers,
            "answer_model": self._model_answers(),
            "kl_by_layer": np.column_stack(self._kl_by_layer),
            "answer_by_layer": np.column_stack(self._answers_by_layer),
            "layers": np.array([self.layer]),
            "converged": np.array([all(self._converged)]),
        }

    def _training(self, features: probes.Features) -> Training:
        return training_of(self.rows, features, self._seed)

    def _fit(self, method: Method, training: Training) -> Fit:
        fit = probes.kind(method.kind).fit(training, method)
        self._converged.append(fit.notes.get("converged", True))
        return fit

    def _predict(self, method: Method, training: Training, test_inputs: Array) -> Array:
        """Fit the method, and give its log-probabilities for the test rows."""
        return predictions(method.kind, self._fit(method, training).weights, test_inputs)

    def _model_answers(self) -> Array:
        if not self._one_sided:
            return self.rows.test.likeliest
        return centred_likeliest(log_of(self.rows.test.probs), log_of(self.rows.train.probs))

    def _likeliest(self, kind: str, fit: Fit, features: Layer, log_probs: Array) -> Array:
        """A probe's answers for the test rows. Like a one-sided model, it has its lean removed."""
        if not self._one_sided:
            return np.asarray(log_probs.argmax(axis=1))
        training_log_probs = predictions(kind, fit.weights, features(self.rows.train.ids))
        return centred_likeliest(log_probs, training_log_probs)

    def _predict_from_words(self, fields: Sequence[str]) -> Array:
        rows = self.rows

        def texts_with_fields(ids: Array) -> Array:
            field_columns = [pl.selectors.by_name(FIELD + name) for name in fields]
            joined = pl.concat_str("text", *field_columns, separator="\n")
            return rows.table[rows.places(ids)].select(joined).to_series().to_numpy()

        test_texts = texts_with_fields(rows.test.ids)
        return self._predict(_LEXICAL, self._training(texts_with_fields), test_texts)

    def _baselines(self, training: Training, features: Layer) -> dict[str, Array]:
        """The predictions of everything that the probe is compared with, except the n-grams."""
        rows = self.rows
        test_features = features(rows.test.ids)
        # The kernel probe is fitted by KL, so its gain measures non-linearity only against a linear
        # probe that is fitted by KL too.
        log_linear = self._choice.log_probs
        if self._settings.kind != "klrp":
            log_linear = self._predict(_KLRP, training, test_features)
        random_fit = self._fit(_RANDOM, training)
        log_random = predictions(_RANDOM.kind, random_fit.weights, test_features)
        log_constant = np.tile(rows.log_constant, (len(rows.test), 1))
        return {
            "log_linear": log_linear,
            "log_random": log_random,
            "answer_random": self._likeliest(_RANDOM.kind, random_fit, features, log_random),
            "log_kernel": self._predict(_KERNEL, training, test_features),
            "log_label": _predict_from_label(rows),
            "log_constant": log_constant,
            "answer_constant": log_constant.argmax(axis=1),
        }

    def _planted_linear(
        self, training: Training, test_features: Array, n_targets: int, rng: np.random.Generator
    ) -> dict[str, Array]:
        """The losses of `klrp` and of the constant on exactly linear targets, averaged."""
        all_features = np.vstack([training.features, test_features])
        probe_kls = []
        constant_kls = []
        for _ in range(n_targets):
            targets = linear_targets(all_features, training.probs, rng)
            train_targets, test_targets = np.split(targets, [len(training.probs)])
            log_probs = self._predict(_KLRP, replace(training, probs=train_targets), test_features)
            probe_kls.append(kl_rows(test_targets, log_probs))
            constant_kls.append(kl_rows(test_targets, log_mean(train_targets)))
        return {
            "kl_planted": np.mean(probe_kls, axis=0),
            "kl_planted_constant": np.mean(constant_kls, axis=0),
        }

    def _planted_bend(
        self, training: Training, test_features: Array, rng: np.random.Generator
    ) -> dict[str, Array]:
        """Bent targets, with the predictions of the linear and the non-linear probe for them."""
        targets = bent_targets(np.vstack([training.features, test_features]), training.probs, rng)
        train_targets, test_targets = np.split(targets, [len(training.probs)])
        bent_training = replace(training, probs=train_targets)
        return {
            "log_bend_targets": log_of(test_targets),
            "log_bend_linear": self._predict(_KLRP, bent_training, test_features),
            "log_bend_kernel": self._predict(_KERNEL, bent_training, test_features),
            "log_bend_constant": np.tile(log_mean(train_targets), (len(test_targets), 1)),
        }

    def _learning_curve(
        self, training: Training, test_features: Array, rng: np.random.Generator
    ) -> dict[str, Array]:
        """The probe's losses with fewer training rows, and then with all."""
        subsamples = [_subsample(training, share, rng) for share in LEARNING_SHARES]
        curve = [self._predict(self._settings, part, test_features) for part in subsamples]
        curve.append(self._choice.log_probs)
        losses = [kl_rows(self.rows.test.probs, log_probs) for log_probs in curve]
        return {
            "kl_learning": np.column_stack(losses),
            "learning_rows": np.array([len(part.probs) for part in (*subsamples, training)]),
        }


def _predict_from_label(rows: Rows) -> Array:
    """The log of the mean training answer for each test row's label.

    Each mean is shrunk towards the mean of all rows, which counts as one more row.
    """
    # Rows without a label have the index -1, so they share the extra last entry.
    sums = np.tile(np.exp(rows.log_constant), (len(rows.labels) + 1, 1))
    np.add.at(sums, rows.train.labels, rows.train.probs)
    log_means = np.log(sums / sums.sum(axis=1, keepdims=True))
    return np.asarray(log_means[rows.test.labels])


def _subsample(training: Training, share: float, rng: np.random.Generator) -> Training:
    """A random share of the fitting rows, and the same share of the validation rows."""

    def sample_between(start: int, stop: int) -> Array:
        # Labelled rows come first, so that a probe of the labels always has some.
        is_unlabelled = training.labels[start:stop] < 0
        order = start + np.argsort(rng.random(stop - start) + is_unlabelled)
        size = max(_MIN_SUBSAMPLE_ROWS, round(share * len(order)))
        return order[:size]

    fitting_rows = sample_between(0, training.n_fit)
    validation_rows = sample_between(training.n_fit, len(training.probs))
    kept_rows = np.r_[fitting_rows, validation_rows]
    return Training(
        features=training.features[kept_rows],
        probs=training.probs[kept_rows],
        labels=training.labels[kept_rows],
        n_fit=len(fitting_rows),
        seed=training.seed,
    )

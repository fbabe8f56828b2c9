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
from relprobe.scoring.targets import DISTRIBUTION

LEARNING_SHARES = (1 / 8, 1 / 4, 1 / 2)
_MIN_SUBSAMPLE_ROWS = 2
_NO_ANSWERS = np.empty(0, np.int64)  # Numbers have no likeliest answer.
_KLRP = klrp.Settings(kind="klrp")
_KERNEL = kernel.Settings(kind="kernel")
_LEXICAL = lexical.Settings(kind="lexical")
_RANDOM = random.Settings(kind="random")


class _Choice(NamedTuple):
    """The layer with the lowest validation KL so far, and the probe's predictions from it."""

    layer: int
    validation_kl: float
    predicted: Array
    answers: Array
    head: AttentionHead | None


class Fold:
    """Call `try_layer` for each layer, and then `evaluate` on the `layer` that the fold chose."""

    def __init__(self, rows: Rows, settings: Method, seed: int, one_sided: bool) -> None:
        self.rows = rows
        self._target = rows.target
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
        predicted = predictions(kind, fit.weights, features(self.rows.test.ids))
        answers = self._likeliest(kind, fit, features, predicted)

        validation_kl = fit.notes["validation_kl"]
        if not self._kl_by_layer or validation_kl < self._choice.validation_kl:
            head = AttentionHead.read_by(fit.weights)
            self._choice: _Choice = _Choice(layer, validation_kl, predicted, answers, head)
        self._kl_by_layer.append(self._target.kl_rows(self.rows.test.values, predicted))
        self._answers_by_layer.append(answers)

    def evaluate(self, features: Layer, n_planted: int, fields: Sequence[str]) -> dict[str, Array]:
        """The predictions, as `output_*`, and the answers and losses for the fold's test rows.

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
            evidence["output_lexical"] = self._predict_from_words(fields)
        evidence |= self._planted_linear(training, test_features, n_planted, rng)
        evidence |= self._learning_curve(training, test_features, rng)
        evidence |= self._planted_bend(training, test_features, rng)
        if head:
            evidence["heads"] = np.array([head.number])
        return evidence | {
            "ids": test.ids,
            "output_probe": self._choice.predicted,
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
        """Fit the method, and give its predictions for the test rows."""
        return predictions(method.kind, self._fit(method, training).weights, test_inputs)

    def _model_answers(self) -> Array:
        if self._target is not DISTRIBUTION:
            return _NO_ANSWERS
        if not self._one_sided:
            return self.rows.test.likeliest
        return centred_likeliest(log_of(self.rows.test.probs), log_of(self.rows.train.probs))

    def _likeliest(self, kind: str, fit: Fit, features: Layer, predicted: Array) -> Array:
        """A probe's answers for the test rows. Like a one-sided model, it has its lean removed."""
        if self._target is not DISTRIBUTION:
            return _NO_ANSWERS
        if not self._one_sided:
            return np.asarray(predicted.argmax(axis=1))
        on_training_rows = predictions(kind, fit.weights, features(self.rows.train.ids))
        return centred_likeliest(predicted, on_training_rows)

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
        by_linear = self._choice.predicted
        if self._settings.kind not in ("klrp", "least-squares"):
            by_linear = self._predict(_KLRP, training, test_features)
        random_fit = self._fit(_RANDOM, training)
        by_random = predictions(_RANDOM.kind, random_fit.weights, test_features)
        by_constant = np.tile(rows.constant, (len(rows.test), 1))
        return {
            "output_linear": by_linear,
            "output_random": by_random,
            "answer_random": self._likeliest(_RANDOM.kind, random_fit, features, by_random),
            "output_kernel": self._predict(_KERNEL, training, test_features),
            "output_label": _predict_from_label(rows),
            "output_constant": by_constant,
            "answer_constant": by_constant.argmax(axis=1)
            if self._target is DISTRIBUTION
            else _NO_ANSWERS,
        }

    def _planted_linear(
        self, training: Training, test_features: Array, n_targets: int, rng: np.random.Generator
    ) -> dict[str, Array]:
        """The losses of `klrp` and of the constant on exactly linear targets, averaged."""
        all_features = np.vstack([training.features, test_features])
        probe_kls = []
        constant_kls = []
        for _ in range(n_targets):
            targets = linear_targets(all_features, training.values, rng, self._target)
            train_targets, test_targets = np.split(targets, [len(training.values)])
            predicted = self._predict(_KLRP, replace(training, values=train_targets), test_features)
            probe_kls.append(self._target.kl_rows(test_targets, predicted))
            constant_kls.append(
                self._target.kl_rows(test_targets, self._target.constant(train_targets))
            )
        return {
            "kl_planted": np.mean(probe_kls, axis=0),
            "kl_planted_constant": np.mean(constant_kls, axis=0),
        }

    def _planted_bend(
        self, training: Training, test_features: Array, rng: np.random.Generator
    ) -> dict[str, Array]:
        """Bent targets, with the predictions of the linear and the non-linear probe for them."""
        targets = bent_targets(
            np.vstack([training.features, test_features]), training.values, rng, self._target
        )
        train_targets, test_targets = np.split(targets, [len(training.values)])
        bent_training = replace(training, values=train_targets)
        return {
            "output_bend_targets": self._target.as_prediction(test_targets),
            "output_bend_linear": self._predict(_KLRP, bent_training, test_features),
            "output_bend_kernel": self._predict(_KERNEL, bent_training, test_features),
            "output_bend_constant": np.tile(
                self._target.constant(train_targets), (len(test_targets), 1)
            ),
        }

    def _learning_curve(
        self, training: Training, test_features: Array, rng: np.random.Generator
    ) -> dict[str, Array]:
        """The probe's losses with fewer training rows, and then with all."""
        subsamples = [_subsample(training, share, rng) for share in LEARNING_SHARES]
        curve = [self._predict(self._settings, part, test_features) for part in subsamples]
        curve.append(self._choice.predicted)
        losses = [self._target.kl_rows(self.rows.test.values, predicted) for predicted in curve]
        return {
            "kl_learning": np.column_stack(losses),
            "learning_rows": np.array([len(part.values) for part in (*subsamples, training)]),
        }


def _predict_from_label(rows: Rows) -> Array:
    """The mean of the training rows that have each test row's label, as a prediction.

    Each mean is shrunk towards the mean of all rows, which counts as one more row.
    """
    # Rows without a label have the index -1, so they share the extra last entry.
    n_entries = rows.all.labels.max() + 2
    sums = np.tile(rows.target.as_values(rows.constant), (n_entries, 1))
    counts = np.ones((n_entries, 1))
    np.add.at(sums, rows.train.labels, rows.train.values)
    np.add.at(counts, rows.train.labels, 1)
    return np.asarray(rows.target.as_prediction(sums / counts)[rows.test.labels])


def _subsample(training: Training, share: float, rng: np.random.Generator) -> Training:
    """A random share of the fitting rows, and the same share of the validation rows."""

    def sample_between(start: int, stop: int) -> Array:
        # Labelled rows come first, so that a probe of the labels always has some.
        is_unlabelled = training.labels[start:stop] < 0
        order = start + np.argsort(rng.random(stop - start) + is_unlabelled)
        size = max(_MIN_SUBSAMPLE_ROWS, round(share * len(order)))
        return order[:size]

    fitting_rows = sample_between(0, training.n_fit)
    validation_rows = sample_between(training.n_fit, len(training.values))
    kept_rows = np.r_[fitting_rows, validation_rows]
    return Training(
        features=training.features[kept_rows],
        values=training.values[kept_rows],
        labels=training.labels[kept_rows],
        n_fit=len(fitting_rows),
        seed=training.seed,
        target=training.target,
    )

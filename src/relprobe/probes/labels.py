"""An ordinary probe: the objective of KL-RP with the data set's labels as its targets."""

from dataclasses import replace

import numpy as np

from relprobe.errors import InputError
from relprobe.probes import Fit, Training, klrp


class Settings(klrp.Settings):
    """`klrp` fitted to the data set's labels instead of the model's answers."""

    needs = ("activations", "labels")
    predicts = ("answers",)


def fit(training: Training, settings: Settings) -> Fit:
    has_label = training.labels >= 0
    n_fit = int(has_label[: training.n_fit].sum())
    if not 0 < n_fit < has_label.sum():
        raise InputError(
            "Too few training rows have a label for a probe of the labels. If the query is not "
            "about the data set's labels, leave this method out with the study's `skip`."
        )
    labels = training.labels[has_label]
    one_hot = np.eye(training.probs.shape[1])[labels]
    labelled = replace(training, values=one_hot, labels=labels, n_fit=n_fit)
    if not has_label.all():
        # A subset of the rows cannot share the cache of the fits on all rows.
        labelled = replace(labelled, features=training.features[has_label], memory={})
    return klrp.fit(labelled, settings)


predict = klrp.predict

"""An ordinary probe: the objective of KL-RP with the data set's labels as its targets."""

from dataclasses import replace

import numpy as np

from relprobe.errors import InputError
from relprobe.probes import Fit, Training, klrp


class Settings(klrp.Settings):
    """`klrp` fitted to the data set's labels instead of the model's answers."""

    needs = ("activations", "labels")


def fit(training: Training, settings: Settings) -> Fit:
    labelled = training.labels >= 0
    n_fit = int(labelled[: training.n_fit].sum())
    if not 0 < n_fit < labelled.sum():
        raise InputError("Too few training rows have a label for a probe of the labels.")
    labels = training.labels[labelled]
    features = training.features if labelled.all() else training.features[labelled]
    targets = np.eye(training.probs.shape[1])[labels]
    memory = training.memory if labelled.all() else {}
    own = replace(training, features=features, probs=targets, labels=labels, n_fit=n_fit)
    return klrp.fit(replace(own, memory=memory), settings)


predict = klrp.predict

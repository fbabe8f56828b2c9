"""The permutation baseline: KL-RP on representations that are permuted against their targets."""

from dataclasses import replace

import numpy as np

from relprobe.probes import Fit, Training, klrp


class Settings(klrp.Settings):
    """`klrp` on representations that are permuted against their targets."""

    @property
    def is_null(self) -> bool:
        return True


def permuted(training: Training) -> Training:
    """The training part with its targets in a random order.

    That has the same effect as permuting the representations, and copies less.
    """
    order = np.random.default_rng(training.seed).permutation(len(training.values))
    return replace(training, values=training.values[order], labels=training.labels[order])


def fit(training: Training, settings: Settings) -> Fit:
    return klrp.fit(permuted(training), settings)


predict = klrp.predict

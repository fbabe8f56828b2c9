"""Ridge regression, which is KL-RP for numbers."""

from relprobe.config.values import Positive
from relprobe.probes import klrp


class Settings(klrp.Settings):
    """Ridge regression from standardised features to numbers, with a penalty for each column."""

    predicts = ("numbers",)

    penalty: Positive | None = None
    """λ in `mean (y − ŷ)² + λ ‖w‖²`. If absent, it is chosen on the validation rows."""


fit = klrp.fit
predict = klrp.predict

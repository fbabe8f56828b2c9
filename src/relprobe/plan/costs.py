"""What a fit costs on one core. `benchmarks/fits.py` checks it at the shapes of the paper."""

MARGIN = 4  # A request is this many times the expected time, for slower nodes and harder fits.
START_MINUTES = 5

# For each value of the features, in one product with the weights.
_SECONDS, _SECONDS_PER_ANSWER = 3e-11, 2.5e-11


def fit_seconds(passes: float, rows: int, width: int, answers: int) -> float:
    return 0.05 + passes * rows * width * (_SECONDS + answers * _SECONDS_PER_ANSWER)


def fit_megabytes(rows: int, width: int, answers: int) -> float:
    return 1_500 + (rows + width) * (width * 2.8e-5 + answers * 1e-4)

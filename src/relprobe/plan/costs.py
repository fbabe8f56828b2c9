"""What a fit costs on one core. `benchmarks/fits.py` checks it at the shapes of the paper."""

MARGIN = 4  # A request is this many times the expected time, for slower nodes and harder fits.
START_MINUTES = 5

_SECONDS_PER_VALUE = 2e-10  # for one product of the features with the weights of two answers
_ANSWERS_THAT_DOUBLE_IT = 12


def fit_seconds(passes: float, rows: int, width: int, answers: int) -> float:
    return 0.05 + passes * rows * width * _SECONDS_PER_VALUE * (
        1 + answers / _ANSWERS_THAT_DOUBLE_IT
    )


def fit_megabytes(rows: int, width: int, answers: int) -> float:
    return 1_500 + (rows + width) * (width * 2.8e-5 + answers * 1e-4)

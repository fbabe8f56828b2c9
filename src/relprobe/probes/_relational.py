"""An affine map to the final representation, read through the model's own norm and head."""

from relprobe.arrays import Array
from relprobe.head import Head
from relprobe.probes import Weights


def ranks(most: int) -> list[int]:
    """The powers of two below `most`."""
    return [2**power for power in range(max(most - 1, 0).bit_length())]


def predict(weights: Weights, features: Array) -> Array:
    final = (features - weights["origin"]) @ weights["map"] + weights["offset"]
    return Head.among(weights)(final)

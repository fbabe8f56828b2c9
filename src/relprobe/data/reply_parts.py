"""The parts of a generated reply: its thinking, and the tokens up to a share of it."""

import math

THOUGHT_START = "<think>"
THOUGHT_END = "</think>"

_ROUNDING_ERROR = 1e-9


def tokens_up_to(share: float, n_tokens: int) -> int:
    """The number of a reply's tokens that have been read at this share of it."""
    return math.ceil(share * n_tokens - _ROUNDING_ERROR)


def after_thoughts(reply: str, finished: bool, starts_in_thought: bool) -> str | None:
    """What follows a thinking model's reasoning, or `None` if the reasoning is unfinished."""
    if THOUGHT_END in reply:
        return reply.rpartition(THOUGHT_END)[2]
    is_in_thought = starts_in_thought or THOUGHT_START in reply
    return None if is_in_thought or not finished else reply

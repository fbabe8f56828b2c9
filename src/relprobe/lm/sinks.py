"""Contexts that are read at the very first token.

Models park attention there, and its vector is about a hundred times the size of the others. One
such row among the test rows can carry nearly all of a linear probe's KL.
"""

from collections.abc import Sequence

from relprobe.config import Representation
from relprobe.errors import listing
from relprobe.lm.positions import alone
from relprobe.lm.tokens import Tokens
from relprobe.spans import characters, check_spans

_LONGEST_TOKEN = 40  # characters; what ends later need not be tokenized


def check_reading(tokens: Tokens, contexts: Sequence[str], reads: Representation) -> list[str]:
    """All warnings about where these contexts are read, or a refusal."""
    return check_spans(contexts, reads) + check_sinks(tokens, contexts, reads)


def check_sinks(tokens: Tokens, contexts: Sequence[str], reads: Representation) -> list[str]:
    """A warning if there are any. A leading special token takes that place, if there is one."""

    def is_first(context: str) -> bool:
        chars = characters(context, reads)
        is_short = (chars.stop if chars else len(context)) <= _LONGEST_TOKEN
        return is_short and list(alone(tokens, context, chars).positions) == [0]

    if tokens.lead or reads.within == "prompt":
        return []
    found = [repr(str(context)[:60]) for context in contexts if is_first(context)]
    warning = (
        f"Contexts that are read at their first token: {listing(found, 3)}. This model puts no "
        "token before a text, so that vector is an outlier, and can ruin a probe's KL. Remove "
        "those rows, or put a word before every context."
    )
    return [warning] * bool(found)

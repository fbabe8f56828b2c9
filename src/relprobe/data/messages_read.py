"""Finding, in each conversation, the messages that a representation reads."""

from collections.abc import Sequence

from relprobe.config import Representation
from relprobe.data.context import conversation_of
from relprobe.data.conversations import body_of
from relprobe.errors import InputError, listing

_QUOTED_CHARS = 60
_QUOTED_CONTEXTS = 3


def _matching_messages(context: str, reads: Representation) -> list[int]:
    """The indices of the messages that are not empty, and have one of the `roles`."""
    conversation = conversation_of(context)
    messages = conversation.messages if conversation else []
    return [
        index
        for index, message in enumerate(messages)
        if body_of(message).strip() and (not reads.roles or message["role"] in reads.roles)
    ]


def _wanted(reads: Representation) -> str:
    return " or ".join(f"`{role}`" for role in reads.roles or ["any role"])


def messages_read(context: str, reads: Representation) -> list[int]:
    """The indices of the messages that are read, or an empty list if the whole context is."""
    if not reads.selects_messages:
        return []
    indices = _matching_messages(context, reads)
    if not indices and reads.if_missing == "refuse":
        raise InputError(f"the conversation has no message from {_wanted(reads)}.")
    return indices[-1:] if reads.turn == "last" else indices


def check_messages(contexts: Sequence[str], reads: Representation) -> list[str]:
    """A warning about the conversations without a message to read, if they may be read whole."""
    if not reads.selects_messages:
        return []
    lacking = [context for context in contexts if not _matching_messages(context, reads)]
    if not lacking:
        return []
    problem = f"{len(lacking):,} conversations have no message from {_wanted(reads)}"
    examples = listing((repr(context[:_QUOTED_CHARS]) for context in lacking), _QUOTED_CONTEXTS)
    if reads.if_missing == "refuse":
        raise InputError(
            f"{problem}: {examples}. Fix those rows or the representation's `roles`, or set "
            "`if_missing: whole` on it to read all their messages."
        )
    return [f"{problem}, and are read whole: {examples}."]


def message_characters(context: str) -> list[range]:
    """The characters of each message in the text that `as_text` wrote, without its role."""
    conversation = conversation_of(context)
    assert conversation
    stop = context.index("\n") if conversation.tools else 0
    places = []
    for message in conversation.messages:
        heading = f"{message['role']}:".strip()
        # Cleaning has changed the line endings of the whole text, and may have stripped its ends.
        body = body_of(message).replace("\r\n", "\n").replace("\r", "\n").strip()
        start = context.index(body, context.index(heading, stop) + len(heading))
        stop = start + len(body)
        places.append(range(start, stop))
    return places

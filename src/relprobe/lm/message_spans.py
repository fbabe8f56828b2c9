"""The tokens of some of a conversation's messages."""

from collections.abc import Sequence

from relprobe.data.messages_read import message_characters
from relprobe.errors import InputError
from relprobe.lm import positions
from relprobe.lm.positions import Located
from relprobe.lm.prompt import Prompter
from relprobe.lm.tokens import Tokens


def message_span(
    tokens: Tokens, prompter: Prompter | None, context: str, indices: Sequence[int]
) -> Located:
    """The tokens of the prompt or of the context alone, and the positions of these messages."""

    def locate(chars: range | None = None) -> Located:
        if prompter:
            return Located(prompter.encode(context), prompter.positions(context, chars, indices))
        return positions.alone(tokens, context, chars, indices)

    if prompter.continues_conversation(context) if prompter else tokens.chat:
        span = locate()
    else:  # The model is given the conversation as one text.
        places = message_characters(context)
        spans = [locate(places[index]) for index in indices]
        span = Located(spans[0].ids, sorted({at for part in spans for at in part.positions}))
    if not span.positions:
        raise InputError(
            f"the model's chat template shows none of the messages to read: {context[:60]!r}."
        )
    return span

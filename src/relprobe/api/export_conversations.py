"""The part of a card's code that reads a conversation, with transformers alone."""

from relprobe.labelling.saved_probe import Probe
from relprobe.lm.chat import DATE_STRING, fixed_dates
from relprobe.lm.tokens import Tokens

EXAMPLE = (
    '[{"role": "user", "content": "Put a question here."}, '
    '{"role": "assistant", "content": "Put a reply here."}]'
)
_HELPERS = '''
def render(messages, tools):
    template = tokenizer.get_chat_template(tools=tools){dates}
    return tokenizer.apply_chat_template(
        messages, tools, chat_template=template, tokenize=False, date_string={date!r}
    )

def positions_of(index, messages, tools, text, encoded):
    """A message's tokens are those that change when the message is replaced."""
    sender_keys = {{"role", "name", "tool_call_id"}}
    mark = {{key: messages[index][key] for key in sender_keys & messages[index].keys()}}
    mark["content"] = "\\ufdd2"
    marked = render([*messages[:index], mark, *messages[index + 1 :]], tools)
    start = len(commonprefix([text, marked]))
    stop = len(text) - len(commonprefix([text[start:][::-1], marked[start:][::-1]]))
    spans = enumerate(encoded.offset_mapping) if start < stop else []
    positions = [at for at, (left, right) in spans if left < stop and right > start]
    while positions and encoded.input_ids[positions[-1]] in special:
        positions.pop()
    return positions

special = {{at for at, token in tokenizer.added_tokens_decoder.items() if token.special}}
controls = [tokenizer.convert_ids_to_tokens(at) for at in special]
controls = [token for token in controls if "think" not in token.lower()]{more_controls}
'''
_READING = """
    if any(token in str([messages, tools]) for token in controls):
        raise ValueError("A message spells a control token, and so could forge a turn.")
    messages = [dict(message) for message in messages]{strip}{join}
    text = render(messages, tools)
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    spans = [positions_of(at, messages, tools, text, encoded) for at in range(len(messages))]
    read = [span for span, message in zip(spans, messages) if span{has_role}]{turn}{fallback}
    positions = sorted({{at for span in read for at in span}} - {{0}})
    if not positions:
        raise ValueError("The conversation has no message to read.")
    model(torch.tensor([encoded.input_ids[: positions[-1] + 1]]))"""
_JOINING = """
    for message in messages:
        parts = message.get("content")
        if isinstance(parts, list) and all(type(part) is dict and "text" in part for part in parts):
            message["content"] = "".join(part["text"] for part in parts)"""
_STRIPPING = """
    for message in messages:
        if isinstance(message.get("content"), str):
            message["content"] = message["content"].replace("\\r\\n", "\\n").strip()"""


def script_parts(probe: Probe, tokens: Tokens) -> dict[str, str]:
    """The parts of the script that turn a list of messages into the positions to pool."""
    assert tokens.chat
    reads = probe.reads
    template = str(tokens.tokenizer.chat_template)
    dates = "".join(f".replace({call!r}, {date!r})" for call, date in fixed_dates(template).items())
    special_tokens = tokens.tokenizer.convert_ids_to_tokens(sorted(tokens.special))
    more_controls = [token for token in tokens.turn_markers if token not in special_tokens]
    return {
        "imports": "from os.path import commonprefix\n\n",
        "helpers": _HELPERS.format(
            dates=dates,
            date=DATE_STRING,
            more_controls=f" + {more_controls!r}" if more_controls else "",
        ),
        "parameters": "messages, tools=None",
        "arguments": "messages, tools",
        "reading": _READING.format(
            strip=_STRIPPING if probe.strips else "",
            join="" if tokens.chat.accepts_parts else _JOINING,
            has_role=f' and message["role"] in {list(reads.roles)!r}' if reads.roles else "",
            turn="[-1:]" if reads.turn == "last" else "",
            fallback=" or spans" if reads.if_missing == "whole" else "",
        ),
        "selection": "[positions]",
        "example": EXAMPLE,
    }

"""Tokenizing so that a user's text stays text, even where it spells a control token."""

import copy
import json
import re
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from relprobe.data.context import Conversation, check_length
from relprobe.lm.chat import Chat

# These two characters enclose an alias. Unicode reserves them for internal use.
_ALIAS_OPEN = "\ufdd0"
_ALIAS_CLOSE = "\ufdd1"
_NEVER_MATCHES = "(?!)"
# For each type of normalizer or pre-tokenizer, the settings that leave a text's start unchanged.
_NO_START_SETTINGS: dict[str, dict[str, object]] = {
    "Metaspace": {"prepend_scheme": "never"},
    "ByteLevel": {"add_prefix_space": False},
    "Prepend": {"prepend": ""},
    "Strip": {"strip_left": False},
}


class Encoded(NamedTuple):
    ids: list[int]
    offsets: list[tuple[int, int]]
    """Each token's span of characters."""


class _Twin(NamedTuple):
    """A copy of a tokenizer in which the aliases are the control tokens."""

    tokenizer: Tokenizer
    original_ids: dict[Any, int]
    """For the id of each added token in the twin, its id in the original tokenizer."""


class Tokens:
    """A tokenizer that tells a chat template's control tokens from the same letters in a text.

    `escape` replaces the control tokens in a user's text with aliases. If a string holds aliases,
    `encode` swaps its aliases and control tokens, and gives it to a twin of the tokenizer whose
    control tokens are the aliases. The string is thus still tokenized in one piece.
    """

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        # transformers leaves each call's padding and truncation on the tokenizer's own back end.
        self._backend = copy.deepcopy(tokenizer.backend_tokenizer)
        self._backend.no_padding()
        self._backend.no_truncation()
        self._twin = cache(self._make_twin)
        self.with_chat_template = cache(self._with_chat_template)

        template = str(tokenizer.chat_template or "")
        added_tokens = self._backend.get_added_tokens_decoder()
        self._alias_of = {
            token.content: f"{_ALIAS_OPEN}{token_id}{_ALIAS_CLOSE}"
            for token_id, token in added_tokens.items()
            if token.special or (token.content.strip() and token.content in template)
        }
        self._original_of = {alias: content for content, alias in self._alias_of.items()}
        longest_first = sorted(self._alias_of, key=len, reverse=True)
        control_pattern = "|".join(map(re.escape, longest_first)) or _NEVER_MATCHES
        self._control_token = re.compile(control_pattern)
        self._alias_or_control = re.compile(f"{_ALIAS_OPEN}\\d+{_ALIAS_CLOSE}|{control_pattern}")

        self.lead = _leading_tokens(tokenizer)
        """What the tokenizer puts before a text. What it puts after, such as EOS, is left out."""
        self.neutral: list[int] = self.encode("\n").ids or self.encode(".").ids
        """What precedes a token that would be read at position 0. See docs/method.md."""
        self.special = {token_id for token_id, token in added_tokens.items() if token.special}

    @cached_property
    def chat(self) -> Chat | None:
        return Chat(self.tokenizer) if self.tokenizer.chat_template else None

    def _with_chat_template(self, template: str) -> "Tokens":
        """The same tokens under another chat template."""
        tokenizer = copy.copy(self.tokenizer)
        tokenizer.chat_template = template
        return Tokens(tokenizer)

    def escape(self, text: str) -> str:
        """The text with each control token replaced by its alias."""
        return self._control_token.sub(lambda match: self._alias_of[match[0]], text)

    def escape_conversation(
        self, conversation: Conversation, is_logged: bool = True
    ) -> Conversation:
        """The conversation with every string in it escaped.

        A logged conversation keeps the markup that the chat template may look for.
        """
        replacements = self._replacements_in_logs if is_logged else self._alias_of

        def escape(text: str) -> str:
            return self._control_token.sub(lambda match: replacements[match[0]], text)

        return Conversation(
            messages=_map_texts(escape, conversation.messages),
            tools=_map_texts(escape, conversation.tools),
        )

    @cached_property
    def _replacements_in_logs(self) -> dict[str, str]:
        """What each control token becomes in a logged conversation.

        Templates look for tags such as `</think>` and `<tool_response>`, so those stay. A token
        that could end a turn or start another gets its alias.
        """
        special_tokens = {self._backend.id_to_token(token_id) for token_id in self.special}
        frame = self.chat.frame if self.chat else ""
        replacements = {}
        for token, alias in self._alias_of.items():
            may_separate_turns = token in special_tokens or token in frame
            is_markup = "think" in token.lower() or not may_separate_turns
            replacements[token] = token if is_markup else alias
        return replacements

    @property
    def turn_markers(self) -> list[str]:
        """The control tokens that stay text in a logged conversation."""
        return [token for token, shown in self._replacements_in_logs.items() if shown != token]

    def unescape(self, text: str) -> str:
        """The text with each alias replaced by its control token."""
        return self._replace(self._original_of, text)

    def _swap_aliases(self, text: str) -> str:
        """The text with aliases for its control tokens, and control tokens for its aliases."""
        return self._replace(self._alias_of | self._original_of, text)

    def _replace(self, replacements: dict[str, str], text: str) -> str:
        """Replace those aliases and control tokens that are keys of `replacements`."""
        return self._alias_or_control.sub(lambda match: replacements.get(match[0], match[0]), text)

    def encode(self, text: str, continues: bool = False) -> Encoded:
        """The tokens of a string whose user-written parts went through `escape`.

        If it `continues` another, it gets no mark of a text's start, such as SentencePiece's `▁`.
        """
        check_length(text)
        if _ALIAS_OPEN not in text and not continues:
            encoding = self._backend.encode(text, add_special_tokens=False)
            return Encoded(encoding.ids, encoding.offsets)
        twin = self._twin(continues)
        encoding = twin.tokenizer.encode(self._swap_aliases(text), add_special_tokens=False)
        ids = [twin.original_ids.get(token_id, token_id) for token_id in encoding.ids]
        return Encoded(ids, encoding.offsets)

    def position(self, text: str, index: int) -> int:
        """Where an index into an escaped string lies among the offsets that `encode` gives."""
        return len(self._swap_aliases(text[:index])) if _ALIAS_OPEN in text else index

    def alone(self, text: str) -> list[int]:
        """The tokens of a context by itself, or none if the text itself has none."""
        ids = self.encode(self.escape(text)).ids
        return self.lead + ids if ids else []

    def show(self, ids: list[int]) -> list[str]:
        """The text of each token, as it reads in the middle of a text."""
        return [self.text_of([token_id]) for token_id in ids]

    def text_of(self, ids: list[int]) -> str:
        """The text of the tokens, as it reads in the middle of a text."""
        # A decoder drops a space at a text's start, so the tokens are decoded after a letter.
        letter_ids, letter_length = self._letter
        text: str = self._backend.decode([*letter_ids, *ids], skip_special_tokens=False)
        return text[letter_length:]

    @cached_property
    def _letter(self) -> tuple[list[int], int]:
        """The tokens of a letter, and the length of their decoded text."""
        ids = self.encode("a").ids
        return ids, len(self._backend.decode(ids))

    def _make_twin(self, continues: bool) -> _Twin:
        description = json.loads(self._backend.to_str())
        added_tokens = description["added_tokens"]
        for token in added_tokens:
            token["content"] = self._alias_of.get(token["content"], token["content"])
        if continues:
            _disable_start_handling(description["normalizer"])
            _disable_start_handling(description["pre_tokenizer"])
        twin = Tokenizer.from_str(json.dumps(description))
        original_ids = {twin.token_to_id(token["content"]): token["id"] for token in added_tokens}
        return _Twin(twin, original_ids)


def _leading_tokens(tokenizer: Any) -> list[int]:
    """The special tokens, such as BOS, that a tokenizer puts before a text."""
    sample = tokenizer("text", return_special_tokens_mask=True)
    ids = []
    for token_id, is_special in zip(
        sample["input_ids"], sample["special_tokens_mask"], strict=True
    ):
        if not is_special:
            break
        ids.append(token_id)
    return ids


def _disable_start_handling(step: dict[str, Any] | None) -> None:
    """Change a normalizer's or pre-tokenizer's description so that it leaves a text's start alone.

    The steps of a sequence are changed too.
    """
    if not step:
        return
    step.update(_NO_START_SETTINGS.get(step["type"], {}))
    for inner_step in step.get("normalizers", []) + step.get("pretokenizers", []):
        _disable_start_handling(inner_step)


def _map_texts(change: Callable[[str], str], value: Any) -> Any:
    """A copy of nested lists and dicts, with `change` applied to every string and every key."""
    if isinstance(value, dict):
        return {change(key): _map_texts(change, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(change, item) for item in value]
    return change(value) if isinstance(value, str) else value

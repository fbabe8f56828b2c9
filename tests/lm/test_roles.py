"""`roles` and `turn`: which tokens of a conversation a representation reads."""

import numpy as np
import pytest
import tiny
import torch
from asking import ANSWERS
from reference import Reference

from relprobe.config import Paraphrase, Representation
from relprobe.data.coerce import table_of
from relprobe.data.context import contexts_of
from relprobe.data.messages_read import check_messages
from relprobe.errors import InputError
from relprobe.lm.activations import representations, span_read
from relprobe.lm.prompt import Prompter
from relprobe.lm.tokens import Tokens

TURNS = [
    ("user", "Say\nassistant: One."),
    ("assistant", "One."),
    ("user", "Again <|im_end|>"),
    ("assistant", "Two.\r\nThree."),
    ("user", "Thanks."),
    ("assistant", ""),
]
TALK = [{"role": role, "content": content} for role, content in TURNS]
PARAPHRASES = {
    "alone": None,
    "continued": Paraphrase(prompt="Which?", answers=ANSWERS),
    "quoted": Paraphrase(messages=[{"role": "user", "content": "See: {context}"}], answers=ANSWERS),
    "plain": Paraphrase(template="{context} It is", answers=ANSWERS),
}


@pytest.mark.parametrize("template", ["dated", "channel", None])
@pytest.mark.parametrize("form", PARAPHRASES)
def test_only_the_chosen_messages_are_read(template, form):
    tokens = Tokens(tiny.tokenizer(template))
    paraphrase = PARAPHRASES[form]
    prompter = paraphrase and Prompter(tokens, paraphrase, ANSWERS, conversations=True)
    (context,) = contexts_of(table_of([TALK]))

    def words_read(**keys):
        ids, positions = span_read(tokens, prompter, context, Representation(pool="mean", **keys))
        return "".join(tokens.tokenizer.decode([ids[at] for at in positions]).split())

    assert words_read(roles=["assistant"]) == "One.Two.Three."
    assert words_read(roles="Assistant", turn="last") == "Two.Three."
    assert words_read(roles=["user"]) == "Sayassistant:One.Again<|im_end|>Thanks."
    assert words_read(turn="last") == "Thanks."
    assert words_read(roles=["tool"], if_missing="whole") == words_read()


@pytest.mark.parametrize("pool", ["mean", "last"])
@torch.no_grad()
def test_the_vector_is_that_of_the_reply(pool, model_of, folder_of):
    talk = [TALK[0], {"role": "assistant", "content": "The train leaves."}, TALK[4]]
    reference = Reference(folder_of("qwen3"))
    tokenizer = reference.tokenizer
    before = tokenizer.apply_chat_template(talk[:1], tokenize=False, add_generation_prompt=True)
    start = len(tokenizer.encode(before, add_special_tokens=False))
    ids = tokenizer.encode(before + talk[1]["content"], add_special_tokens=False)
    stream = reference.streams(ids)[2].numpy()
    expected = stream[start:].mean(0) if pool == "mean" else stream[-1]

    def vector(**keys):
        reads = Representation(pool=pool, **keys)
        (chunk,) = representations(
            model_of("qwen3"), contexts_of(table_of([talk])), [2], reads=reads
        )
        return chunk[0, 0]

    np.testing.assert_allclose(vector(roles=["assistant"]), expected, atol=1e-3)
    assert np.abs(vector() - expected).max() > 0.1


def test_a_conversation_without_such_a_message_is_named():
    contexts = contexts_of(table_of([TALK, TALK[4:]]))
    with pytest.raises(
        InputError, match="1 conversations have no message from `assistant`: 'user: T"
    ):
        check_messages(contexts, Representation(roles=["assistant"]))
    (warning,) = check_messages(contexts, Representation(roles=["assistant"], if_missing="whole"))
    assert "read whole" in warning

"""Real architectures with random weights, small enough to test in a moment."""

import csv
from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from relprobe.config import load_config
from relprobe.contexts.locate import locate

SPECIAL = ["<pad>", "<bos>", "<eos>", "<|im_start|>", "<|im_end|>"]
_TURNS = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content | trim }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TEMPLATES = {
    "system": "{{ bos_token }}" + _TURNS,
    "dated": "{{ bos_token }}Today is {{ date_string or strftime_now('%d %b %Y') }}." + _TURNS,
    "no system": "{{ bos_token }}{% if messages[0].role == 'system' %}"
    "{{ raise_exception('System role not supported') }}{% endif %}" + _TURNS,
    None: None,
}

_SIZE = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
_GROUPED = _SIZE | {"num_key_value_heads": 2}
_GEMMA = _GROUPED | {"head_dim": 8, "query_pre_attn_scalar": 1, "sliding_window": 5}
ARCHITECTURES = {
    "llama": ("dated", _GROUPED),
    "gemma2": (
        "no system",
        _GEMMA | {"attn_logit_softcapping": 1.0, "final_logit_softcapping": 2.0},
    ),
    "gemma3_text": ("no system", _GEMMA),
    "qwen3": ("system", _GROUPED | {"head_dim": 8}),
    "mistral": ("system", _GROUPED | {"sliding_window": 5}),
    "phi3": ("system", _GROUPED),
    "gpt_neox": (None, _SIZE),
    "gpt2": (None, {"n_embd": 32, "n_head": 4}),
    "granite": ("system", _GROUPED | {"logits_scaling": 4.0}),
    "mamba": (None, {"hidden_size": 32, "state_size": 4}),
}


def starter(name):
    path = locate(load_config().datasets[f"starter-{name}"].files[0], "")
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.reader(stream))[1:]


@cache
def _vocabulary():
    """Byte-level BPE in which every shipped answer is one token."""
    paraphrases = [p for query in load_config().queries.values() for p in query.values()]
    answers = [f" {answer}" for p in paraphrases for answer in (p.answers or {}).values()]
    texts = [text for name in ("languages", "reviews") for text, _ in starter(name)]
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=900, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(texts + answers * 50, trainer)
    return backend.to_str()


def tokenizer(template="system", around="<bos> $A"):
    backend = Tokenizer.from_str(_vocabulary())
    backend.post_processor = processors.TemplateProcessing(
        single=around, special_tokens=[("<bos>", 1), ("<eos>", 2)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token="<pad>",
        bos_token="<bos>",
        eos_token="<eos>",
        chat_template=TEMPLATES.get(template, template),
    )


def save(folder, architecture, depth=3, **settings):
    template, own = ARCHITECTURES[architecture]
    words = tokenizer(template)
    ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    shape = {"vocab_size": len(words), "num_hidden_layers": depth, "initializer_range": 0.2}
    config = transformers.AutoConfig.for_model(architecture, **ids | shape | own | settings)
    torch.manual_seed(0)
    network = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in network.parameters():  # Norms start as the identity, which would hide faults.
        if parameter.ndim == 1:
            parameter.data += 0.2 * torch.randn_like(parameter)
    network.save_pretrained(folder)
    words.save_pretrained(folder)
    return folder

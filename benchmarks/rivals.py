"""The other side of each comparison. It runs in the peers' environment, without relprobe.

Each benchmark takes the task, and returns the seconds that its work took and the result.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

BATCH_SIZE = 32
WARM_UP_ROWS = 2
ADAM_EPOCHS = 100
ADAM_LEARNING_RATE = 1e-4


def batches(rows):
    return [rows[start : start + BATCH_SIZE] for start in range(0, len(rows), BATCH_SIZE)]


def load(source, **options):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32, **options)
    return model.requires_grad_(False), AutoTokenizer.from_pretrained(source, padding_side="left")


def ask(model, tokenizer, paraphrase, texts):
    """The model's distribution over the first tokens of the answers, for each text."""

    def prompt(text):
        if paraphrase["template"]:
            return paraphrase["template"].replace("{context}", text)
        chat = [
            {"role": "system", "content": paraphrase["prompt"]},
            {"role": "user", "content": text},
        ]
        rendered = tokenizer.apply_chat_template(
            chat, tokenize=False, add_generation_prompt=True, date_string="26 Jul 2024"
        )
        return rendered + paraphrase["cue"]

    answer_tokens = [
        tokenizer.encode(f" {answer}", add_special_tokens=False)[0]
        for answer in paraphrase["answers"].values()
    ]
    probs = []
    for batch in batches(texts):
        inputs = tokenizer(
            list(map(prompt, batch)),
            add_special_tokens=bool(paraphrase["template"]),
            padding=True,
            return_tensors="pt",
        )
        answer_logits = model(**inputs, use_cache=False).logits[:, -1, answer_tokens]
        probs.append(answer_logits.softmax(-1))
    return torch.cat(probs)


def answers(task):
    start = time.perf_counter()
    probs = ask(*load(task["source"]), task["paraphrase"], task["texts"])
    return time.perf_counter() - start, probs


def at_last_tokens(streams, mask):
    last_positions = (mask * torch.arange(mask.shape[1])).argmax(1)
    return streams[torch.arange(len(mask)), last_positions]


def time_extraction(task, extract):
    """The seconds that `extract` takes over all batches after a warm-up, and its vectors."""
    extract(task["texts"][:WARM_UP_ROWS])
    start = time.perf_counter()
    with torch.no_grad():
        vectors = torch.cat([extract(batch) for batch in batches(task["texts"])])
    return time.perf_counter() - start, vectors


def lmprobe(task):
    from lmprobe.extraction import ActivationExtractor

    extractor = ActivationExtractor(task["source"], "cpu", "all", BATCH_SIZE, dtype=torch.float32)
    layers = extractor.layer_indices

    def extract(batch):
        streams, mask = extractor.extract_batch(batch, layers)
        return at_last_tokens(streams, mask)

    return time_extraction(task, extract)


def nnsight(task):
    from nnsight import NNsight

    network, tokenizer = load(task["source"])
    model = NNsight(network)

    def extract(batch):
        inputs = tokenizer(batch, padding=True, return_tensors="pt")
        by_layer = []
        with model.trace(**inputs, use_cache=False) as tracer:
            for block in model.model.layers:
                by_layer.append(block.output[:, -1].clone())
            tracer.stop()
        return torch.cat(by_layer, dim=1)

    return time_extraction(task, extract)


def probelab(task):
    """Its own collector needs a package that is not on PyPI, so hooks collect for it."""
    from probelab import Activations

    network, tokenizer = load(task["source"])
    streams = []
    for block in network.model.layers:
        block.register_forward_hook(lambda _, __, output: streams.append(output))

    def extract(batch):
        streams.clear()
        tokenizer.padding_side = "right"
        inputs = tokenizer(batch, padding=True, return_tensors="pt")
        network.model(**inputs, use_cache=False)
        mask = inputs.attention_mask.bool()
        activations = Activations.from_padded(
            torch.stack(streams, dim=1), mask, dims="blsh", layers=tuple(range(len(streams)))
        )
        return activations.last().data.flatten(1)

    return time_extraction(task, extract)


def train_with_adam(features, probs):
    torch.manual_seed(0)
    probe = torch.nn.Linear(features.shape[1], probs.shape[1])
    optimiser = torch.optim.Adam(probe.parameters(), lr=ADAM_LEARNING_RATE)
    for _ in range(ADAM_EPOCHS):
        for rows in torch.randperm(len(features)).split(BATCH_SIZE):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(probe(features[rows]), probs[rows]).backward()
            optimiser.step()
    return probe.requires_grad_(False)


def kl(probs, log_predicted):
    return torch.nn.functional.kl_div(log_predicted, probs, reduction="batchmean")


def layer_by_layer(task):
    """A vectorised Jacobian for each layer, with earlier tokens cached, as in Hernandez et al."""
    model, tokenizer = load(task["source"], attn_implementation="eager")
    decoder = model.model
    text = task["texts"][0]
    context_ids = tokenizer.encode(text)
    prompt = task["paraphrase"]["template"].replace("{context}", text)
    query_ids = tokenizer.encode(prompt)[len(context_ids) :]
    cached_ids = context_ids[:-1]
    uncached_ids = context_ids[-1:] + query_ids
    decoder.norm = torch.nn.Identity()

    def final_state(block, change):
        """The final state, with `change` added to the block's input at the context's last token."""

        def add_change(module, inputs):
            stream, *other_inputs = inputs
            changed = torch.cat([stream[:, :1] + change, stream[:, 1:]], 1)
            return (changed, *other_inputs)

        cache = decoder(torch.tensor([cached_ids])).past_key_values
        with block.register_forward_pre_hook(add_change):
            output = decoder(torch.tensor([uncached_ids]), past_key_values=cache)
        return output.last_hidden_state[0, -1]

    start = time.perf_counter()
    jacobians = []
    for block in decoder.layers:
        no_change = torch.zeros(model.config.hidden_size)
        function = partial(final_state, block)
        jacobians.append(torch.autograd.functional.jacobian(function, no_change, vectorize=True))
    return time.perf_counter() - start, torch.stack(jacobians)


def script(task):
    """A whole study as a plain script. Its result is the test KL for each paraphrase and layer."""
    start = time.perf_counter()
    model, tokenizer = load(task["source"])
    is_train = torch.tensor(task["is_train"])
    streams = []
    for batch in batches(task["texts"]):
        inputs = tokenizer(batch, padding=True, return_tensors="pt")
        hidden = model.model(**inputs, output_hidden_states=True, use_cache=False).hidden_states
        streams.append(torch.stack([layer[:, -1] for layer in hidden]))
    test_kls = []
    for paraphrase in task["paraphrases"]:
        probs = ask(model, tokenizer, paraphrase, task["texts"])
        for features in torch.cat(streams, dim=1):
            probe = train_with_adam(features[is_train], probs[is_train])
            log_predicted = probe(features[~is_train]).log_softmax(-1)
            test_kls.append(kl(probs[~is_train], log_predicted))
    return time.perf_counter() - start, torch.stack(test_kls)


if __name__ == "__main__":
    benchmark = globals()[sys.argv[1]]
    seconds, result = benchmark(json.loads(Path("task.json").read_bytes()))
    np.savez("outcome.npz", seconds=seconds, values=result)

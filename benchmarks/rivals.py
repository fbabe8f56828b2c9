"""The other side of each comparison. It runs in the peers' environment, and knows no relprobe.

Each function takes the task, and returns the seconds that its work took and what that work gave.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch

BATCH = 32


def batches(rows):
    return [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]


def load(source, **options):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32, **options)
    return model.requires_grad_(False), AutoTokenizer.from_pretrained(source, padding_side="left")


def ask(model, tokenizer, paraphrase, texts):
    def prompt(text):
        if paraphrase["template"]:
            return paraphrase["template"].replace("{context}", text)
        turns = [("system", paraphrase["prompt"]), ("user", text)]
        chat = [{"role": role, "content": content} for role, content in turns]
        opened = tokenizer.apply_chat_template(
            chat, tokenize=False, add_generation_prompt=True, date_string="26 Jul 2024"
        )
        return opened + paraphrase["cue"]

    tokens = [
        tokenizer.encode(f" {answer}", add_special_tokens=False)[0]
        for answer in paraphrase["answers"].values()
    ]
    found = []
    for batch in batches(texts):
        inputs = tokenizer(
            list(map(prompt, batch)),
            add_special_tokens=bool(paraphrase["template"]),
            padding=True,
            return_tensors="pt",
        )
        found.append(model(**inputs, use_cache=False).logits[:, -1, tokens].softmax(-1))
    return torch.cat(found)


def answers(task):
    start = time.perf_counter()
    probs = ask(*load(task["source"]), task["paraphrase"], task["texts"])
    return time.perf_counter() - start, probs


def at_ends(streams, mask):
    ends = (mask * torch.arange(mask.shape[1])).argmax(1)
    return streams[torch.arange(len(mask)), ends]


def over_batches(task, work):
    work(task["texts"][:2])
    start = time.perf_counter()
    with torch.no_grad():
        found = torch.cat([work(batch) for batch in batches(task["texts"])])
    return time.perf_counter() - start, found


def lmprobe(task):
    from lmprobe.extraction import ActivationExtractor

    extractor = ActivationExtractor(task["source"], "cpu", "all", BATCH, dtype=torch.float32)
    layers = extractor.layer_indices
    return over_batches(task, lambda batch: at_ends(*extractor.extract_batch(batch, layers)))


def nnsight(task):
    from nnsight import NNsight

    network, tokenizer = load(task["source"])
    model = NNsight(network)

    def work(batch):
        inputs, found = tokenizer(batch, padding=True, return_tensors="pt"), []
        with model.trace(**inputs, use_cache=False) as tracer:
            for block in model.model.layers:
                found.append(block.output[:, -1].clone())
            tracer.stop()
        return torch.cat(found, dim=1)

    return over_batches(task, work)


def train_with_adam(features, probs):
    torch.manual_seed(0)
    probe = torch.nn.Linear(features.shape[1], probs.shape[1])
    optimiser = torch.optim.Adam(probe.parameters(), lr=1e-4)
    for _ in range(100):
        for rows in torch.randperm(len(features)).split(BATCH):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(probe(features[rows]), probs[rows]).backward()
            optimiser.step()
    return probe.requires_grad_(False)


def kl(probs, log_predicted):
    return torch.nn.functional.kl_div(log_predicted, probs, reduction="batchmean")


def layer_by_layer(task):
    """As Hernandez et al.: earlier tokens cached, and a vectorised Jacobian for each layer."""
    model, tokenizer = load(task["source"], attn_implementation="eager")
    decoder, context = model.model, tokenizer.encode(task["texts"][0])
    prompt = task["paraphrase"]["template"].replace("{context}", task["texts"][0])
    rest = tokenizer.encode(prompt)[len(context) :]
    decoder.norm = torch.nn.Identity()
    start, found = time.perf_counter(), []
    for block in decoder.layers:

        def final(change, block=block):
            def add(_, inputs):
                return (torch.cat([inputs[0][:, :1] + change, inputs[0][:, 1:]], 1), *inputs[1:])

            cache = decoder(torch.tensor([context[:-1]])).past_key_values
            with block.register_forward_pre_hook(add):
                return decoder(torch.tensor([context[-1:] + rest]), past_key_values=cache)[0][0, -1]

        zero = torch.zeros(model.config.hidden_size)
        found.append(torch.autograd.functional.jacobian(final, zero, vectorize=True))
    return time.perf_counter() - start, torch.stack(found)


def script(task):
    start = time.perf_counter()
    (model, tokenizer), train = load(task["source"]), torch.tensor(task["is_train"])
    streams = []
    for batch in batches(task["texts"]):
        inputs = tokenizer(batch, padding=True, return_tensors="pt")
        hidden = model.model(**inputs, output_hidden_states=True, use_cache=False).hidden_states
        streams.append(torch.stack([layer[:, -1] for layer in hidden]))
    found = []
    for paraphrase in task["paraphrases"]:
        probs = ask(model, tokenizer, paraphrase, task["texts"])
        for layer in torch.cat(streams, dim=1):
            probe = train_with_adam(layer[train], probs[train])
            found.append(kl(probs[~train], probe(layer[~train]).log_softmax(-1)))
    return time.perf_counter() - start, torch.stack(found)


if __name__ == "__main__":
    seconds, found = globals()[sys.argv[1]](json.loads(Path("task.json").read_bytes()))
    np.savez("outcome.npz", seconds=seconds, found=found)

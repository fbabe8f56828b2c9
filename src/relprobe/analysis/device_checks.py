"""Checks that run each step on a few rows, on the device that a study will use.

Each compares the result with a plain forward pass of the model. In int8, neither rounds the inputs
of its layers, because that rounding depends on the batch. It has a check of its own.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import wraps
from math import ceil
from statistics import median_high
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor

from relprobe import probes
from relprobe.arrays import Array
from relprobe.config import Method
from relprobe.errors import InputError
from relprobe.lm import positions, sinks
from relprobe.lm.activations import LAST_TOKEN, representations
from relprobe.lm.answers import answers
from relprobe.lm.devices import exact_products
from relprobe.lm.jacobians import expansion
from relprobe.lm.model import BATCH_TOLERANCE, LanguageModel
from relprobe.lm.prompt import Prompter
from relprobe.lm.quantisation import int8_layers, unrounded_inputs
from relprobe.lm.readout import head_for
from relprobe.lm.scorer import Edit, Scorer
from relprobe.storage.paths import middle_layer

_COMPARED_ROWS = 4
_COMPARED_JACOBIAN_ROWS = 4
_JACOBIAN_TOLERANCE_FACTOR = 3  # This multiplies the tolerance of the other checks.
# Steps relative to ‖h‖. A large one may cross to another expert, and a small one drown in rounding.
_FINITE_DIFFERENCE_STEPS = (0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4)
_FINITE_DIFFERENCE_TOLERANCE = 0.03
_FIT_TOLERANCE = 0.1
_INT8_PRODUCT_TOLERANCE = 0.1
_ERROR_OF_NAN = 1e9
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


class Check(NamedTuple):
    error: float
    """The norm of the difference, relative to the norm of the expected values."""
    allowed: float

    @classmethod
    def of(cls, actual: Array, expected: Array, allowed: float) -> "Check":
        error = np.linalg.norm(actual - expected) / (np.linalg.norm(expected) + 1e-30)
        return cls(float(np.nan_to_num(error, nan=_ERROR_OF_NAN)), allowed)


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    """The result of `work()`, and the seconds that it took."""
    start = time.perf_counter()
    result = work()
    return result, time.perf_counter() - start


def _with_unrounded_inputs(
    check: Callable[Concatenate[LanguageModel, Arguments], Result],
) -> Callable[Concatenate[LanguageModel, Arguments], Result]:
    @wraps(check)
    def run(model: LanguageModel, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with unrounded_inputs(model.network):
            return check(model, *args, **kwargs)

    return run


def _tolerance(model: LanguageModel) -> float:
    """The error that rounding can explain. With unrounded inputs, int8 computes in bfloat16."""
    return BATCH_TOLERANCE["bfloat16" if model.precision == "int8" else model.precision]


def layer_to_check(model: LanguageModel) -> int:
    """The middle layer, or an earlier one if no change to a context there reaches the answer."""
    return min(middle_layer(model.depth), max(model.last_attended_layer, 0))


@exact_products()
def _plain_pass(model: LanguageModel, ids: list[int]) -> Tensor:
    """The logits of one row, with no batch, cache or narrowed head."""
    logits: Tensor = model.network(input_ids=model.padded([ids]), use_cache=False).logits
    return logits[0].float()


def _numpy(values: Tensor) -> Array:
    return values.detach().float().cpu().numpy()


def check_activations(model: LanguageModel, texts: Sequence[str]) -> tuple[Check, Array, float]:
    """The check of the representations, the vectors of all layers, and the seconds they took."""
    layers = range(model.depth + 1)
    vectors, seconds = timed(lambda: np.concatenate([*representations(model, texts, layers)]))
    return _check_vectors(model, texts[:_COMPARED_ROWS]), vectors, seconds


@_with_unrounded_inputs
@torch.no_grad()
def _check_vectors(model: LanguageModel, texts: Sequence[str]) -> Check:
    layers = range(model.depth + 1)
    vectors = np.concatenate([*representations(model, texts, layers)])
    expected: list[Array] = []

    def last_token_vectors(ids: list[int]) -> Array:
        streams: list[Tensor] = []
        with model.tapped(dict.fromkeys(layers, streams.append)):
            _plain_pass(model, ids)
        return np.stack([_numpy(stream[0, -1]) for stream in streams])

    for text in texts:
        located = positions.off_the_sink(model.tokens, positions.alone(model.tokens, text))
        by_layer = last_token_vectors(located.ids)
        for is_sink in sinks.at_second_token(model, {0: located}, LAST_TOKEN, layers).values():
            by_layer[is_sink] = last_token_vectors(model.tokens.neutral + located.ids)[is_sink]
        expected.extend(by_layer)
    actual = vectors.reshape(len(expected), -1)
    # Each vector is divided by its norm, so that all layers count equally.
    norms = np.linalg.norm(expected, axis=1, keepdims=True) + 1e-30
    return Check.of(actual / norms, np.array(expected) / norms, _tolerance(model))


@torch.no_grad()
def check_int8_products(model: LanguageModel, texts: Sequence[str]) -> Check:
    """Compare each int8 layer's output with a float32 product of its input and its weights.

    The median layer counts, since rounding alone can be large in a few.
    """
    checks: list[Check] = []

    def compare(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        weight = layer.state.CB * layer.state.SCB[:, None] / torch.iinfo(torch.int8).max
        expected = inputs[0].float() @ weight.T
        if layer.bias is not None:
            expected += layer.bias
        checks.append(Check.of(_numpy(output), _numpy(expected), _INT8_PRODUCT_TOLERANCE))

    with ExitStack() as hooks:
        for layer in int8_layers(model.network):
            hooks.enter_context(layer.register_forward_hook(compare))
        list(representations(model, texts[:_COMPARED_ROWS], [model.depth]))
    return median_high(checks)


def _plain_answers(model: LanguageModel, prompt: list[int], answer_ids: list[list[int]]) -> Array:
    """The distribution over the answers, from a plain pass for each stem.

    An answer's stem is all but its last token.
    """
    log_probs_by_stem: dict[tuple[int, ...], Tensor] = {}
    scores = torch.full((len(answer_ids),), -torch.inf)
    for index, answer in enumerate(answer_ids):
        if not answer:
            continue
        stem = tuple(answer[:-1])
        if stem not in log_probs_by_stem:
            logits = _plain_pass(model, [*prompt, *stem])[len(prompt) - 1 :]
            log_probs_by_stem[stem] = logits.log_softmax(-1).cpu()
        scores[index] = log_probs_by_stem[stem][range(len(answer)), answer].sum()
    return _numpy(scores.softmax(0))


@_with_unrounded_inputs
@torch.no_grad()
def check_answers(model: LanguageModel, prompter: Prompter, texts: Sequence[str]) -> Check:
    texts = texts[:_COMPARED_ROWS]
    expected = [
        _plain_answers(model, prompter.encode(text), prompter.answers_of(text)) for text in texts
    ]
    actual = answers(model, prompter.unnormalised(), texts).probs
    return Check.of(actual, np.array(expected), _tolerance(model))


@_with_unrounded_inputs
def check_head(model: LanguageModel, prompter: Prompter, texts: Sequence[str]) -> Check:
    """Check that the head that fits use turns the final representations into the answers."""
    texts = texts[:_COMPARED_ROWS]
    finals = np.concatenate([*representations(model, texts, [model.depth], prompter)])[:, 0]
    head = head_for(model, prompter, texts)
    actual = np.exp(head(finals))
    expected = answers(model, prompter, texts).probs
    return Check.of(actual, expected, _tolerance(model))


@_with_unrounded_inputs
def check_jacobian(
    model: LanguageModel, prompter: Prompter, text: str, layer: int
) -> tuple[Check, float]:
    """The check of the Jacobian, and the seconds that it took for one context.

    A few of its rows are compared with gradients that are taken one at a time. In float32 a finite
    difference is compared too, which would reveal a kernel that lacks a gradient.
    """
    (jacobians, _), seconds = timed(lambda: expansion(model, prompter, [text], [layer]))
    jacobian = jacobians[0]
    [(prompt, (last_position,))] = sinks.prompts_to_change(model, prompter, [text])

    def final_state(change: Tensor) -> Tensor:
        """The final representation, after `change` is added at the context's last token."""
        final_streams: list[Tensor] = []
        mask = (torch.arange(len(prompt)) == last_position)[:, None]
        with (
            model.tapped({layer: lambda stream: stream + (mask * change).to(stream)}),
            model.tapped({model.depth: final_streams.append}),
        ):
            _plain_pass(model, prompt)
        return final_streams[0][0, -1].float().cpu()

    rows = range(0, model.width, ceil(model.width / _COMPARED_JACOBIAN_ROWS))
    with torch.enable_grad(), exact_products():
        no_change = torch.zeros(model.width, requires_grad=True)
        final = final_state(no_change)
        gradients = [
            torch.autograd.grad(final[row], no_change, retain_graph=True)[0] for row in rows
        ]
    allowed = _JACOBIAN_TOLERANCE_FACTOR * _tolerance(model)
    check = Check.of(jacobian[rows], _numpy(torch.stack(gradients)), allowed)
    if model.precision != "float32" or check.error > allowed:
        return check, seconds
    streams: list[Tensor] = []
    model.run_blocks(model.padded([prompt]), {layer: streams.append})
    h_norm = float(streams[0][0, last_position].norm())
    return _check_finite_difference(jacobian, h_norm, final, final_state), seconds


@torch.no_grad()
def _check_finite_difference(
    jacobian: Array, h_norm: float, final: Tensor, final_state: Callable[[Tensor], Tensor]
) -> Check:
    """Compare the Jacobian with central differences of `final_state`, which is `final` at 0.

    The step size with the least error counts, since a wrong Jacobian is wrong at every size.
    """
    direction = jacobian.T @ _numpy(final) if jacobian.any() else _numpy(final)
    direction = direction / np.linalg.norm(direction)

    def check_step(relative_size: float) -> Check:
        step = torch.from_numpy(direction * relative_size * h_norm)
        difference = _numpy(final_state(step) - final_state(-step)) / 2
        return Check.of(jacobian @ _numpy(step), difference, _FINITE_DIFFERENCE_TOLERANCE)

    return min(map(check_step, _FINITE_DIFFERENCE_STEPS))


@_with_unrounded_inputs
@torch.no_grad()
def check_edit(model: LanguageModel, prompter: Prompter, text: str, layer: int) -> Check:
    """Compare an intervention with the same change made by a hook on a plain pass."""
    prompt, context_positions = prompter.located(text)
    edit = Edit(layer, [context_positions[-1:]] * 2, lambda vectors, _: -vectors)
    scorer = Scorer(model, prompter.unnormalised())
    actual = scorer([text] * 2, [prompt] * 2, edit).probs[0]

    def negate_last_token(stream: Tensor) -> Tensor:
        is_last_token = torch.arange(stream.shape[1]) == context_positions[-1]
        signs: Tensor = 1 - 2 * is_last_token[:, None]
        return stream * signs.to(stream)

    with model.tapped({layer: negate_last_token}):
        expected = _plain_answers(model, prompt, prompter.answers_of(text))
    return Check.of(actual, expected, _tolerance(model))


def check_fit(settings: Method, features: Array, device: str | None) -> Check:
    """Compare a fit on the device that it will use with the same fit on the CPU."""
    # The targets are made up: the larger of the first two centred features has probability 0.9.
    scores = features[:, :2] - features[:, :2].mean(axis=0)
    probs = np.eye(2)[scores.argmax(axis=1)] * 0.8 + 0.1
    kind = probes.kind(settings.kind)

    def predict_after_fit(fit_device: str | None) -> Array:
        training = probes.Training(
            features, probs, probs.argmax(axis=1), n_fit=len(probs) * 3 // 4, device=fit_device
        )
        weights = kind.fit(training, settings).weights
        return np.asarray(np.exp(kind.predict(weights, features)))

    expected = predict_after_fit(None)
    actual = expected if device is None else predict_after_fit(device)
    return Check.of(actual, expected, _FIT_TOLERANCE)


def refuse_failures(checks: dict[str, Check], device: str) -> None:
    failures = [
        f"  {name}: off by {check.error:.2g}, where {check.allowed:.2g} is allowed"
        for name, check in checks.items()
        if check.error > check.allowed
    ]
    if failures:
        lines = [
            f"On {device}, these differ from a plain forward pass of the model:",
            *failures,
            "The study would give wrong numbers here. Try a higher `precision`, or another device.",
        ]
        raise InputError("\n".join(lines))

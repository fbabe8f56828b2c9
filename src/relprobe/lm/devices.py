"""Where a model runs, and the choices of a GPU's libraries that could change a number."""

import logging
import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from relprobe.errors import InputError

log = logging.getLogger(__name__)

_KERNELS = "USE_HUB_KERNELS"
_EXACT: tuple[tuple[Any, str, object], ...] = (
    (torch.backends.cuda.matmul, "fp32_precision", "ieee"),  # TF32 keeps 10 bits of 23.
    (torch.backends.cudnn.conv, "fp32_precision", "ieee"),  # type: ignore[attr-defined]
    (torch.backends.cuda.matmul, "allow_bf16_reduced_precision_reduction", False),
    (torch.backends.cuda.matmul, "allow_fp16_reduced_precision_reduction", False),
)


@contextmanager
def exact_products() -> Iterator[None]:
    """Products are summed in float32 on a GPU, as on a CPU, and no kernel is fetched from the hub.

    On CUDA alone, transformers would swap in such kernels, some of which have no gradient. Its
    variable also covers those that it fetches during a pass. A caller's own settings come back.
    """
    before, kernels = [getattr(owner, name) for owner, name, _ in _EXACT], os.environ.get(_KERNELS)
    try:
        os.environ[_KERNELS] = "NO"
        for owner, name, value in _EXACT:
            setattr(owner, name, value)
        yield
    finally:
        del os.environ[_KERNELS]
        os.environ.update({} if kernels is None else {_KERNELS: kernels})
        for (owner, name, _), value in zip(_EXACT, before, strict=True):
            setattr(owner, name, value)


def why_no_cuda() -> str | None:
    """The cause, if PyTorch cannot compute on a CUDA GPU here."""
    built_for = torch.version.cuda or torch.version.hip
    if not built_for:
        return f"PyTorch {torch.__version__} is a build without CUDA"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return "CUDA_VISIBLE_DEVICES hides every GPU"
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(2, device="cuda").sum().item()  # A GPU may be listed, yet lack kernels.
    except RuntimeError as error:
        reason = str(error).strip().partition("\n")[0]
        return f"PyTorch {torch.__version__} is built for CUDA {built_for}, and says: {reason}"
    return None


def choose(device: str = "auto", quantised: bool = False) -> str:
    """The device to use. One that is asked for by name is never replaced by the CPU."""
    has_mps = torch.backends.mps.is_available()
    if device == "mps" and not has_mps:
        raise InputError("`device` is mps, but PyTorch finds no Apple GPU here.")
    if device not in ("auto", "cuda"):
        return device
    if not (cause := why_no_cuda()):
        return "cuda"
    if device == "cuda":
        raise InputError(
            f"This job is meant for a GPU and cannot use one: {cause}. docs/cluster.md says how to "
            "install PyTorch for your driver. To run on CPUs instead, set `device` and "
            "`fit_device` to `cpu`."
        )
    if shutil.which("nvidia-smi"):
        log.warning("The model runs on the CPU, although NVIDIA's driver is here: %s.", cause)
    return "mps" if has_mps and not quantised else "cpu"


def name_of(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def peak_bytes() -> int | None:
    """The most that this process has held on the GPUs."""
    if not torch.cuda.is_initialized():
        return None
    return sum(map(torch.cuda.max_memory_reserved, range(torch.cuda.device_count())))

"""Test whether a language model holds a relation linearly. docs/api.md describes these names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from relprobe.errors import InputError

if TYPE_CHECKING:
    from relprobe.api.arguments import wrap
    from relprobe.api.asking import ask
    from relprobe.api.export import export
    from relprobe.api.features import probe_features
    from relprobe.api.fit_arrays import fit_probe
    from relprobe.api.label import label
    from relprobe.api.loading import load_activations, load_answers, load_comparisons, load_metrics
    from relprobe.api.probing import probe
    from relprobe.api.result import Result
    from relprobe.api.stored import load_probe
    from relprobe.labelling.saved_probe import Probe

__all__ = [
    "InputError",
    "Probe",
    "Result",
    "ask",
    "export",
    "fit_probe",
    "label",
    "load_activations",
    "load_answers",
    "load_comparisons",
    "load_metrics",
    "load_probe",
    "probe",
    "probe_features",
    "wrap",
]
_MODULE_BY_NAME = {
    "Probe": "labelling.saved_probe",
    "Result": "api.result",
    "ask": "api.asking",
    "export": "api.export",
    "fit_probe": "api.fit_arrays",
    "label": "api.label",
    "load_activations": "api.loading",
    "load_answers": "api.loading",
    "load_comparisons": "api.loading",
    "load_metrics": "api.loading",
    "load_probe": "api.stored",
    "probe": "api.probing",
    "probe_features": "api.features",
    "wrap": "api.arguments",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Import each name of the API on first use, so that parsing the Snakefile stays fast."""
        if name in _MODULE_BY_NAME:
            module = import_module(f"relprobe.{_MODULE_BY_NAME[name]}")
            return getattr(module, name)
        raise AttributeError(f"module 'relprobe' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__

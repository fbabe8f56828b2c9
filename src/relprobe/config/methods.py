"""The base classes of the methods' settings."""

from collections.abc import Mapping
from typing import ClassVar, Literal, NamedTuple

from relprobe.config.values import Entry, Text

Need = Literal["activations", "labels", "jacobians", "finals", "model", "probe"]


class Method(Entry):
    """A method's settings. The class variables tell the workflow how to run it."""

    needs: ClassVar[tuple[Need, ...]] = ("activations",)
    """The method's inputs. Without `activations`, it reads the texts and has no layer."""
    predicts: ClassVar[tuple[str, ...]] = ("answers",)
    """The names of the targets that it can be fitted to: `answers`, `numbers` or both."""
    has_kl: ClassVar[bool] = True
    """Whether it predicts a distribution, and not just the likeliest answer."""
    uses_gpu: ClassVar[bool] = False
    """Whether it is fitted on the config's `fit_device`."""
    is_linear: ClassVar[bool] = False
    """Whether it is an affine map of the representation. Such probes are tested for transfer."""
    validates: ClassVar[bool] = False
    """Whether its fits record a `validation_kl`, by which a verdict can choose the layer."""
    passes: ClassVar[int] = 300
    """Roughly how often a fit multiplies the features by its weights. It sizes job requests."""
    version: ClassVar[int] = 1
    """Increase it when the method's results change, so that its cells are rebuilt."""
    version_key: ClassVar[str]
    """The key of a version above 1 in digests. It must not change when code is renamed or moved."""
    uses: ClassVar[tuple[type["Method"], ...]] = ()
    """Other methods whose code it runs, so that their versions count too."""

    kind: Text
    """The name of the implementation."""
    reads: Text = "last"
    """The name of the representation that the method reads."""
    per_head: bool = False
    """Fit each attention head alone, and keep the best on the validation rows."""

    def representation(self, starts_with_context: bool) -> str:
        """The name of the representation to read. A subclass may choose it by the prompt's form."""
        return self.reads

    @property
    def needs_model(self) -> bool:
        """Whether it needs more than the representations and the labels."""
        return bool(set(self.needs) - {"activations", "labels"})

    @property
    def is_null(self) -> bool:
        """Whether it is fitted to permuted targets."""
        return False


class Display(NamedTuple):
    """The table and the figure that a study with this intervention gets."""

    name: str
    title: str
    columns: tuple[str, ...]
    curves: tuple[str, ...]
    """The metrics that the figure draws, a row of panels for each."""
    lines: Mapping[str, str]
    """The suffix of each line's metrics, by the line's name. `_random` is drawn as a control."""
    along: str = "layer"
    """The horizontal axis: the layer, or a key of the records in a cell's list `curve`."""


class Intervention(Method):
    """The settings of a method that changes the residual stream while the model runs."""

    needs: ClassVar[tuple[Need, ...]] = ("activations", "model")
    display: ClassVar[Display]

    tokens: Literal["last", "all"] = "last"
    """Whether to intervene on the context's last token or on all of its tokens."""

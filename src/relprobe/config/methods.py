"""What the settings of all methods share, and the settings of the two interventions."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from relprobe.config.values import Count, Distinct, Entry, OneOrMore, Positive, Text

Need = Literal["activations", "labels", "jacobians", "finals", "model", "probe"]


class Method(Entry):
    """A method's settings. The class variables tell the workflow how to run it."""

    needs: ClassVar[tuple[Need, ...]] = ("activations",)
    """Without `activations`, a method reads the texts and has no layer."""
    has_kl: ClassVar[bool] = True
    """Whether it predicts a distribution, and not just the likeliest answer."""
    uses_gpu: ClassVar[bool] = False
    """Whether it follows `fit_device`."""
    version: ClassVar[int] = 1
    """Raise it when the method's results change, and its cells are rebuilt."""

    kind: Text
    """The implementation."""

    @property
    def is_null(self) -> bool:
        """Whether it is fitted to permuted targets."""
        return False


class Intervention(Method):
    needs: ClassVar[tuple[Need, ...]] = ("activations", "model")

    tokens: Literal["last", "all"] = "last"
    """Change the context's last token, or all of its tokens."""


class Steer(Intervention):
    """Push the residual stream along the `klrp` probe's direction towards another answer."""

    needs = ("activations", "model", "probe")

    strengths: Annotated[list[Positive], Field(min_length=1), OneOrMore, Distinct] = [1, 2, 4, 8]  # noqa: RUF012
    """Lengths of the push, in units of the difference of the two answers' means."""
    tuning_rows: Count = 64
    """The number of training rows on which the strength is chosen."""


class Erase(Intervention):
    """Remove, with LEACE, what can be read linearly about the model's answer."""

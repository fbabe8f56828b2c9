"""The width of a site's vectors at each layer."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from relprobe.errors import InputError


class Layout(NamedTuple):
    """Which layers of a model have a site, and the shape of its vectors there."""

    site: str
    widths: dict[int, int]
    """The width at each layer that has the site."""
    n_heads: dict[int, int]
    """For the site `heads`, the number of heads at each of those layers."""

    @classmethod
    def of_stream(cls, depth: int, width: int) -> Self:
        return cls("stream", dict.fromkeys(range(depth + 1), width), {})

    @classmethod
    def recorded_in(cls, provenance: Mapping[str, Any]) -> Self:
        """The layout of a stored representation."""
        if "layout" not in provenance:
            return cls.of_stream(provenance["model"]["depth"], provenance["model"]["width"])
        record = provenance["layout"]
        return cls(
            site=record["site"],
            widths={int(layer): width for layer, width in record["widths"].items()},
            n_heads={int(layer): count for layer, count in record["n_heads"].items()},
        )

    def record(self) -> dict[str, Any]:
        """Its entry in a file's provenance. The stream's layout follows from the model's shape."""
        return {} if self.site == "stream" else {"layout": self._asdict()}

    @property
    def max_width(self) -> int:
        return max(self.widths.values())

    def width_at(self, layer: int) -> int:
        """The width at a layer. It raises an error if the layer does not have the site."""
        if layer in self.widths:
            return self.widths[layer]
        if self.site == "stream":
            raise InputError(
                f"There is no layer {layer}: the model has layers 0 to {max(self.widths)}."
            )
        raise InputError(
            f"Layer {layer} of this model has no site `{self.site}`. Set `layers` or "
            f"`method_layers` to some of those that have it: {list(self.widths)}."
        )

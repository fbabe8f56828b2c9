"""Where the field that a representation reads stands in each context."""

from collections.abc import Sequence

from relprobe.config import Representation
from relprobe.context import places_of
from relprobe.errors import InputError, listing


def characters(context: str, reads: Representation) -> range | None:
    """`None` for the whole context."""
    if reads.span in (None, "context"):
        return None
    places = places_of(context, str(reads.span))
    if not places and reads.if_missing == "refuse":
        raise InputError(f"`{reads.span}` does not stand in {context[:60]!r}.")
    return places[0 if reads.occurrence == "first" else -1] if places else None


def check_spans(contexts: Sequence[str], reads: Representation) -> list[str]:
    """Warnings for the rows in which the span is missing or stands twice, or a refusal."""
    if reads.span in (None, "context"):
        return []
    counts = [len(places_of(context, str(reads.span))) for context in contexts]
    missing, twice = (
        [repr(context[:60]) for context, n in zip(contexts, counts, strict=True) if is_so(n)]
        for is_so in ((0).__eq__, (1).__lt__)
    )
    lacking = f"`{reads.span}` is missing from {len(missing):,} contexts: {listing(missing, 3)}."
    repeated = (
        f"`{reads.span}` stands twice or more in {len(twice):,} contexts, where the "
        f"{reads.occurrence} is read: {listing(twice, 3)}."
    )
    if missing and reads.if_missing == "refuse":
        raise InputError(
            f"{lacking} Mend those rows, or set `if_missing: whole` on the representation to read "
            f"their whole context. {repeated * bool(twice)}".strip()
        )
    return [f"{lacking} Their whole context is read."] * bool(missing) + [repeated] * bool(twice)

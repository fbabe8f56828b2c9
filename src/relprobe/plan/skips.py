"""A study's `skip`: the questions and methods that it leaves out."""

from collections.abc import Collection, Iterable

from relprobe.config import Config
from relprobe.errors import InputError, look_up

ANY = "*"


class Skips:
    """A name must be defined, but need not be in the study, which may extend a larger one."""

    def __init__(self, written: Iterable[str], config: Config, methods: Collection[str]) -> None:
        self._patterns = [[name.strip() for name in own.split("/")] for own in written]
        for pattern in self._patterns:
            if len(pattern) not in (4, 5):
                raise InputError(
                    f"`{'/'.join(pattern)}` is not `model/dataset/query/paraphrase`, with or "
                    f"without `/method`. Write `{ANY}` for any name."
                )
            queries = (own for name, own in config.queries.items() if pattern[2] in (ANY, name))
            defined: dict[str, Collection[str]] = {
                "model": config.models,
                "data set": config.datasets,
                "query": config.queries,
                "paraphrase": {paraphrase for own in queries for paraphrase in own},
                "method": methods,
            }
            for name, (noun, known) in zip(pattern, defined.items(), strict=False):
                if name != ANY:
                    look_up(noun, name, dict.fromkeys(sorted(known)))

    def covers(self, *names: str) -> bool:
        return any(
            all(own in (ANY, name) for own, name in zip(pattern, names, strict=True))
            for pattern in self._patterns
            if len(pattern) == len(names)
        )

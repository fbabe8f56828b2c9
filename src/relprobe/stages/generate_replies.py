"""Has the model write its replies. Grades, cues and probes read them, and never change them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from relprobe.config import Generation
from relprobe.errors import InputError, located
from relprobe.plan.grid import Grid
from relprobe.plan.sources import Origin
from relprobe.plan.timings import Timings
from relprobe.stages import Cost
from relprobe.stages._shards import Shard, shard_count
from relprobe.stages._wording import Wording
from relprobe.stages.fetch_model import EXTRA_TOKENS_PER_ROW, ModelSpec
from relprobe.stages.read_texts import Texts
from relprobe.storage import paths, receipts
from relprobe.storage.paths import Question
from relprobe.storage.stamps import Record

if TYPE_CHECKING:
    import polars as pl

    from relprobe.lm.model import LanguageModel

# Estimates for a job's resource request.
_READ_TOKENS_PER_WRITTEN_TOKEN = 4
_MEGABYTES_PER_TOKEN = 1e-4


def _generation_configs(origin: Origin) -> list[str]:
    """The checksums of the files that say which tokens end a reply, for models in folders.

    A folder's own digest leaves that file out, since no other result depends on it.
    """
    checksums = _generation_configs(origin.base) if origin.base else []
    path = Path(origin.source, "generation_config.json").expanduser()
    if origin.content and path.is_file():
        checksums.append(receipts.sha256(path))
    return checksums


class Generations(Shard):
    rule = "generate_replies"
    outputs = (paths.GENERATIONS,)

    question: Question
    wording: Wording
    """The paraphrase without what comes after the reply."""
    generation_configs: Sequence[str]

    @classmethod
    def from_config(cls, grid: Grid, question: Question, part: int) -> Self:
        wording = Wording.before_reply(grid, question)
        if not wording.paraphrase.generate:
            raise InputError(f"{wording.config_key} has no `generate`, and so no replies.")
        return cls(
            question=question,
            part=part,
            network=ModelSpec.from_config(grid, question.model),
            wording=wording,
            texts=Texts.from_config(grid, question.dataset),
            shards=shard_count(grid, question.dataset, part),
            generation_configs=_generation_configs(grid.origin(question.model)),
        )

    @property
    def settings(self) -> Generation:
        assert self.wording.paraphrase.generate
        return self.wording.paraphrase.generate

    def check(self) -> None:
        self.wording.check(self.texts)
        super().check()

    def run(self) -> None:
        import polars as pl

        from relprobe.analysis.replying import generate
        from relprobe.data.context import contexts_of
        from relprobe.labelling.chunks import Chunks

        table = self.texts.table()
        prompter = self.wording.prompter(self.network, table)
        rows = self.shard_rows(table)
        model = self.network.model
        chunks = Chunks(self.prepare_folder() / f".chunks-{self.part}", self.digest)

        def resume(batch: list[int], write: Callable[[], pl.DataFrame]) -> pl.DataFrame:
            return chunks.read(chunks.cached(f"batch-{batch[0]}", batch, write))

        with chunks.held(Path(self.target)), located(self.wording.config_key):
            ids = rows["id"].to_list()
            replies = generate(model, prompter, ids, contexts_of(rows), self.title, resume)
            self.write(replies, prompter.describe(), model)

    def write(self, replies: "pl.DataFrame", asked: Record, model: "LanguageModel") -> None:
        from relprobe.storage import store

        self.prepare_folder()
        provenance = self.provenance(model) | {key: asked[key] for key in ("prompt", "form")}
        provenance["generate"] = self.settings.model_dump()
        store.write_table(self.target, replies, provenance, self.lineage)

    def table(self) -> "pl.DataFrame":
        from relprobe.storage import store

        return store.read_table(self.target)

    def by_sample(self) -> "pl.DataFrame":
        """The shard's rows, repeated for each reply, with its tokens."""
        from relprobe.data.replies import by_sample

        return by_sample(self.shard_rows(self.texts.table()), self.table())

    @property
    def n_replies(self) -> float:
        return self.texts.size().rows / self.shards * self.settings.samples

    def reading_cost(self, tokens_per_reply_token: float = 1) -> Cost:
        """The cost of a pass over the prompts and their replies."""
        prompt_tokens = self.texts.size().tokens_per_row + EXTRA_TOKENS_PER_ROW
        reply_tokens = self.settings.max_tokens
        return self.network.cost(
            tokens=self.n_replies * (prompt_tokens + tokens_per_reply_token * reply_tokens),
            megabytes=self.n_replies * (prompt_tokens + reply_tokens) * _MEGABYTES_PER_TOKEN,
        )

    def cost(self) -> Cost:
        return self.reading_cost(_READ_TOKENS_PER_WRITTEN_TOKEN)

    def measured_seconds(self, timings: Timings) -> float | None:
        return timings.writing(self.question, 1 / self.shards)

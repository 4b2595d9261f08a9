"""Everything that is done once, before any training: the starting model, and every row checked and tokenised."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pointing.atomic import staged
from pointing.checkpoint import MODES
from pointing.config import checked, read_json
from pointing.console import progress
from pointing.dataset import Dataset
from pointing.dataset.reading import TEXT_SPLIT
from pointing.errors import UserError
from pointing.example import Size
from pointing.images import decode_image
from pointing.models.chat import Chat
from pointing.models.loading import load_family
from pointing.models.scratch import save_untrained_model
from pointing.prompts import PROMPT_KEYS, fill_prompt
from pointing.traces import Canvas
from pointing.training.aids import Aids
from pointing.training.conversations import Conversations
from pointing.training.run_config import RunConfig
from pointing.training.sampling import SampledStore, Sampler
from pointing.training.store import Store, write_store
from pointing.training_data import TrainingData

_CORPUS_ROWS = 1000
_SAMPLE_IMAGES = 100


@dataclass(frozen=True)
class TrainingRows:
    """A split of a dataset. With a `sampler`, the dataset holds only its first rows, and the rest are drawn."""

    dataset: Dataset
    split: str = "train"
    sampler: Sampler | None = None

    @property
    def count(self) -> int:
        return (self.sampler or self.dataset).rows(self.split)

    def conversations(
        self, config: RunConfig, modes: Sequence[str], canvas: Callable[[Size], Canvas] = Canvas
    ) -> Conversations:
        run = config.run
        styles, aids = {mode: run.style(mode) for mode in modes}, Aids(run.counting_on, run.count_to, run.fillers)
        return Conversations(self.dataset, styles, aids, config["seed"], canvas, self.split, run.point_order)


@dataclass(frozen=True)
class Prepared:
    """The files of a preparation, which all ranks and modes share."""

    config: RunConfig
    folder: Path
    rows: TrainingRows | None = None
    """Only rows that are sampled need to be named once they are prepared."""

    @property
    def model(self) -> str:
        return self.config.model.model_name_or_path or str(self.folder / "untrained")

    @property
    def training_data(self) -> TrainingData:
        path = self.folder / "training_data.json"
        return checked(TrainingData, read_json(path), path)

    @cached_property
    def chat(self) -> Chat:
        return Chat(load_family(self.model, self.config.run.max_pixels, self.config.model.model_revision))

    def store(self, mode: str) -> Store:
        stored = Store(self.folder / "rows.sqlite", mode)
        if not (rows := self.rows) or not rows.sampler:
            return stored
        chat, text_rows = self.chat, self.config.schedule(rows.count).text_rows
        return SampledStore(stored, rows.sampler, rows.conversations(self.config, [mode], chat.canvas), chat, text_rows)


def prepare(config: RunConfig, training: TrainingRows, folder: Path, untrained: RunConfig | None = None) -> None:
    """`untrained` has the settings that a model from scratch is built for, if they are those of a later phase."""
    if folder.exists():
        return
    with staged(folder) as draft:
        draft.mkdir()
        prepared, run, dataset = Prepared(config, draft), config.run, training.dataset
        if not config.model.model_name_or_path:
            _build_untrained_model(untrained or config, dataset, Path(prepared.model))
        chat, stored = prepared.chat, dataset.rows(training.split)
        source = training.conversations(config, run.modes, chat.canvas)
        texts = config.schedule(training.count).text_rows
        texts = min(texts, stored) if training.sampler else texts
        rows = itertools.chain(source.of_images(), itertools.islice(source.of_text(), texts))
        counted = progress(rows, "check and tokenise", total=stored + texts, unit="rows")
        labels = write_store(prepared.store(run.modes[0]).path, counted, chat, config["max_length"] or 2**31)
        for mode, style in source.styles.items():
            if len(labels) > 1 and "{label}" not in style.prompt:
                raise UserError(
                    f"{dataset.folder} asks about {len(labels)} labels, but the {mode} prompt does not say which: "
                    f"put {{label}} in --{PROMPT_KEYS[mode]}"
                )
        _check_test_rows(config, dataset, chat)
        described = TrainingData.of(dataset, labels, training.split)
        if training.sampler:
            described = described.model_copy(update={"rows": training.count, "images": training.count})
        (draft / "training_data.json").write_text(described.model_dump_json(), encoding="utf-8")


def _check_test_rows(config: RunConfig, dataset: Dataset, chat: Chat) -> None:
    """A row that the model cannot be asked about should not come to light only after training."""
    prompts = [config.run.style(mode).prompt for mode in config.run.modes]
    for split in dataset.test_splits(config.run.eval_splits, or_train=True):
        for row, prompt in itertools.product(dataset.examples(split, config.run.eval_limit, images=False), prompts):
            try:
                # Text has no size, or else one that only says where its points are.
                chat.prompt_ids(fill_prompt(prompt, row.query, row.text), row.size if all(row.size) else None)
            except UserError as error:
                raise UserError(f"{dataset.folder}, row {row.id}: {error}") from None


def _build_untrained_model(config: RunConfig, dataset: Dataset, folder: Path) -> None:
    """The vocabulary covers both modes, so a mode starts from the same weights whether or not the other is run."""
    run, size, first = config.run, config.architecture, next(dataset.examples("train", images=False))
    source = TrainingRows(dataset).conversations(config, MODES if first.objects is not None else run.modes)
    streams = [source.of_images(), *([source.of_text()] if run.text_replay or TEXT_SPLIT in dataset.splits else [])]
    rows = itertools.chain.from_iterable(itertools.islice(stream, _CORPUS_ROWS) for stream in streams)
    corpus = [text for row in rows for turn in row.turns.values() for text in turn]
    images = (decode_image(row.image, row.id) for row in dataset.examples("train", _SAMPLE_IMAGES) if row.image)
    save_untrained_model(folder, size, corpus, images, config["seed"])

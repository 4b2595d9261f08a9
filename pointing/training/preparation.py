"""Everything that is done once, before any training: the starting model, and every row checked and tokenised."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from pointing.atomic import staged
from pointing.checkpoint import MODES, read_json
from pointing.config import checked
from pointing.console import progress
from pointing.dataset import Dataset
from pointing.errors import UserError
from pointing.images import decode_image
from pointing.models.chat import Chat
from pointing.models.loading import load_family
from pointing.models.scratch import save_untrained_model
from pointing.prompts import PROMPT_KEYS, fill_prompt
from pointing.training.conversations import Conversations
from pointing.training.run_config import RunConfig
from pointing.training.store import Store, write_store
from pointing.training_data import TrainingData

_CORPUS_ROWS = 1000
_SAMPLE_IMAGES = 100


@dataclass(frozen=True)
class Prepared:
    """The files of a preparation, which all ranks and modes share."""

    config: RunConfig
    folder: Path

    @property
    def model(self) -> str:
        return self.config.model.model_name_or_path or str(self.folder / "untrained")

    @property
    def training_data(self) -> TrainingData:
        path = self.folder / "training_data.json"
        return checked(TrainingData, read_json(path), path)

    def chat(self) -> Chat:
        return Chat(load_family(self.model, self.config.run.max_pixels, self.config.model.model_revision))

    def store(self, mode: str) -> Store:
        return Store(self.folder / "rows.sqlite", mode)


def prepare(config: RunConfig, dataset: Dataset, folder: Path) -> None:
    if folder.exists():
        return
    with staged(folder) as draft:
        draft.mkdir()
        prepared, run, schedule = Prepared(config, draft), config.run, config.schedule(dataset.rows("train"))
        if not config.model.model_name_or_path:
            _build_untrained_model(config, dataset, Path(prepared.model))
        chat = prepared.chat()
        styles = {mode: run.style(mode) for mode in run.modes}
        source = Conversations(dataset, styles, run.counting_on, config["seed"], chat.canvas)
        rows = itertools.chain(source.of_images(), itertools.islice(source.of_text(), schedule.text_rows))
        counted = progress(rows, "check and tokenise", total=schedule.image_rows + schedule.text_rows, unit="rows")
        labels = write_store(prepared.store(run.modes[0]).path, counted, chat, config["max_length"] or 2**31)
        for mode, style in styles.items():
            if len(labels) > 1 and "{label}" not in style.prompt:
                raise UserError(
                    f"{dataset.folder} asks about {len(labels)} labels, but the {mode} prompt does not say which: "
                    f"put {{label}} in --{PROMPT_KEYS[mode]}"
                )
        _check_test_rows(config, dataset, chat)
        (draft / "training_data.json").write_text(TrainingData.of(dataset, labels).model_dump_json(), encoding="utf-8")


def _check_test_rows(config: RunConfig, dataset: Dataset, chat: Chat) -> None:
    """A row that the model cannot be asked about should not come to light only after training."""
    prompts = [config.run.style(mode).prompt for mode in config.run.modes]
    for split in dataset.test_splits(config.run.eval_splits, or_train=True):
        for row, prompt in itertools.product(dataset.examples(split, config.run.eval_limit, images=False), prompts):
            try:
                chat.prompt_ids(fill_prompt(prompt, row.query), row.size)
            except UserError as error:
                raise UserError(f"{dataset.folder}, row {row.id}: {error}") from None


def _build_untrained_model(config: RunConfig, dataset: Dataset, folder: Path) -> None:
    """The vocabulary covers both modes, so a mode starts from the same weights whether or not the other is run."""
    run, size, first = config.run, config.architecture, next(dataset.examples("train", images=False))
    styles = {mode: run.style(mode) for mode in (MODES if first.objects is not None else run.modes)}
    source = Conversations(dataset, styles, run.counting_on, config["seed"])
    streams = [source.of_images(), *([source.of_text()] if run.text_replay else [])]
    rows = itertools.chain.from_iterable(itertools.islice(stream, _CORPUS_ROWS) for stream in streams)
    corpus = [text for row in rows for turn in row.turns.values() for text in turn]
    images = (decode_image(row.image, row.id) for row in dataset.examples("train", _SAMPLE_IMAGES) if row.image)
    save_untrained_model(folder, size, corpus, images, config["seed"])

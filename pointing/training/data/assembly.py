"""The one dataset that a run trains and is evaluated on, and the settings that depend on it."""

from collections.abc import Callable, Sequence
from pathlib import Path

from pointing.atomic import draft_path, remove
from pointing.config.run import MODES, RunConfig
from pointing.console import note
from pointing.dataset import Dataset
from pointing.dataset.mixing import mix_datasets
from pointing.dataset.splitting import split_by_count, with_separate_splits
from pointing.prompts import PROMPT_KEYS
from pointing.runs.folder import has_weights

WriteDataset = Callable[[Path], Dataset]

_TOKENS_PER_POINT = 16
"""About what a numbered point takes if each digit is a token."""
_SHORT_PROMPTS = {"point": "Point", "direct": "Count"}


def assemble_dataset(
    config: RunConfig, datasets: Sequence[Dataset], write_dataset: WriteDataset | None, folder: Path
) -> Dataset:
    """Generate or mix the data, then split it by count or separate its splits, as the config asks.

    The result is written to `folder`, unless it is a single given dataset that needs no change.
    """
    if folder.exists():
        return Dataset(folder)
    if len(datasets) == 1 and has_weights(folder.parent):
        # The run began on the dataset as it is, and has already trained on any image that would be held out now.
        return datasets[0]
    draft = draft_path(folder.with_name("assembled"))
    try:
        if write_dataset:
            dataset = write_dataset(draft)
        elif len(datasets) > 1:
            dataset = mix_datasets(datasets, draft, config.needs_validation_split and config.max_train_count is None)
        else:
            [dataset] = datasets
        if config.max_train_count is not None:
            trained = range(config.min_train_count, config.max_train_count + 1)
            extra = Dataset(config.ood_dataset) if config.ood_dataset else None
            return split_by_count(dataset, folder, trained, config.max_test_count, extra, config.needs_validation_split)
        chooses = config.needs_validation_split
        dataset = with_separate_splits(dataset, folder, chooses, needs_test=chooses and not config.eval_splits)
        return Dataset(draft.replace(folder)) if dataset.folder == draft else dataset
    finally:
        remove(draft)


def with_crops_if_crowded(config: RunConfig, datasets: Sequence[Dataset]) -> RunConfig:
    """Turn crops on, unless they were turned off, if a photo's trace would be too long to train on whole."""
    photos = [dataset for dataset in datasets if dataset.rows("train") and not dataset.is_generated]
    largest = max((dataset.card.splits["train"].max_count for dataset in photos), default=0)
    if config.max_train_count is not None:
        largest = min(largest, config.max_train_count)
    too_long = "point" in config.modes and config.max_length and _TOKENS_PER_POINT * largest > config.max_length
    if not too_long or config.uses_crops or config.crops is False:
        return config
    note(f"a photo has {largest} points, too many for one trace, so the model trains on crops and predicts in tiles")
    return config.replace(crops=True)


def with_dataset_prompts(config: RunConfig, dataset: Dataset) -> RunConfig:
    """Fill each unset prompt with the dataset's. If it has none, a model trained from scratch gets a short one."""
    prompts = {mode: dataset.prompt(mode) for mode in MODES if config.prompt_for(mode) is None}
    if not config.model_name_or_path:
        label = " {label}" if len(dataset.labels("train")) > 1 else ""
        prompts = {mode: f"{_SHORT_PROMPTS[mode]}{label}." if text is None else text for mode, text in prompts.items()}
    return config.replace(**{PROMPT_KEYS[mode]: prompt for mode, prompt in prompts.items()})

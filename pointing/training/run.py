"""A run from start to end: check the settings, lock the folder, prepare the data, train each mode and evaluate."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from transformers.integrations import get_available_reporting_integrations

from pointing import distributed
from pointing.atomic import remove
from pointing.config.run import RunConfig, SceneRunConfig
from pointing.console import hide_known_warnings, note, warn
from pointing.dataset import Dataset
from pointing.dataset.reading import TEXT_SPLIT
from pointing.devices import announce_device
from pointing.errors import UserError
from pointing.inference.calibration import calibrate
from pointing.inference.evaluation import evaluate_models
from pointing.inference.pointer import Pointer
from pointing.models.loading import load_config
from pointing.models.private_api import unset_zero3_loading
from pointing.models.published import published_config
from pointing.reports.model_card import add_results_to_card
from pointing.runs.checkpoint import read_info, resolve_checkpoint
from pointing.runs.folder import TEXT_PHASE, Run, lock_run_folder, saved_checkpoints
from pointing.scoring.baseline import Baselines
from pointing.training.arguments import build_trl_config, check_packages, deepspeed_settings, precision, training_device
from pointing.training.checkpoints import remove_resume_state
from pointing.training.data.assembly import WriteDataset, assemble_dataset, with_crops_if_crowded, with_dataset_prompts
from pointing.training.data.schedule import Schedule
from pointing.training.data.sources import Sampler
from pointing.training.dry_run import describe_run
from pointing.training.fit import fit
from pointing.training.hub import check_push, push_checkpoints
from pointing.training.memory import MemoryEstimate, insufficient_memory_message
from pointing.training.parallel import training_in_background, trains_in_parallel
from pointing.training.preparation import PreparedData, TrainingSplit, prepare
from pointing.training.presets import conflicts_with_muon, resolve_config
from pointing.training.validation import evaluation_splits, selection_metric

Folder = str | os.PathLike[str]

_RECIPE_FOR_TASK = {"search": "point_search", "lists": "list_count"}


def train(
    dataset: Folder | Sequence[Folder] | WriteDataset | None = None,
    output_dir: Folder | None = None,
    *,
    config: Folder | RunConfig | None = None,
    **settings: Any,
) -> Run:
    """Train a model for each mode, evaluate them, and write the run's folder. The same call resumes a stopped run.

    The presets are those of `real_count` for photos, and of `point_count` or `point_search` for generated scenes.

    Args:
        dataset: A dataset or its folder, or a list of them to mix. A recipe passes a function that writes one.
        output_dir: The run's folder.
        config: The name of a preset, a YAML file, or a complete `RunConfig`.
        **settings: Any flag of `pointing run`, such as `max_steps=2000` or `modes=["point"]`.

    Returns:
        The finished run.

    Example:
        >>> run = pointing.train("data/cells", "runs/cells", max_steps=2000)
        >>> run.results.to_pandas()
    """
    write_dataset = dataset if callable(dataset) else None
    given = {"dataset": None if write_dataset else dataset, "output_dir": output_dir}
    settings |= {key: value for key, value in given.items() if value is not None}
    if not isinstance(config, RunConfig):
        config = _config_from_keywords(settings | ({"base": config} if config else {}))
    elif settings:
        config = config.replace(**settings)
    with open_run(config, write_dataset) as run:
        run.train_all()
        run.evaluate()
    return Run(config.folder)


def _config_from_keywords(settings: dict[str, Any]) -> RunConfig:
    given = settings.get("dataset", ())
    datasets = [Dataset(folder) for folder in (given if isinstance(given, list | tuple) else [given])]
    if not datasets or not all(dataset.is_generated for dataset in datasets):
        return resolve_config("real_count", RunConfig, settings)
    recipe = _RECIPE_FOR_TASK.get(datasets[0].card.source.get("task", ""), "point_count")
    return resolve_config(recipe, SceneRunConfig, settings).replace(scenes=None)


@dataclass(frozen=True)
class TrainingRun:
    """The steps of an open run. Every rank calls every method. Finished work is skipped, and so is all in a dry run."""

    config: RunConfig
    split: TrainingSplit
    main_config: RunConfig | None = None
    """For an early phase, the config of the main phase."""

    @property
    def dataset(self) -> Dataset:
        return self.split.dataset

    @property
    def prepared(self) -> PreparedData:
        return PreparedData(self.config, self.config.folder / "prepared", self.split)

    def text_phase(self, **settings: Any) -> "TrainingRun":
        """A phase on the dataset's text alone, in the folder `text`, with one learning rate and no validation."""
        config = self.config.replace(
            output_dir=str(self.config.folder / TEXT_PHASE),
            freeze=["vision", "projector"],
            vision_learning_rate=None,
            projector_learning_rate=None,
            curriculum=None,
            text_replay=0,
            counting_on=0,
            window=0,
            eval_strategy="no",
            load_best_model_at_end=False,
            **settings,
        )
        return TrainingRun(config, replace(self.split, name=TEXT_SPLIT), self.config)

    def train_all(self) -> None:
        """Train every mode, one after the other or, with `parallel_modes`, at the same time."""
        modes = self.config.modes
        if trains_in_parallel(self.config):
            prepare(self.prepared, self.main_config)
            with training_in_background(self.prepared, "direct"):
                self.train("point")
            modes = [] if (self.config.folder / "direct").exists() else ["direct"]
        for mode in modes:
            self.train(mode)

    def train(self, mode: str, start: Path | None = None) -> None:
        """Train one mode. `start` is a checkpoint of an earlier phase to take the weights from."""
        config, folder = self.config, self.config.folder
        if config.dry_run:
            return
        if distributed.on_rank_zero((folder / mode).exists):
            note(f"{folder / mode} is already trained")
            distributed.on_rank_zero(
                lambda: remove_resume_state(folder / "checkpoints" / mode, config.keep_checkpoints)
            )
        else:
            distributed.on_rank_zero(lambda: prepare(self.prepared, self.main_config))
            fit(self.prepared, mode, start)
        if config.uses_crops and mode == "point":
            distributed.on_rank_zero(lambda: calibrate(self._pointer(mode), self.dataset))

    def remove_prepared_data(self) -> None:
        config = self.config
        # Kept adapters need the adapted model that they were trained on.
        if not (config.dry_run or (config.keep_checkpoints and config.use_peft and self.prepared.is_adapted)):
            distributed.on_rank_zero(lambda: remove(self.prepared.folder))

    def evaluate(self, baselines: Baselines | None = None) -> None:
        """Evaluate every mode, write the predictions, the results and the report, and upload if the config asks."""
        config = self.config
        if config.dry_run:
            return
        self.remove_prepared_data()
        pointers, splits = [self._pointer(mode) for mode in config.modes], evaluation_splits(config, self.dataset)
        results = evaluate_models(
            pointers, self.dataset, splits, config.eval_limit, config.folder, baselines, config.radius
        )

        def share() -> None:
            for mode in config.modes:
                add_results_to_card(config.folder / mode, results)
            if config.push_to_hub:
                push_checkpoints(config)

        distributed.on_rank_zero(share)

    def _pointer(self, mode: str) -> Pointer:
        config = self.config
        return Pointer(
            config.folder / mode,
            trace=config.trace_for(mode),
            device=str(training_device(config)),
            batch_size=config.per_device_eval_batch_size,
            fast_path=config.fast_path,
            tile=config.tile,
            use_kernels=config.use_kernels,
        )


@contextmanager
def open_run(
    config: RunConfig, write_dataset: WriteDataset | None = None, sampler: Sampler | None = None
) -> Iterator[TrainingRun]:
    """Check the settings, lock the run's folder and assemble its dataset. A dry run prints its description instead.

    Args:
        config: The run's settings.
        write_dataset: Writes the data, if the config names no dataset.
        sampler: Generates the training examples on demand.
    """
    if not config.datasets and write_dataset is None:
        raise UserError("give --dataset, a folder from `pointing import`")
    with (
        hide_known_warnings(),
        distributed.process_group(training_device(config), config.ddp_timeout),
        ExitStack() as stack,
    ):
        _check_settings(_with_earlier_precision(config))
        datasets = [Dataset(folder) for folder in config.datasets]
        config = with_crops_if_crowded(config, datasets)

        def start() -> Dataset:
            if config.dry_run:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            else:
                hashes = [dataset.card.content_hash for dataset in datasets]
                dataset_hash = hashes if len(hashes) > 1 else next(iter(hashes), None)
                folder = config.folder
                stack.enter_context(lock_run_folder(folder, config.to_values() | {"dataset_hash": dataset_hash}))
            dataset = assemble_dataset(config, datasets, write_dataset, folder / "data")
            split = TrainingSplit(dataset, sampler=sampler, limit=config.train_limit)
            _check_against_data(config, split)
            if config.dry_run:
                prepare(prepared := PreparedData(with_dataset_prompts(config, dataset), folder / "prepared", split))
                print(describe_run(prepared))
                prepared.close()
            return dataset

        dataset = distributed.on_rank_zero(start)
        yield TrainingRun(
            with_dataset_prompts(_with_earlier_precision(config), dataset),
            TrainingSplit(dataset, sampler=sampler, limit=config.train_limit),
        )


def _with_earlier_precision(config: RunConfig) -> RunConfig:
    """A run that chose its precision by the machine keeps the one that its checkpoints record, on any other."""
    saved = next(filter(None, map(read_info, saved_checkpoints(config.folder))), None)
    if config.bf16 is not None or saved is None or saved.dtype == precision(config):
        return config
    return config.replace(bf16=saved.dtype == "bfloat16")


def _check_settings(config: RunConfig) -> None:
    """Everything that needs no data, with the checks that need no download first."""
    device, deepspeed = training_device(config), deepspeed_settings(config)
    selection_metric(config)
    finished = all((config.folder / mode).exists() for mode in config.modes)
    if (name := config.model_name_or_path) and not finished:
        estimate = MemoryEstimate.of(config, _model_config(name, config.model_revision))
        if message := insufficient_memory_message(estimate, config):
            if config.check_memory and not config.dry_run:
                raise UserError(f"{message}. To try anyway, set --check_memory false")
            warn(message)
    if config.deepspeed and "LOCAL_RANK" not in os.environ and not config.dry_run:
        raise UserError(
            "DeepSpeed needs a launcher: start with `accelerate launch --use_deepspeed`, or --deepspeed none"
        )
    if "optimizer" in (deepspeed or {}) and config.part_learning_rates:
        raise UserError(
            "separate learning rates need the trainer's optimiser: remove `optimizer` from the DeepSpeed file"
        )
    args = build_trl_config(config, deepspeed=None, eval_strategy="no")
    check_packages(config, args)
    if config.muon and conflicts_with_muon(config.to_values()):
        raise UserError("Muon cannot go with DeepSpeed, fp16 or another --optim; set --muon false")
    for tracker in args.report_to:
        if tracker not in (installed := get_available_reporting_integrations()):
            raise UserError(
                f"report_to {tracker} is not an installed tracker; installed: {', '.join(installed) or 'none'}"
            )
    if config.push_to_hub:
        distributed.on_rank_zero(lambda: check_push(config))
    announce_device(device, precision(config), "--use_cpu is set" if config.use_cpu else None)
    if device.type == "cuda" and distributed.world_size() == 1 and torch.cuda.device_count() > 1:
        note(f"using one of {torch.cuda.device_count()} GPUs; `accelerate launch` uses them all")
    # A launcher's own ZeRO-3 settings are now in force, and would shard the models that are built to prepare the run.
    unset_zero3_loading()


def _model_config(name: str, revision: str | None) -> Any:
    """The model's own config or, if it is out of reach, the published shapes of a model of that name."""
    try:
        return load_config(resolve_checkpoint(name), revision)
    except UserError:
        if Path(name).exists() or (published := published_config(name)) is None:
            raise
        return published


def _check_against_data(config: RunConfig, split: TrainingSplit) -> None:
    evaluation_splits(config, split.dataset)
    if config.train_limit and split.sampler:
        raise UserError("train_limit needs a stored dataset, and these scenes are generated as they are drawn")
    if config.tile and not config.uses_crops:
        first = next(split.dataset.examples(split.name, 1, images=False))
        if max(first.size) > config.tile:
            raise UserError(
                f"training shows images of {first.width}x{first.height} whole, so tiles of {config.tile} px would be "
                "at another scale; set --tile null, or train on crops with --crops true"
            )
    steps = Schedule.from_config(config, len(split)).steps
    if config.warmup_steps >= steps:
        warn(f"the warm-up of {config.warmup_steps:.0f} steps outlasts the run of {steps}")

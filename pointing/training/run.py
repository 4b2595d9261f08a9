"""A run from start to end: check, claim the folder, prepare the data, train each mode, evaluate and report."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from transformers.integrations import get_available_reporting_integrations
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from pointing import distributed
from pointing.atomic import remove
from pointing.console import note, warn
from pointing.dataset import Dataset
from pointing.dataset.reading import TEXT_SPLIT, VALIDATION_SPLIT
from pointing.errors import UserError
from pointing.inference.calibration import calibrate
from pointing.inference.evaluation import evaluate
from pointing.inference.pointer import Pointer
from pointing.models.loading import load_config
from pointing.models.published import published_config
from pointing.runs.folder import TEXT_PHASE, lock_run_folder
from pointing.scoring.baseline import Baselines
from pointing.training.data.sources import Sampler
from pointing.training.dry_run import describe_run
from pointing.training.fit import fit, remove_checkpoints
from pointing.training.memory import MemoryEstimate, insufficient_memory_message
from pointing.training.preparation import PreparedData, TrainingSplit, prepare
from pointing.training.run_config import RunConfig

MakeData = Callable[[Path], Dataset]


@dataclass(frozen=True)
class Run:
    """Every rank calls every method. What is already done is skipped."""

    config: RunConfig
    rows: TrainingSplit
    main: RunConfig | None = None
    """For an earlier phase, the settings of the run that it leads up to."""

    @property
    def dataset(self) -> Dataset:
        return self.rows.dataset

    @property
    def prepared(self) -> PreparedData:
        return PreparedData(self.config, self.config.folder / "prepared", self.rows)

    def text_phase(self, **settings: Any) -> "Run":
        """A run on the dataset's text alone, in the folder `text`, with one learning rate and `settings` changed."""
        plain = dict.fromkeys(["vision_learning_rate", "projector_learning_rate", "curriculum"])
        plain |= {"text_replay": 0, "counting_on": 0, "freeze": ["vision", "projector"]}
        values = self.config.values | plain | settings | {"output_dir": str(self.config.folder / TEXT_PHASE)}
        return Run(replace(self.config, values=values), replace(self.rows, split=TEXT_SPLIT), self.config)

    def train(self, mode: str, start: Path | None = None) -> None:
        """`start` is a checkpoint of an earlier phase, to take the weights from."""
        folder = self.config.folder
        if distributed.on_rank_zero((folder / mode).exists):
            note(f"{folder / mode} is already trained")
            distributed.on_rank_zero(lambda: remove_checkpoints(folder / "checkpoints" / mode))
        else:
            distributed.on_rank_zero(lambda: prepare(self.prepared, self.main))
            fit(self.prepared, mode, start)
        if self.config.run.uses_crops and mode == "point" and VALIDATION_SPLIT in self.dataset.splits:
            distributed.on_rank_zero(lambda: calibrate(self._pointer(mode), self.dataset))

    def tidy(self) -> None:
        """Delete what only training needed."""
        distributed.on_rank_zero(lambda: remove(self.prepared.folder))

    def evaluate(self, baselines: Baselines | None = None) -> None:
        config, run = self.config, self.config.run
        self.tidy()
        splits = self.dataset.test_splits(run.eval_splits)
        if run.uses_crops and not run.eval_splits and splits != [VALIDATION_SPLIT]:
            # The confidence threshold was chosen on it.
            splits = [split for split in splits if split != VALIDATION_SPLIT]
        pointers = [self._pointer(mode) for mode in run.modes]
        evaluate(pointers, self.dataset, splits, run.eval_limit, config.folder, baselines, run.radius)

    def _pointer(self, mode: str) -> Pointer:
        config, run = self.config, self.config.run
        options = {"batch_size": config["per_device_eval_batch_size"], "fast_path": run.fast_path}
        return Pointer(config.folder / mode, trace=run.trace_of(mode), device=str(config.device), **options)


@contextmanager
def open_run(config: RunConfig, make_data: MakeData | None = None, sampler: Sampler | None = None) -> Iterator[Run]:
    """`make_data` writes data in a folder, to use in place of `dataset`. A dry run ends here, with exit code 0."""
    with distributed.process_group(config.device, config["ddp_timeout"]), ExitStack() as stack:
        _check_settings(config)

        def start() -> Dataset:
            given = Dataset(config.run.dataset) if config.run.dataset else None
            if config.run.dry_run:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            else:
                folder = config.folder
                stack.enter_context(
                    lock_run_folder(folder, config.values | {"dataset_hash": given and given.card.content_hash})
                )
            if make_data and not (folder / "data").exists():
                make_data(folder / "data")
            dataset = _checked(config, given if given and not make_data else Dataset(folder / "data"), sampler)
            if config.run.dry_run:
                rows = TrainingSplit(dataset, sampler=sampler)
                prepared = PreparedData(config.with_dataset_prompts(dataset), folder / "prepared", rows)
                prepare(prepared)
                print(describe_run(prepared))
                prepared.close()
            return dataset

        dataset = distributed.on_rank_zero(start)
        if config.run.dry_run:
            raise SystemExit(0)
        yield Run(config.with_dataset_prompts(dataset), TrainingSplit(dataset, sampler=sampler))


def _check_settings(config: RunConfig) -> None:
    """Everything that needs no data, with the checks that need no download first."""
    finished = all((config.folder / mode).exists() for mode in config.run.modes)
    if (name := config.model.model_name_or_path) and not finished:
        estimate = MemoryEstimate.of(config, published_config(name) or load_config(name, config.model.model_revision))
        if message := insufficient_memory_message(estimate, config.device):
            if not config.run.dry_run:
                raise UserError(message)
            warn(message)
    if config["deepspeed"] and "LOCAL_RANK" not in os.environ and not config.run.dry_run:
        raise UserError(
            "DeepSpeed needs a launcher: start with `accelerate launch --use_deepspeed`, or --deepspeed none"
        )
    if "optimizer" in (config.deepspeed or {}) and config.run.learning_rates:
        raise UserError(
            "separate learning rates need the trainer's optimiser: remove `optimizer` from the DeepSpeed file"
        )
    if config.run.muon and (config.deepspeed or config["fp16"] or not config["optim"].startswith("adamw_torch")):
        raise UserError("Muon cannot go with DeepSpeed, fp16 or another --optim; set --muon false")
    for tracker in config.sft_config(deepspeed=None).report_to:
        if tracker not in (installed := get_available_reporting_integrations()):
            raise UserError(
                f"report_to {tracker} is not an installed tracker; installed: {', '.join(installed) or 'none'}"
            )
    if config.device.type == "cuda" and distributed.world_size() == 1 and torch.cuda.device_count() > 1:
        note(f"using one of {torch.cuda.device_count()} GPUs; `accelerate launch` uses them all")
    # A launcher's own ZeRO-3 settings are now in force, and would shard the models that are built to prepare the run.
    unset_hf_deepspeed_config()


def _checked(config: RunConfig, dataset: Dataset, sampler: Sampler | None) -> Dataset:
    dataset.test_splits(config.run.eval_splits)
    steps = config.schedule(TrainingSplit(dataset, sampler=sampler).count).steps
    if config["warmup_steps"] >= steps:
        warn(f"the warm-up of {config['warmup_steps']:.0f} steps outlasts the run of {steps}")
    return dataset

"""A run from start to end: claim the folder, prepare the data, train each mode, evaluate and report."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from pointing import ranks
from pointing.atomic import remove, remove_drafts, write_text
from pointing.console import note
from pointing.dataset import Dataset
from pointing.errors import UserError
from pointing.inference.evaluation import evaluate
from pointing.inference.pointer import Pointer
from pointing.training.fit import fit, remove_checkpoints
from pointing.training.folder import claim_folder
from pointing.training.preparation import Prepared, prepare
from pointing.training.settings import RunConfig


@dataclass(frozen=True)
class Run:
    config: RunConfig
    dataset: Dataset

    @property
    def prepared(self) -> Prepared:
        return Prepared(self.config, self.config.folder / "prepared")

    def train(self, mode: str) -> None:
        folder = self.config.folder
        if ranks.on_first_rank((folder / mode).exists):
            note(f"{folder / mode} is already trained")
            ranks.on_first_rank(lambda: remove_checkpoints(folder / "checkpoints" / mode))
            return
        ranks.on_first_rank(lambda: prepare(self.config, self.dataset, self.prepared.folder))
        fit(self.prepared, mode, bool(self.config["activation_checkpointing"]))

    def evaluate(self) -> None:
        config, run = self.config, self.config.run
        ranks.on_first_rank(lambda: remove(self.prepared.folder))
        options = {"batch_size": config["per_device_eval_batch_size"], "fast_path": run.fast_path}
        pointers = [Pointer(config.folder / mode, device=str(config.device), **options) for mode in run.modes]
        evaluate(pointers, self.dataset, run.eval_splits or self.dataset.held_out_splits, run.eval_limit, config.folder)


@contextmanager
def open_run(config: RunConfig, generate: Callable[[Path], Dataset] | None = None) -> Iterator[Run]:
    """Check what can be checked, and claim the output folder. `generate` makes the data if `dataset` is not set."""
    with ranks.joined(config.device, config["ddp_timeout"]), ExitStack() as stack:
        config.sft_config(deepspeed=None)
        unset_hf_deepspeed_config()

        def start() -> Dataset:
            claim_folder(config.folder, config.values, stack)
            folder = Path(config.run.dataset or config.folder / "data")
            return generate(folder) if generate and not folder.exists() else Dataset(folder)

        yield Run(config, ranks.on_first_rank(start))

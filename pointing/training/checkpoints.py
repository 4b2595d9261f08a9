"""Resumable checkpoints that a crash, a pre-emption or a diverging loss cannot spoil."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback

from pointing import distributed
from pointing.atomic import remove
from pointing.errors import UserError
from pointing.models.private_api import local_shard
from pointing.training.trainer import PointingTrainer

_MARKER = "complete"


def complete_checkpoints(folder: Path) -> list[Path]:
    """The checkpoints that every rank finished writing, oldest first."""
    marked = [marker.parent for marker in folder.glob(f"checkpoint-*/{_MARKER}")]
    return sorted(marked, key=lambda path: int(path.name.removeprefix("checkpoint-")))


def rotate_checkpoints(folder: Path, keep: int) -> Path | None:
    """Delete half-written checkpoints and all but the last `keep` whole ones. Returns the newest."""
    kept = complete_checkpoints(folder)[-keep:]
    for path in set(folder.glob("checkpoint-*")) - set(kept):
        # The marker goes first, so that a half-deleted folder is never taken for a whole one.
        remove(path / _MARKER)
        remove(path)
    return kept[-1] if kept else None


class CheckpointCallback(TrainerCallback):
    """Marks finished saves, saves and stops on SIGTERM, and refuses to save weights that are not finite.

    `describe` adds our own files to a checkpoint, so that it can be evaluated like a finished one.
    """

    def __init__(
        self, trainer: PointingTrainer, keep: int, sigterm: threading.Event, describe: Callable[[Path], None]
    ) -> None:
        self._trainer, self._keep, self._sigterm, self._describe = trainer, keep, sigterm, describe
        self.interrupted = False

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        self.interrupted, diverged = distributed.on_any_rank(self._sigterm.is_set(), self._trainer.diverged)
        if self.interrupted:
            control.should_save = control.should_training_stop = True
        if not diverged and (control.should_save or control.should_training_stop):
            shards = map(local_shard, model.parameters())
            [diverged] = distributed.on_any_rank(not all(torch.isfinite(shard).all() for shard in shards))
        if diverged:
            kept = complete_checkpoints(Path(args.output_dir))
            raise UserError(
                f"the loss or the weights stopped being finite at step {state.global_step}; try a lower learning rate. "
                + (f"The last good checkpoint is {kept[-1]}" if kept else "No checkpoint had been saved yet")
            )

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        def mark() -> None:
            checkpoint = Path(args.output_dir, f"checkpoint-{state.global_step}")
            self._describe(checkpoint)
            (checkpoint / _MARKER).touch()
            rotate_checkpoints(checkpoint.parent, self._keep)

        distributed.on_rank_zero(mark)

"""A run's output folder, which belongs to one configuration and one launch at a time."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pointing.atomic import lock_folder, remove, write_text
from pointing.runs.checkpoint import find_checkpoints
from pointing.config import FORMAT_VERSION, check_version, dump_yaml, read_yaml
from pointing.errors import UserError

CONFIG_NAME = "config.yaml"
TEXT_PHASE = "text"

_NOT_SAVED = ("hub_token", "dry_run")
# These do not change what a run learns or answers, so a resumed run may change them. A dataset is known by
# `dataset_hash`, and may be moved.
_OPERATIONAL = re.compile(
    r"output_dir|dataset|dataset_num_proc|run_name|project|report_to|disable_tqdm|use_cpu|fast_path"
    r"|(trackio|log|logging|save|per_device|dataloader|ddp|activation|torch)_.*|gradient_checkpointing.*"
)


@contextmanager
def lock_run_folder(folder: Path, values: dict[str, Any]) -> Iterator[None]:
    """Start a run in an empty folder, or take up the same run.

    A new run that fails before it has saved anything leaves nothing, so the mended command can use the folder.
    """
    saved = {key: value for key, value in values.items() if key not in _NOT_SAVED}
    values, path = {"format_version": FORMAT_VERSION, "base": None} | saved, folder / CONFIG_NAME
    with lock_folder(folder, [CONFIG_NAME], "--output_dir"):
        if new := not path.exists():
            write_text(path, dump_yaml(values))
        _refuse_another_run(folder, read_yaml(path), values)
        try:
            yield
        except Exception:
            if new and not _has_weights(folder):
                for name in ("data", "prepared", "checkpoints", TEXT_PHASE, CONFIG_NAME):
                    remove(folder / name)
            raise


def learning_settings(values: dict[str, Any]) -> dict[str, Any]:
    """Those that decide what a run learns and answers."""
    return {key: value for key, value in values.items() if not _OPERATIONAL.fullmatch(key)}


def _refuse_another_run(folder: Path, earlier: dict[str, Any], values: dict[str, Any]) -> None:
    if "format_version" not in earlier:
        raise UserError(f"{folder} already holds a {CONFIG_NAME} that is not a run's; choose another --output_dir")
    check_version(earlier["format_version"], folder / CONFIG_NAME)
    for key in learning_settings(values | earlier):
        if values.get(key) != earlier.get(key):
            change = f"is {earlier.get(key)!r:.60} there and {values.get(key)!r:.60} here"
            detail = "differs" if isinstance(values.get(key), dict) else change
            advice = "" if _has_weights(folder) else ", or delete it: it has not trained anything"
            raise UserError(f"{folder} holds a different run ({key} {detail}); choose another --output_dir{advice}")


def _has_weights(folder: Path) -> bool:
    phases = folder, folder / TEXT_PHASE
    return any(find_checkpoints(phase) or any(phase.glob("checkpoints/*/checkpoint-*")) for phase in phases)

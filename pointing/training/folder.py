"""A run's output folder, which belongs to one configuration and one launch at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pointing.atomic import hold_folder, remove, remove_drafts, write_text
from pointing.checkpoint import checkpoints_of
from pointing.config import FORMAT_VERSION, check_version, dump_yaml, read_yaml
from pointing.errors import UserError

CONFIG_NAME = "config.yaml"

_NOT_SAVED = ("hub_token", "dry_run")
# Keys that start so do not change what a run learns or answers, and a resumed run may change them.
_OPERATIONAL = (
    *("output_dir", "run_name", "project", "report_to", "trackio_", "log", "disable_tqdm", "save_", "dataset_num_proc"),
    *("per_device_", "dataloader_", "ddp_", "activation_", "gradient_checkpointing", "torch_", "use_cpu", "fast_path"),
)


@contextmanager
def claimed(folder: Path, values: dict[str, Any]) -> Iterator[None]:
    """Start a run in an empty folder, or take up the same run.

    A new run that is refused before it has saved anything leaves nothing, so the mended command can use the folder.
    """
    saved = {key: value for key, value in values.items() if key not in _NOT_SAVED}
    values, path = {"format_version": FORMAT_VERSION, "base": None} | saved, folder / CONFIG_NAME
    with hold_folder(folder, [CONFIG_NAME], "--output_dir"):
        if new := not path.exists():
            write_text(path, dump_yaml(values))
        _refuse_another_run(folder, read_yaml(path), values)
        remove_drafts(folder)
        try:
            yield
        except UserError:
            if new and not checkpoints_of(folder) and not any(folder.glob("checkpoints/*/checkpoint-*")):
                for name in ("data", "prepared", "checkpoints", CONFIG_NAME):
                    remove(folder / name)
            raise


def _refuse_another_run(folder: Path, earlier: dict[str, Any], values: dict[str, Any]) -> None:
    if "format_version" not in earlier:
        raise UserError(f"{folder} already holds a {CONFIG_NAME} that is not a run's; choose another --output_dir")
    check_version(earlier["format_version"], folder / CONFIG_NAME)
    for key in dict.fromkeys([*values, *earlier]):
        # A dataset is known by `dataset_hash`, so it may be moved.
        if key != "dataset" and not key.startswith(_OPERATIONAL) and values.get(key) != earlier.get(key):
            change = f"is {earlier.get(key)!r:.60} there and {values.get(key)!r:.60} here"
            detail = "differs" if isinstance(values.get(key), dict) else change
            raise UserError(f"{folder} holds a different run ({key} {detail}); choose another --output_dir")

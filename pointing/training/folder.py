"""A run's output folder, which belongs to one configuration and one launch at a time."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pointing.atomic import hold_folder, remove_drafts, write_text
from pointing.config import FORMAT_VERSION, check_version, dump_yaml, read_yaml
from pointing.errors import UserError

CONFIG_NAME = "config.yaml"

_SECRET = {"hub_token", "dry_run"}
# These do not change what a run learns or answers, so a resumed run may change them.
_OPERATIONAL = (
    *("output_dir", "dataset", "run_name", "project", "report_to", "trackio_", "log", "disable_tqdm", "save_"),
    *("per_device_", "dataloader_", "ddp_", "activation_", "gradient_checkpointing", "torch_", "use_cpu", "fast_path"),
)


def claim_folder(folder: Path, values: dict[str, Any], stack: ExitStack) -> None:
    """Start a run in an empty folder, or take up the same run. `stack` holds the folder's lock."""
    values = {"format_version": FORMAT_VERSION, "base": None} | {k: v for k, v in values.items() if k not in _SECRET}
    path = folder / CONFIG_NAME
    stack.enter_context(hold_folder(folder, CONFIG_NAME, "--output_dir"))
    if not path.is_file():
        write_text(path, dump_yaml(values))
    earlier = read_yaml(path)
    check_version(earlier.get("format_version"), path)
    for key in dict.fromkeys([*values, *earlier]):
        if not key.startswith(_OPERATIONAL) and values.get(key) != earlier.get(key):
            change = f"{earlier.get(key)!r:.60} there and {values.get(key)!r:.60} here"
            detail = "differs" if isinstance(values.get(key), dict) else f"is {change}"
            raise UserError(f"{folder} holds a different run ({key} {detail}); choose another --output_dir")
    remove_drafts(folder)

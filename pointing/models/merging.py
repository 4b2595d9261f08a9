"""A LoRA checkpoint as an ordinary one, which loads without PEFT or its base model."""

import shutil
from pathlib import Path

from pointing.atomic import refuse_existing, staged
from pointing.checkpoint import INFO_NAME, LOG_NAME
from pointing.errors import UserError
from pointing.models.loading import ADAPTER_CONFIG, is_adapter, load_family, load_weights


def merge_adapter(adapter: Path, folder: Path) -> None:
    if not is_adapter(adapter):
        raise UserError(f"{adapter} is not a LoRA checkpoint: it has no {ADAPTER_CONFIG}")
    refuse_existing(folder)
    with staged(folder) as draft:
        load_family(adapter).processor.save_pretrained(draft)
        # In half precision, the base weights would round away much of a small update.
        load_weights(adapter, "float32").save_pretrained(draft)
        for name in (INFO_NAME, LOG_NAME):
            if (adapter / name).is_file():
                shutil.copy(adapter / name, draft)

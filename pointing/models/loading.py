"""Opening a checkpoint folder or a Hub model. Weights come from safetensors, and remote code never runs."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from safetensors import SafetensorError
from transformers import AutoConfig, PreTrainedConfig
from transformers.utils import logging

from pointing.atomic import atomic_output, refuse_existing
from pointing.config import read_json
from pointing.console import is_verbose
from pointing.errors import UserError
from pointing.models import FAMILIES, Family
from pointing.runs.checkpoint import INFO_NAME, LOG_NAME, CheckpointInfo, read_info

ADAPTER_CONFIG = "adapter_config.json"


@contextmanager
def without_progress_bars() -> Iterator[None]:
    """Hide transformers' bars for loading and saving weights, which would interrupt ours. Downloads keep theirs."""
    previous = logging.set_tqdm_hook(lambda make, args, kwargs: make(*args, **kwargs | {"disable": not is_verbose()}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(previous)


def load_config(model: str | Path, revision: str | None = None) -> Any:
    """The transformers config of a model that belongs to a supported family."""
    base, revision = _base_of(model, revision)
    if not Path(base).is_dir() and (Path(base).exists() or base.startswith((".", "/", "~")) or base.count("/") > 1):
        raise UserError(f"{base}: no such checkpoint folder")
    with _loading(base):
        model_type = PreTrainedConfig.get_config_dict(base, revision=revision)[0].get("model_type")
        if model_type is None:
            raise UserError(f"{base} is not a checkpoint: it has no config.json that names a model type")
        if model_type not in FAMILIES:
            supported = ", ".join(dict.fromkeys(family.name for family in FAMILIES.values()))
            raise UserError(f"{model} is a {model_type} model; the supported families are {supported}")
        return AutoConfig.from_pretrained(base, revision=revision, trust_remote_code=False)


def load_family(model: str | Path, max_pixels: int | None = None, revision: str | None = None) -> Family:
    """The config and processor of `model`, without its weights."""
    config = load_config(model, revision)
    source, revision = (model, None) if Path(model, "tokenizer_config.json").is_file() else _base_of(model, revision)
    kind = FAMILIES[config.model_type]
    with _loading(source):
        processor = kind.processor_class.from_pretrained(source, revision=revision, trust_remote_code=False)
    family = kind(config, processor)
    if max_pixels is not None:
        family.limit_pixels(max_pixels)
    return family


@without_progress_bars()
def load_weights(model: str | Path, dtype: str, revision: str | None = None, attention: str | None = None) -> Any:
    """The transformers model. An adapter comes merged into its base."""
    base, base_revision = _base_of(model, revision)
    kind = FAMILIES[load_config(model, revision).model_type]
    with _loading(base):
        network, loading = kind.model_class.from_pretrained(
            base,
            revision=base_revision,
            dtype=dtype,
            attn_implementation=attention,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    if missing := sorted(loading["missing_keys"]):
        raise UserError(f"{base} lacks {len(missing)} of the model's weights, such as {missing[0]}")
    if not is_adapter(model):
        return network
    if not Path(model, "adapter_model.safetensors").is_file():
        raise UserError(f"{model} has no adapter_model.safetensors")
    from peft import PeftModel  # Slow to import.

    return PeftModel.from_pretrained(network, str(model)).merge_and_unload()


def load_info(model: str | Path) -> CheckpointInfo | None:
    """The `pointing.json` of a folder or a Hub model, if it has one."""
    if Path(model).is_dir():
        return read_info(model)
    load_config(model)
    try:
        return read_info(Path(hf_hub_download(str(model), INFO_NAME)).parent)
    except EntryNotFoundError:
        return None


def is_adapter(model: str | Path) -> bool:
    return Path(model, ADAPTER_CONFIG).is_file()


def _base_of(model: str | Path, revision: str | None) -> tuple[str, str | None]:
    if not is_adapter(model):
        return str(model), revision
    adapter = read_json(Path(model, ADAPTER_CONFIG))
    return adapter["base_model_name_or_path"], adapter.get("revision")


@contextmanager
def _loading(model: str | Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        what = "" if Path(model).is_dir() else " (it is not a folder here, so it was looked for on the Hub)"
        raise UserError(f"cannot load {model}{what}: {' '.join(str(error).split())}") from None


@without_progress_bars()
def merge_adapter(adapter: Path, folder: Path) -> None:
    """Save a LoRA checkpoint as an ordinary one, which loads without PEFT or its base model."""
    if not is_adapter(adapter):
        raise UserError(f"{adapter} is not a LoRA checkpoint: it has no {ADAPTER_CONFIG}")
    refuse_existing(folder)
    with atomic_output(folder) as draft:
        load_family(adapter).processor.save_pretrained(draft)
        # In half precision, the base weights would round away much of a small update.
        load_weights(adapter, "float32").save_pretrained(draft)
        for name in (INFO_NAME, LOG_NAME):
            if (adapter / name).is_file():
                shutil.copy(adapter / name, draft)

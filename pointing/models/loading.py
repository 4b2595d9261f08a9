"""Opening a checkpoint folder or a Hub model. Weights come from safetensors, and remote code never runs."""

from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor, PreTrainedConfig

from pointing.checkpoint import read_json
from pointing.errors import UserError
from pointing.models import FAMILIES, Family

ADAPTER_CONFIG = "adapter_config.json"


def load_family(model: str | Path, max_pixels: int | None = None, revision: str | None = None) -> Family:
    """The config and processor of `model`, without its weights."""
    base, base_revision = _base_of(model, revision)
    if not Path(base).is_dir() and (Path(base).exists() or Path(base).parent.is_dir() and "/" in base):
        raise UserError(f"{base} is not a checkpoint folder")
    try:
        model_type = PreTrainedConfig.get_config_dict(base, revision=base_revision)[0].get("model_type")
        if model_type is None:
            raise UserError(f"{base} is not a checkpoint folder: it has no config.json that names a model type")
        if model_type not in FAMILIES:
            supported = ", ".join(dict.fromkeys(family.name for family in FAMILIES.values()))
            raise UserError(f"{model} is a {model_type} model; the supported families are {supported}")
        config = AutoConfig.from_pretrained(base, revision=base_revision, trust_remote_code=False)
        source, source_revision = (model, None) if Path(model, "tokenizer_config.json").is_file() else (base, base_revision)
        processor = AutoProcessor.from_pretrained(source, revision=source_revision, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise _cannot_load(model, error) from None
    family = FAMILIES[model_type](config, processor)
    if max_pixels is not None:
        family.limit_pixels(max_pixels)
    return family


def load_weights(model: str | Path, dtype: str, revision: str | None = None, attention: str | None = None) -> Any:
    """The transformers model. An adapter comes merged into its base."""
    base, base_revision = _base_of(model, revision)
    try:
        network, loading = AutoModelForImageTextToText.from_pretrained(
            base,
            revision=base_revision,
            dtype=dtype,
            attn_implementation=attention,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        raise _cannot_load(model, error) from None
    if missing := sorted(loading["missing_keys"]):
        raise UserError(f"{base} lacks {len(missing)} of the model's weights, such as {missing[0]}")
    if not is_adapter(model):
        return network
    if not Path(model, "adapter_model.safetensors").is_file():
        raise UserError(f"{model} has no adapter_model.safetensors")
    from peft import PeftModel  # Slow to import.

    return PeftModel.from_pretrained(network, str(model)).merge_and_unload()


def is_adapter(model: str | Path) -> bool:
    return Path(model, ADAPTER_CONFIG).is_file()


def _base_of(model: str | Path, revision: str | None) -> tuple[str, str | None]:
    if not is_adapter(model):
        return str(model), revision
    adapter = read_json(Path(model, ADAPTER_CONFIG))
    return adapter["base_model_name_or_path"], adapter.get("revision")


def _cannot_load(model: str | Path, error: Exception) -> UserError:
    return UserError(f"cannot load {model}: {' '.join(str(error).split())}")

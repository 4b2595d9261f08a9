"""Which settings of TRL's `SFTConfig`, `GRPOConfig` and `ModelConfig` exist, and which of them Pointing refuses."""

import ast
import dataclasses
import importlib
import importlib.util
from pathlib import Path

UNSUPPORTED = {
    name: reason
    for names, reason in [
        ("packing packing_strategy padding_free eval_packing pad_to_multiple_of", "batches are already packed"),
        ("assistant_only_loss completion_only_loss", "the loss is always on the answer alone"),
        ("truncation_mode", "examples are never truncated"),
        ("chat_template_path eos_token pad_token", "the model's own chat template and tokens are used"),
        ("train_sampling_strategy shuffle_dataset ignore_data_skip", "the order of examples is fixed by --seed"),
        ("dataloader_in_order auto_find_batch_size", "the examples of each step are fixed by --global_batch_size"),
        ("dataset_kwargs dataset_text_field remove_unused_columns", "Pointing prepares the examples itself"),
        ("resume_from_checkpoint enable_jit_checkpoint save_only_model", "rerunning the same command resumes"),
        ("model_init_kwargs", "use --dtype, --attn_implementation and --model_revision"),
        ("trust_remote_code", "every supported family is built into transformers"),
        ("load_in_4bit load_in_8bit", "quantised training is not supported"),
        ("fsdp fsdp_config parallelism_config", "use --deepspeed to shard a model"),
        ("torch_compile_backend torch_compile_mode", "use --torch_compile alone"),
        ("label_smoothing_factor", "TRL is removing it"),
        ("hub_strategy hub_always_push", "--push_to_hub uploads finished checkpoints only"),
    ]
    for name in names.split()
}
"""Settings that would be ignored, or would change what is supervised, each with the reason."""

_SOURCES = {
    "TrainingArguments": ("transformers", "training_args.py"),
    "_BaseConfig": ("trl", "trainer/base_config.py"),
    "SFTConfig": ("trl", "trainer/sft_config.py"),
    "GRPOConfig": ("trl", "trainer/grpo_config.py"),
    "ModelConfig": ("trl", "trainer/model_config.py"),
}


def trl_fields(trl_config: str = "SFTConfig") -> dict[str, dataclasses.Field[object]]:
    """The dataclass field of each setting. This imports TRL, which takes several seconds."""
    trl = importlib.import_module("trl")
    return {
        field.name: field
        for kind in (getattr(trl, trl_config), trl.ModelConfig)
        for field in dataclasses.fields(kind)
        if field.init
    }


def trl_setting_names(trl_config: str = "SFTConfig") -> set[str]:
    """The keys of `trl_fields`, read from the installed source, so that a mistyped flag is reported at once."""
    names = set()
    for class_name in ("TrainingArguments", "_BaseConfig", trl_config, "ModelConfig"):
        package, file = _SOURCES[class_name]
        spec = importlib.util.find_spec(package)
        path = Path(spec.origin).parent / file if spec and spec.origin else Path()
        statements = ast.parse(path.read_bytes()).body if path.is_file() else []
        classes = [node for node in statements if isinstance(node, ast.ClassDef) and node.name == class_name]
        if not classes:
            return set(trl_fields(trl_config))
        names |= {ast.unparse(node.target) for node in classes[0].body if isinstance(node, ast.AnnAssign)}
    return {name for name in names if not name.startswith("_")}

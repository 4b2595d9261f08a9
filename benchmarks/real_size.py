"""Qwen2-VL-2B with random weights, built offline. Without a GPU, the same architecture is built at a tiny size."""

from pathlib import Path

import torch
from transformers import AutoModelForImageTextToText, Qwen2VLImageProcessor, Qwen2VLProcessor, Qwen2VLVideoProcessor

from pointing.models.published import published_config
from pointing.models.scratch import CHAT_TEMPLATE, build_tokenizer


def save_qwen2_vl_2b(folder: Path, device: torch.device) -> None:
    """The tokenizer has a token for each character, which makes a numbered trace about as long as Qwen's own does."""
    tokenizer, config = build_tokenizer([]), published_config("Qwen/Qwen2-VL-2B-Instruct")
    text, vision = config.text_config, config.vision_config
    text.rope_parameters["mrope_section"] = [16, 24, 24]
    if device.type != "cuda":
        text.update({"hidden_size": 256, "num_attention_heads": 2, "intermediate_size": 256, "vocab_size": 512})
        text.update({"num_hidden_layers": 2, "layer_types": text.layer_types[:2]})
        vision.update({"depth": 2, "embed_dim": 32, "num_heads": 2, "hidden_size": 256})
    text.update({"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id})
    names = {"image": "image_pad", "video": "video_pad", "vision_start": "vision_start", "vision_end": "vision_end"}
    config.update({f"{key}_token_id": tokenizer.convert_tokens_to_ids(f"<|{name}|>") for key, name in names.items()})
    processor = Qwen2VLProcessor(Qwen2VLImageProcessor(), tokenizer, Qwen2VLVideoProcessor(), CHAT_TEMPLATE)
    processor.save_pretrained(folder)
    torch.manual_seed(0)
    with device:
        model = AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    del model
    torch.cuda.empty_cache()

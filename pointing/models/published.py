"""The shapes of published checkpoints, for sizing a run or a benchmark without a network."""

from typing import Any

from transformers import Qwen2VLConfig

# Width, MLP width, attention heads, key-value heads, vocabulary, and whether the head shares the embeddings.
_QWEN2_VL = {
    "Qwen/Qwen2-VL-2B-Instruct": (1536, 8960, 12, 2, 151936, True),
    "Qwen/Qwen2-VL-7B-Instruct": (3584, 18944, 28, 4, 152064, False),
}


def published_config(name: str) -> Any:
    """A config with the same sizes as the model `name`, or None if it is not listed here."""
    if name not in _QWEN2_VL:
        return None
    width, mlp_width, heads, key_value_heads, vocabulary, tied = _QWEN2_VL[name]
    text = {
        "hidden_size": width,
        "intermediate_size": mlp_width,
        "num_hidden_layers": 28,
        "num_attention_heads": heads,
        "num_key_value_heads": key_value_heads,
        "vocab_size": vocabulary,
    }
    return Qwen2VLConfig(text_config=text, vision_config={"hidden_size": width}, tie_word_embeddings=tied)

"""Plain causal language models of the Llama and Qwen2 kind. They count lists, and see no image."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from PIL import Image
from transformers import AutoModelForCausalLM, AutoTokenizer

from pointing.errors import UserError
from pointing.example import Size
from pointing.models.family import Family


class LanguageModel(Family):
    """A causal language model. Its `processor` is its tokenizer."""

    name = "language models (Llama, Qwen2, Qwen3)"
    default_trace = "plain"
    model_class = AutoModelForCausalLM
    processor_class = AutoTokenizer

    def __init__(self, config: Any, processor: Any) -> None:
        self.config, self.processor, self.tokenizer = config, processor, processor
        processor.pad_token = processor.pad_token or processor.eos_token

    def limit_pixels(self, max_pixels: int) -> None:
        pass

    def image_text(self, size: Size) -> NoReturn:
        self._refuse_images()

    def token_boxes(self, size: Size) -> NoReturn:
        self._refuse_images()

    def image_inputs(self, images: Sequence[Image.Image]) -> NoReturn:
        self._refuse_images()

    @property
    def image_token(self) -> str:
        return self.tokenizer.eos_token

    @property
    def image_token_id(self) -> int:
        return -1

    def chat_text(self, messages: list[dict[str, Any]], add_generation_prompt: bool) -> str:
        turns = [turn | {"content": "".join(part.get("text", "") for part in turn["content"])} for turn in messages]
        if self.tokenizer.chat_template:
            return self.tokenizer.apply_chat_template(
                turns, add_generation_prompt=add_generation_prompt, tokenize=False, enable_thinking=False
            )
        # A base model, which was never taught a chat's layout.
        lines = [("Answer: " if turn["role"] == "assistant" else "") + turn["content"] for turn in turns]
        return (self.tokenizer.bos_token or "") + "\n".join([*lines, "Answer:"] if add_generation_prompt else lines)

    @property
    def verbatim_processor(self) -> Callable[..., Any]:
        return lambda images=None, **options: self.tokenizer(**options)

    def use_attention(self, model: Any, name: str) -> None:
        model.set_attn_implementation(name)

    def _refuse_images(self) -> NoReturn:
        raise UserError(f"this is a {self.config.model_type} language model, which cannot see an image")

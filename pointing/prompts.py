"""Prompt templates. `{label}` is their one placeholder; other braces are plain text, so a prompt can show JSON."""

import re

from pointing.errors import UserError

PROMPT_KEYS = {"point": "prompt", "direct": "direct_prompt"}
"""The setting that holds each mode's prompt."""
_CONTROL_TOKEN = re.compile(
    r"<\|[^<>|\s]+\|>|</?(s|img|IMG_CONTEXT|end_of_utterance|fake_token_around_image|global-img|row_\d+_col_\d+"
    r"|im_(start|end|patch|col|low)|low_res_im_start|(start|end)_of_turn)>"
)


def check_prompt(template: str) -> str:
    for name in re.findall(r"\{(\w+)\}", template):
        if name != "label":
            raise UserError(f"the prompt holds {{{name}}}, but the only placeholder is {{label}}")
    return template


def refuse_control_tokens(text: str) -> str:
    """Refuse what some supported model reads as a control token, for text that no model's tokenizer will check."""
    if token := _CONTROL_TOKEN.search(text):
        raise UserError(f"{token[0]} is a model's control token, and cannot be in a prompt or a label")
    return text


def fill_prompt(template: str, label: str, text: str | None = None) -> str:
    """Fill in the label. An example's `text` goes before the question, as an image does."""
    return (f"{text}\n" if text else "") + template.replace("{label}", label)

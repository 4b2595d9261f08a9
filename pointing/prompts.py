"""Prompt templates. `{label}` is their one placeholder; other braces are plain text, so a prompt can show JSON."""

import re

from pointing.errors import UserError

PROMPT_KEYS = {"point": "prompt", "direct": "direct_prompt"}
"""The setting that holds each mode's prompt."""


def check_prompt(template: str) -> str:
    for name in re.findall(r"\{(\w+)\}", template):
        if name != "label":
            raise UserError(f"the prompt holds {{{name}}}, but the only placeholder is {{label}}")
    return template


def fill_prompt(template: str, label: str, text: str | None = None) -> str:
    """Fill in the label. An example's `text` goes before the question, as an image does."""
    return (f"{text}\n" if text else "") + template.replace("{label}", label)

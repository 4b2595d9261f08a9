"""Prompt templates. `{label}` is their one placeholder; other braces are plain text, so a prompt can show JSON."""

import re

from pointing.errors import UserError


def check_prompt(template: str) -> None:
    for name in re.findall(r"\{(\w+)\}", template):
        if name != "label":
            raise UserError(f"the prompt holds {{{name}}}, but the only placeholder is {{label}}")


def fill_prompt(template: str, label: str) -> str:
    return template.replace("{label}", label)

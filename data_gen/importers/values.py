"""Checked values from annotation files: numbers written as text, and JSON records."""

import math
import re
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from pointing.errors import UserError
from pointing.example import Size

NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")


def number(text: str | None, what: str) -> float:
    """`what` names the file and the place in it."""
    if text is None:
        raise UserError(f"{what} is missing")
    if not NUMBER.fullmatch(text.strip()) or not math.isfinite(float(text)):
        raise UserError(f"{what} is {text.strip()[:40]!r}, not a number such as 12 or 12.5")
    return float(text)


def declared_size(width: float | None, height: float | None) -> Size | None:
    """None where the labelling tool left the size out, or wrote zeros."""
    return (round(width), round(height)) if width and height else None


@lru_cache(maxsize=1000)
def plain_key(key: str) -> str:
    """One spelling for `imagePath`, `image_path` and `Image Path`."""
    return re.sub(r"[\W_]", "", key).lower()


def has_keys(value: Any, *keys: str) -> bool:
    return isinstance(value, dict) and set(map(plain_key, keys)) <= set(map(plain_key, value))


class Record(BaseModel):
    """A JSON object. Keys match in any naming style, null counts as absent, and unknown keys are ignored."""

    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        alias_generator=plain_key,
        loc_by_alias=False,
    )

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            raise ValueError("should be a JSON object")
        return {plain_key(key): value for key, value in values.items() if value is not None}

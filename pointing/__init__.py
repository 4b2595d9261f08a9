"""Teach vision-language models to point at objects, in text, before they answer."""

from pointing.errors import UserError
from pointing.example import Example, SceneObject

__all__ = ["Example", "SceneObject", "UserError"]

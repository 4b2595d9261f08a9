"""Teach vision-language models to point at objects, in text, before they answer."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pointing.dataset import Dataset, write_dataset
    from pointing.errors import UserError
    from pointing.example import Example, SceneObject
    from pointing.inference.pointer import Pointer
    from pointing.replies import Reply

__all__ = ["Dataset", "Example", "Pointer", "Reply", "SceneObject", "UserError", "write_dataset"]

# Imported on first use, so that commands which need no torch start without it.
_MODULES = {
    "Dataset": "dataset",
    "Example": "example",
    "Pointer": "inference.pointer",
    "Reply": "replies",
    "SceneObject": "example",
    "UserError": "errors",
    "write_dataset": "dataset",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'pointing' has no attribute {name!r}")
    return getattr(importlib.import_module(f"pointing.{_MODULES[name]}"), name)

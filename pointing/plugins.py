"""Loading a user's Python file that defines a task or a trace format. It runs only when the user names it."""

import hashlib
import importlib.util
import inspect
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from pointing.errors import UserError

_PREFIX = "pointing_plugin_"


def is_plugin(name: str) -> bool:
    return name.lower().endswith(".py")


def load_plugin(path: str | Path) -> ModuleType:
    """Run the file, once in a process. Its module has the same name in every process, so its objects can be pickled."""
    path = Path(path).expanduser().resolve()
    if not path.is_file():
        raise UserError(f"{path}: no such Python file")
    name = _PREFIX + hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:16]
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except Exception as error:
            del sys.modules[name]
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
            raise UserError(
                f"{path}{f', line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}"
            ) from None
    return sys.modules[name]


def plugin_class(path: str, base: type) -> Any:
    """The one subclass of `base` that the file defines."""
    module = load_plugin(path)
    defined = [kind for _, kind in inspect.getmembers(module, inspect.isclass) if kind.__module__ == module.__name__]
    found = [kind for kind in defined if issubclass(kind, base)]
    usable = [kind for kind in found if not inspect.isabstract(kind)]
    if found and not usable:
        raise UserError(f"{path}: {found[0].__name__} lacks {', '.join(sorted(vars(found[0])['__abstractmethods__']))}")
    if len(usable) != 1:
        raise UserError(f"{path} must define one subclass of {base.__name__}, and it defines {len(usable)}")
    return usable[0]


def plugin_files() -> list[str]:
    """The files loaded so far, for a worker process to load too."""
    return [str(module.__file__) for name, module in list(sys.modules.items()) if name.startswith(_PREFIX)]


def load_plugins(paths: list[str]) -> None:
    for path in paths:
        load_plugin(path)

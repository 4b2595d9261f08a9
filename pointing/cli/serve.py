"""`pointing serve`: `transformers serve`, with the architectures that only Pointing defines."""

import importlib

from pointing.errors import import_extra


def serve(argv: list[str]) -> None:
    for module in ("openai", "fastapi", "uvicorn"):
        import_extra(module, "server", "pointing serve")
    importlib.import_module("pointing.models")
    importlib.import_module("transformers.cli.transformers").app(["serve", *argv], prog_name="pointing")

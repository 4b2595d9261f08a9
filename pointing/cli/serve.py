"""`pointing serve`: `transformers serve`, with the architectures that only Pointing defines."""

import runpy
import sys

from pointing.cli.flags import CommandParser
from pointing.errors import import_extra


def serve(argv: list[str]) -> None:
    description = "Serve a model over an OpenAI-compatible API. Other flags go to `transformers serve`; see its --help."
    parser = CommandParser("serve", description, "runs/cells/point --port 8000")
    parser.add_argument("model", metavar="MODEL", help="a checkpoint folder, or a model on the Hub")
    parser.parse_known_args(argv)
    for module in ("openai", "fastapi", "uvicorn"):
        import_extra(module, "server", "pointing serve")
    sys.argv[1:] = ["serve", *argv]
    runpy.run_module("pointing.cli.transformers_main", run_name="__main__", alter_sys=True)

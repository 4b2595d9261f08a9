"""The `pointing` command: a table of commands, each imported only when it is called."""

import argparse
import importlib
import sys

from pointing.console import quiet_libraries
from pointing.errors import exit_on_user_error

COMMANDS = {
    "run": ("recipes.commands:run", "train and evaluate with a recipe"),
    "sweep": ("recipes.sweeps.commands:sweep", "run a recipe over settings and seeds, and compare"),
    "generate": ("data_gen.commands:generate", "draw a synthetic dataset"),
    "import": ("data_gen.importers.commands:import_", "turn labelled photos or a public set into a dataset"),
    "preview": ("pointing.cli.reports:preview", "draw a few rows of a dataset with their points"),
    "export": ("pointing.cli.export:export", "write a dataset as conversations for other trainers"),
    "eval": ("pointing.cli.inference:evaluate", "score a model or a run on a dataset"),
    "predict": ("pointing.cli.inference:predict", "point at and count the objects in image files and folders"),
    "analyze": ("analysis.commands:analyze", "look inside a model, as the papers do"),
    "merge": ("pointing.cli.inference:merge", "merge a LoRA adapter into its base model"),
    "report": ("pointing.cli.reports:report", "compare runs, seeds and sweeps in one report or figure"),
}


def main(argv: list[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        prog="pointing",
        description="Teach vision-language models to point before they answer.\n\ncommands:\n"
        + "\n".join(f"  {name:10}{summary}" for name, (_, summary) in COMMANDS.items()),
        epilog="example:\n  pointing run point_count --output_dir runs/demo",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="`pointing COMMAND --help` explains it")
    module, function = COMMANDS[parser.parse_args(argv[:1]).command][0].split(":")
    quiet_libraries()
    with exit_on_user_error():
        getattr(importlib.import_module(module), function)(argv[1:])

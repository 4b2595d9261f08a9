"""Command-line parsing that every command shares."""

import argparse
import math
from collections.abc import Sequence
from typing import Any, NoReturn

from pointing.errors import UserError, did_you_mean


class CommandParser(argparse.ArgumentParser):
    """Takes hyphens and underscores alike, and reports a mistake in one line."""

    def __init__(self, command: str, description: str | None, example: str) -> None:
        super().__init__(
            prog=f"pointing {command}",
            description=description,
            epilog=f"example:\n  pointing {command} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def read(self, argv: Sequence[str]) -> Any:
        arguments, unknown = self.parse_known_args(respell_flags(argv, "-"))
        refuse_unknown_flags(self, unknown)
        return arguments

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see `{self.prog} --help`)")


def respell_flags(argv: Sequence[str], joiner: str) -> list[str]:
    """Join the words of each `--flag` with `joiner`, leaving values as they are."""

    def respell(word: str) -> str:
        flag, equals, value = word[2:].partition("=")
        return "--" + flag.replace("_", joiner).replace("-", joiner) + equals + value

    return [respell(word) if word.startswith("--") else word for word in argv]


def refuse_unknown_flags(parser: argparse.ArgumentParser, unknown: Sequence[str]) -> None:
    if unknown:
        known = [flag for action in parser._actions for flag in action.option_strings]
        raise UserError(f"unknown argument {unknown[0]}{did_you_mean(unknown[0], known)}")


def positive(text: str) -> int:
    """An argparse type: a whole number from 1 up."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def boolean(text: str) -> bool:
    """An argparse type: true or false."""
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower() == "true"


def positive_number(text: str) -> float:
    """An argparse type: a finite number above 0."""
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return float(text)

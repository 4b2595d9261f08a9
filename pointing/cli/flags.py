"""Command-line parsing that every command shares."""

import argparse
import math
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from pointing.errors import UserError, did_you_mean


class StoreOnce(argparse.Action):
    """argparse's default action, except that repeating the flag is an error instead of replacing the first value."""

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: str | None = None
    ) -> None:
        if self.dest in parser.seen:
            advice = "give all its values after one flag" if self.nargs == "+" else "it takes one value"
            raise UserError(f"{option_string} is given more than once; {advice}")
        parser.seen.add(self.dest)
        setattr(namespace, self.dest, values)


class CommandParser(argparse.ArgumentParser):
    """Treats hyphens and underscores in flags alike, refuses repeated flags, and reports a mistake in one line."""

    def __init__(self, command: str, description: str | None, example: str) -> None:
        super().__init__(
            prog=f"pointing {command}",
            description=description,
            epilog=f"example:\n  pointing {command} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self.register("action", None, StoreOnce)
        self.seen: set[str] = set()

    def read(self, argv: Sequence[str]) -> Any:
        arguments, unknown = self.parse_known_args(respell_flags(argv, "-"))
        refuse_unknown_flags(unknown, re.findall(r"--[\w-]+", self.format_usage()))
        return arguments

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see `{self.prog} --help`)")


def respell_flags(argv: Sequence[str], joiner: str) -> list[str]:
    """Join the words of each `--flag` with `joiner`, leaving values as they are."""

    def respell(word: str) -> str:
        flag, equals, value = word[2:].partition("=")
        return "--" + flag.replace("_", joiner).replace("-", joiner) + equals + value

    return [respell(word) if word.startswith("--") else word for word in argv]


def refuse_unknown_flags(unknown: Sequence[str], known: Sequence[str]) -> None:
    if unknown:
        raise UserError(f"unknown argument {unknown[0]}{did_you_mean(unknown[0].partition('=')[0], known)}")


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

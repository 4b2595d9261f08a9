"""A recipe's command line. It imports neither torch nor TRL, so `--help` and mistakes are answered at once."""

import argparse
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pointing.cli import print_results
from pointing.cli.flags import CommandParser, refuse_unknown_flags, respell_flags
from pointing.config import Values
from pointing.config.run import RunConfig
from pointing.config.trl_settings import UNSUPPORTED, trl_setting_names
from pointing.console import warn
from pointing.errors import UserError
from pointing.training.presets import PRESETS, Config, accepted_types, resolve_config


def read_arguments(recipe: str, summary: str | None, config_class: type[Config], argv: Sequence[str]) -> Config:
    """The config that these command-line arguments describe."""
    flags = _read_flags(recipe, summary, config_class, argv)
    base = {"base": name} if (name := flags.pop("config", None)) else {}
    config = resolve_config(recipe, config_class, base | flags)
    if "per_device_train_batch_size" in flags and config.per_device_train_batch_size > config.global_batch_size:
        warn(f"a step has {config.global_batch_size} examples in all; for more, set --global_batch_size")
    return config


def _read_flags(recipe: str, summary: str | None, config_class: type[RunConfig], argv: Sequence[str]) -> Values:
    """The flags that were given, as text. `resolve_config` converts them as it does the values of a file."""
    fields = config_class.model_fields
    presets = ", ".join(sorted(path.stem for path in (PRESETS / recipe).glob("*.yaml")))
    help_texts = {"config": f"A preset ({presets}) or your own YAML file."}
    help_texts |= {name: field.description for name, field in fields.items() if field.description}
    names = list(dict.fromkeys([*help_texts, *fields, *sorted(trl_setting_names(config_class.trl_config))]))

    parser = CommandParser(f"run {recipe}", summary, "")
    parser.usage, parser.epilog = (
        "%(prog)s [--config NAME|FILE.yaml] [--SETTING VALUE ...]",
        _epilog(config_class.trl_config),
    )
    types = {name: accepted_types(field.annotation) for name, field in fields.items()} | {"config": {str}}
    for name in names:
        text = help_texts.get(name, argparse.SUPPRESS)
        parser.add_argument(f"--{name}", action="append", help=text, **_arity(types.get(name)))
        parser.add_argument(f"--no_{name}", dest=name, action="append_const", const="false", help=argparse.SUPPRESS)
    flags, unknown = parser.parse_known_args(respell_flags(argv, "_"))
    refuse_unknown_flags(unknown, [f"--{name}" for name in names])

    given = {name: occurrences for name, occurrences in vars(flags).items() if occurrences}
    return {name: _flag_value(name, given[name], is_list=list in types.get(name, ())) for name in given}


def _arity(types: set[Any] | None) -> dict[str, Any]:
    """How many values a flag takes. The types of TRL's other settings are not known until TRL is imported."""
    if types is None:
        return {"nargs": "*"}
    if bool in types:
        return {"nargs": "?", "const": "true", "metavar": "BOOL"}
    return {"nargs": "+" if list in types else 1, "metavar": "N" if types & {int, float} else "VALUE"}


def _flag_value(name: str, occurrences: list[str | list[str]], is_list: bool) -> Any:
    """A flag with no value is True, and one with several is a list. Only the flag of a list may be repeated."""
    if len(occurrences) > 1 and not is_list:
        raise UserError(f"--{name} is given more than once")
    words = [word for given in occurrences for word in ([given] if isinstance(given, str) else given)]
    if len(words) == 1:
        return None if words == ["null"] else words[0]
    return words or True


def _epilog(trl_config: str) -> str:
    by_reason, known = defaultdict(list), trl_setting_names(trl_config)
    for name, reason in UNSUPPORTED.items():
        if name in known:
            by_reason[reason].append(f"--{name}")
    lines = [
        textwrap.fill(
            f"{', '.join(flags)}: {reason}",
            100,
            initial_indent="  ",
            subsequent_indent="      ",
            break_on_hyphens=False,
        )
        for reason, flags in by_reason.items()
    ]
    return "\n".join(
        [
            "Precedence: command-line flags, then the config file, then the preset.",
            f"The other flags of TRL's {trl_config} and ModelConfig work too, except for these:",
            *lines,
        ]
    )


def print_run(config: RunConfig) -> None:
    """Print the results of a finished run. A dry run has none."""
    if not config.dry_run:
        print_results(config.folder)

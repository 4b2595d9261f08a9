"""A recipe's command line: a preset, a YAML file over it, and flags over both."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from trl import ModelConfig, SFTConfig, TrlParser

from pointing.cli.flags import refuse_unknown_flags, respell_flags
from pointing.console import warn
from pointing.errors import UserError
from pointing.training.run_config import RunConfig
from pointing.training.settings import RunSettings
from recipes.presets import PRESETS, resolve, typed_values

_LISTED = {
    *("model_name_or_path", "output_dir", "seed", "max_steps", "num_train_epochs", "learning_rate"),
    *("per_device_train_batch_size", "per_device_eval_batch_size", "deepspeed", "use_peft", "report_to"),
}


class _Parser(TrlParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(message)


def read_arguments(recipe: str, summary: str | None, settings: type[RunSettings], argv: Sequence[str]) -> RunConfig:
    flags = _read_flags(recipe, summary, (settings, SFTConfig, ModelConfig), argv)
    base = {"base": name} if (name := flags.pop("config", None)) else {}
    config = resolve(recipe, settings, base | typed_values(flags, settings, "flags"))
    if flags.get("per_device_train_batch_size", 0) > config.run.global_batch_size:
        warn(f"a step has {config.run.global_batch_size} examples in all; for more, set --global_batch_size")
    return config


def _read_flags(recipe: str, summary: str | None, kinds: tuple[Any, ...], argv: Sequence[str]) -> dict[str, Any]:
    """Only the flags that were given."""
    names = ", ".join(sorted(path.stem for path in (PRESETS / recipe).glob("*.yaml")))
    parser = _Parser(
        kinds,
        prog=f"pointing run {recipe}",
        usage="%(prog)s [--config NAME|FILE.yaml] [--SETTING VALUE ...]",
        description=summary,
        epilog="Every other flag of TRL's SFTConfig and ModelConfig works too.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--config", metavar="NAME|FILE.yaml", help=f"A preset ({names}) or your own settings.")
    listed = {"help", "config", *_LISTED, *kinds[0].__dataclass_fields__}
    for action in parser._actions:
        action.default = argparse.SUPPRESS
        if action.dest not in listed or action.option_strings[0].startswith("--no_"):
            action.help = argparse.SUPPRESS
        if action.type in (dict, str):
            action.type = str
    flags, unknown = parser.parse_known_args(respell_flags(argv, "_"))
    refuse_unknown_flags(parser, unknown)
    return {name: None if value == "null" else value for name, value in vars(flags).items()}

"""Typed settings: how they are read (`files`), how they are combined (`merging`), and those of a run (`run`)."""

from pointing.config.files import (
    FORMAT_VERSION,
    Settings,
    Values,
    check_version,
    dump_yaml,
    parse_yaml,
    read_json,
    read_versioned_json,
    read_yaml,
    validate_as,
)
from pointing.config.merging import find_config, load_layers, load_settings, merge

__all__ = [
    "FORMAT_VERSION",
    "Settings",
    "Values",
    "check_version",
    "dump_yaml",
    "find_config",
    "load_layers",
    "load_settings",
    "merge",
    "parse_yaml",
    "read_json",
    "read_versioned_json",
    "read_yaml",
    "validate_as",
]

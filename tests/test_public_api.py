"""Every released name, argument and flag must keep working. `released_api.json` lists them, and only grows."""

import inspect
import json
import pkgutil
import re
from pathlib import Path

import pytest

from tests.samples import command

RELEASED = json.loads(Path(__file__).with_name("released_api.json").read_text())


@pytest.mark.parametrize("name", [name for name in RELEASED if " " not in name])
def test_a_released_name_is_exported_and_takes_its_arguments_in_the_same_order(name):
    package, _, member = name.rpartition(".")
    assert member in pkgutil.resolve_name(package).__all__
    if not (arguments := RELEASED[name]):
        assert inspect.isclass(pkgutil.resolve_name(name))
        return
    parameters = list(inspect.signature(pkgutil.resolve_name(name)).parameters.values())
    positional = [parameter.name for parameter in parameters if parameter.kind is not parameter.KEYWORD_ONLY]
    assert set(arguments) <= {parameter.name for parameter in parameters}
    assert positional[: len(arguments)] == arguments[: len(positional)]
    added = [parameter for parameter in parameters if parameter.name not in arguments]
    assert [parameter.name for parameter in added if parameter.default is parameter.empty] == []


@pytest.mark.parametrize("name", [name for name in RELEASED if " " in name])
def test_a_released_command_has_its_flags(name, capsys):
    with pytest.raises(SystemExit):
        command(*name.split()[1:], "--help")
    options = re.findall(r"^  (--[\w-]+)", capsys.readouterr().out.replace("_", "-"), re.MULTILINE)
    assert set(RELEASED[name]) <= set(options)

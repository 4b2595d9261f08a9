import subprocess
import sys

import pytest

from pointing.cli import COMMANDS
from tests.samples import command, refusal


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example(name, capsys):
    with pytest.raises(SystemExit) as stop:
        command(name, "--help")
    assert stop.value.code == 0
    assert f"example:\n  pointing {name} " in capsys.readouterr().out


def test_data_commands_do_not_import_torch(tmp_path):
    script = (
        "import sys; from pointing.cli import main\n"
        "main(['generate', 'counting', '--per_count', '1', '--out', 'd']); main(['preview', 'd', '--out', 'd.png'])\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "d.png").stat().st_size


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("generate counting --out d --sed 1", "did you mean --seed"),
        ("generate counting", "required: --out"),
        ("generate counting --out d --config nope", "neither a file nor a preset"),
        ("generate counting --out d --counts 3", "--counts needs --split"),
        ("generate counting --out d --split x --counts 9-3", "is not a count"),
        ("generate counting --out d --seed -1", "0 or more"),
        ("import nowhere --out d", "no such file"),
        ("import . --out d", "give --format"),
        ("preview . --out p.png", "not a Pointing dataset"),
        ("eval model nowhere --out d", "no such dataset"),
        ("predict ./nowhere a.png", "no such image"),
        ("report . --out r.html", "not a finished run"),
        ("merge . --out d", "not a LoRA checkpoint"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert message in refusal(capsys, command, *words.split())
    assert list(tmp_path.iterdir()) == []

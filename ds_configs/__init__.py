"""DeepSpeed settings, chosen with `--deepspeed NAME`."""

from pathlib import Path

NAMED = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.json"))}

"""Time Pointing and its peers in turn, each in a process of its own, on the same work and the same threads."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import evaluation, scale, training
from pointing.cli import run_command

CASES = [*training.CASES, "eval", "scale"]


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--peers", nargs="*", choices=training.PEERS, default=list(training.PEERS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--swift-python", type=Path, default=Path(".venv-swift/bin/python"), help="has ms-swift")
    parser.add_argument("--checkpoint", type=Path, default=Path("runs/tiny/point"), help="for the eval case")
    flags = parser.parse_args(argv)
    os.environ |= {"OMP_NUM_THREADS": str(flags.threads), "CUDA_VISIBLE_DEVICES": ""}
    for case in flags.cases:
        with tempfile.TemporaryDirectory() as folder:
            if case == "eval":
                table = evaluation.compare(Path(folder), flags.checkpoint, flags.repeats)
            elif case == "scale":
                table = scale.measure(Path(folder))
            else:
                table = training.compare(Path(folder), case, flags.peers, flags.repeats, flags.swift_python)
        print(f"\n{case}\n{table}", flush=True)


if __name__ == "__main__":
    run_command(main, sys.argv[1:])

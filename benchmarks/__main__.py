"""Time Pointing and its peers in turn, each in a process of its own, on the same work and the same CPU threads."""

import argparse
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks import evaluation, scale, training
from pointing.cli import run_command
from pointing.cli.flags import boolean
from pointing.devices import supports_bf16

CASES = [*training.CASES, "eval", "scale"]


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--peers", nargs="*", choices=training.PEERS, default=list(training.PEERS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--swift-python", type=Path, default=Path(".venv-swift/bin/python"), help="has ms-swift")
    parser.add_argument("--checkpoint", type=Path, default=Path("runs/tiny/point"), help="for the eval case")
    parser.add_argument("--bf16", type=boolean, default=supports_bf16(torch.device("cpu")), help="default: if native")
    flags = parser.parse_args(argv)
    os.environ |= {"OMP_NUM_THREADS": str(flags.threads), "CUDA_VISIBLE_DEVICES": ""}
    torch.set_num_threads(flags.threads)
    for case in flags.cases:
        with tempfile.TemporaryDirectory() as folder:
            if case == "eval":
                table = evaluation.compare(Path(folder), flags.checkpoint, flags.repeats)
            elif case == "scale":
                table = scale.measure(Path(folder))
            else:
                training_case = training.CASES[case]
                training_case = replace(training_case, flags=training_case.flags | {"bf16": flags.bf16})
                table = training.compare(Path(folder), training_case, flags.peers, flags.repeats, flags.swift_python)
        print(f"\n{case}\n{table}", flush=True)


if __name__ == "__main__":
    run_command(main, sys.argv[1:])

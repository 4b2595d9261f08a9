"""Training the direct model in a second process, while the first trains the pointing model.

A small model gains little from a second thread, so on a CPU this takes about half as long as one mode after the other.
"""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from pointing import distributed
from pointing.config.run import RunConfig
from pointing.console import note
from pointing.dataset import Dataset
from pointing.training.arguments import training_device
from pointing.training.fit import fit
from pointing.training.preparation import PreparedData, TrainingSplit
from pointing.training.signals import SIGTERM_EXIT_CODE, catch_sigterm

_POLL_SECONDS = 0.2


def trains_in_parallel(config: RunConfig) -> bool:
    """Whether the config asks for it, both modes are still to be trained, and there is a CPU thread for each."""
    unfinished = [mode for mode in config.modes if not (config.folder / mode).exists()]
    one_cpu_process = training_device(config).type == "cpu" and distributed.world_size() == 1 and not config.deepspeed
    wanted = config.parallel_modes and not config.dry_run
    return wanted and one_cpu_process and 1 < len(unfinished) <= _usable_threads()


def _usable_threads() -> int:
    """`accelerate launch`, which sets this variable, gives a process one thread by default however many cores idle."""
    has_default_of_launcher = "ACCELERATE_USE_CPU" in os.environ and torch.get_num_threads() == 1
    return (os.cpu_count() or 1) if has_default_of_launcher else torch.get_num_threads()


@contextmanager
def training_in_background(prepared: PreparedData, mode: str) -> Iterator[None]:
    """Give half of the threads to a process that trains `mode`, and wait for it at the end of the block.

    If the block fails or is stopped, the process saves a checkpoint and ends. If the process fails, the mode is left
    unfinished, and training it in the usual way shows the error.
    """
    threads = torch.get_num_threads()
    job = {
        "config": prepared.config.to_values(),
        "prepared": str(prepared.folder),
        "dataset": str(prepared.split.dataset.folder),
        "mode": mode,
        "threads": max(1, threads // 2),
    }
    note(f"training the {mode} model in a second process")
    command, quiet = [sys.executable, "-m", __name__], subprocess.DEVNULL
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, text=True) as process:
        try:
            print(json.dumps(job), file=process.stdin, flush=True)
            torch.set_num_threads(threads - threads // 2)
            yield
            with catch_sigterm() as sigterm:
                while process.poll() is None:
                    if sigterm.wait(_POLL_SECONDS):
                        note("stopped by SIGTERM; the same command resumes")
                        raise SystemExit(SIGTERM_EXIT_CODE)
        finally:
            torch.set_num_threads(threads)
            process.terminate()
            process.wait()


def _exit_with_parent() -> None:
    """The input closes when the parent dies, and with it the lock on the run's folder."""
    while os.read(sys.stdin.fileno(), 1):
        pass
    os._exit(1)


def _main() -> None:
    job = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    torch.set_num_threads(job["threads"])
    config = RunConfig.model_validate(job["config"])
    split = TrainingSplit(Dataset(job["dataset"]), limit=config.train_limit)
    fit(PreparedData(config, Path(job["prepared"]), split), job["mode"])


if __name__ == "__main__":
    _main()

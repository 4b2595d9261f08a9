"""A task's scenes as a dataset on disk."""

import multiprocessing
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from data_gen.tasks.task import Task
from pointing.console import progress
from pointing.dataset import Dataset, write_dataset
from pointing.errors import UserError
from pointing.example import Example
from pointing.plugins import load_plugins, plugin_files

_CHUNK = 200


def generate_dataset(task: Task, folder: str | Path, seed: int = 0, *, workers: int = 1) -> Dataset:
    """Write every split of `task`. The rows depend on the seed, and not on the number of worker processes."""
    if seed < 0:
        raise UserError(f"the seed must be 0 or more, not {seed}")
    context = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(workers, context, load_plugins, (plugin_files(),)) if workers > 1 else nullcontext() as pool
    ):

        def examples(split: str) -> Iterator[Example]:
            with progress(None, f"generate {split}", total=task.splits[split].rows, unit="scenes") as bar:
                for chunk in _chunks(task, seed, split, pool, ahead=2 * workers):
                    yield from chunk
                    bar.update(len(chunk))

        source = {"task": task.name, "seed": seed, "scenes": task.model_dump(mode="json")}
        return write_dataset(folder, {split: examples(split) for split in task.splits}, source)


def _chunks(task: Task, seed: int, split: str, pool: Executor | None, ahead: int) -> Iterator[list[Example]]:
    """Scenes in order. Workers stay at most `ahead` chunks in front of the writer, which bounds memory."""
    indices = range(task.splits[split].rows)
    pending: deque[Future[list[Example]]] = deque()
    for start in indices[::_CHUNK]:
        job = (task, seed, split, indices[start : start + _CHUNK])
        if pool is None:
            yield _sample(*job)
            continue
        pending.append(pool.submit(_sample, *job))
        if len(pending) > ahead:
            yield pending.popleft().result()
    yield from (future.result() for future in pending)


def _sample(task: Task, seed: int, split: str, indices: range) -> list[Example]:
    return [task.sample(seed, split, index) for index in indices]

"""Generation of a dataset on disk from a synthetic task."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from pathlib import Path

from data_gen.tasks.task import Task
from pointing.console import progress
from pointing.dataset import Dataset, write_dataset
from pointing.errors import UserError
from pointing.example import Example
from pointing.plugins import load_plugins, plugin_files

_CHUNK_SIZE = 200


def generate_dataset(task: Task, folder: str | Path, seed: int = 0, *, workers: int = 1) -> Dataset:
    """Generate every split of a task and write the result as a dataset.

    Args:
        task: The task to sample from, as returned by `load_task`.
        folder: Output folder, which must be new.
        seed: Non-negative random seed. The same task and seed always give the same examples.
        workers: Number of worker processes. It does not affect the examples.

    Returns:
        The written dataset.

    Example:
        >>> dataset = generate_dataset(load_task("counting", "tiny"), "data/tiny", seed=0)
        >>> example = next(dataset.examples("train"))
    """
    if seed < 0:
        raise UserError(f"the seed must be 0 or more, not {seed}")
    with _worker_pool(workers) as pool:

        def examples(split: str) -> Iterator[Example]:
            with progress(None, f"generate {split}", total=task.splits[split].rows, unit="scenes") as bar:
                for chunk in _generate_chunks(task, seed, split, pool, prefetch=2 * workers):
                    yield from chunk
                    bar.update(len(chunk))

        source = {"task": task.name, "seed": seed, "scenes": task.model_dump(mode="json")}
        return write_dataset(folder, {split: examples(split) for split in task.splits}, source)


@contextmanager
def _worker_pool(workers: int) -> Iterator[Executor | None]:
    if workers <= 1:
        yield None
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker, (plugin_files(),))
    try:
        yield pool
    except BrokenProcessPool:
        raise UserError("a worker process was killed, perhaps for lack of memory; try fewer --workers") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(plugins: list[str]) -> None:
    """Ctrl-C is left to the parent, and the worker ends when the parent does, even if that was killed."""

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    load_plugins(plugins)


def _generate_chunks(
    task: Task, seed: int, split: str, pool: Executor | None, prefetch: int
) -> Iterator[list[Example]]:
    """Yield chunks of examples in order. Workers stay at most `prefetch` chunks ahead, which bounds memory use."""
    indices = range(task.splits[split].rows)
    pending: deque[Future[list[Example]]] = deque()
    for start in indices[::_CHUNK_SIZE]:
        job = (task, seed, split, indices[start : start + _CHUNK_SIZE])
        if pool is None:
            yield _sample_chunk(*job)
            continue
        pending.append(pool.submit(_sample_chunk, *job))
        if len(pending) > prefetch:
            yield pending.popleft().result()
    yield from (future.result() for future in pending)


def _sample_chunk(task: Task, seed: int, split: str, indices: range) -> list[Example]:
    return [task.sample(seed, split, index) for index in indices]

"""The processes of one launch. With a single process, every function here does the obvious thing."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from pointing.errors import UserError

T = TypeVar("T")

# Ranks wait here while the first prepares data, so this group has far more patience than the training one.
_PATIENCE = timedelta(days=2)
_waiting_group: Any = None


def rank() -> int:
    return int(os.environ.get("RANK", 0))


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


@contextmanager
def process_group(device: torch.device, timeout: float = 1800) -> Iterator[None]:
    """Connect the ranks that a launcher started. `timeout` is the training group's, in seconds."""
    global _waiting_group
    if world_size() == 1 or _waiting_group is not None:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(seconds=timeout))
    _waiting_group = dist.new_group(backend="gloo", timeout=_PATIENCE)
    yield
    # After an exception the others may be anywhere, and closing the group would wait for them.
    barrier()
    _waiting_group = None
    dist.destroy_process_group()


def barrier() -> None:
    if _waiting_group is not None:
        dist.barrier(_waiting_group)


def on_any_rank(*flags: bool) -> list[bool]:
    """For each flag, whether some rank has it set."""
    if _waiting_group is None:
        return list(flags)
    votes = torch.tensor(flags, dtype=torch.int32)
    dist.all_reduce(votes, group=_waiting_group)
    return votes.bool().tolist()


def on_rank_zero(work: Callable[[], T]) -> T:
    """Do `work` once. Every rank waits for it, and gets its result or its `UserError`."""
    if _waiting_group is None:
        return work()
    barrier()
    outcome: list[Any] = [None]
    if rank() == 0:
        try:
            outcome = [work()]
        except (UserError, OSError) as error:
            outcome = [UserError(str(error))]
    dist.broadcast_object_list(outcome, src=0, group=_waiting_group)
    if isinstance(outcome[0], UserError):
        raise outcome[0]
    return outcome[0]

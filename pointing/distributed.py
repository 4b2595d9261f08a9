"""Coordination between the ranks of a distributed launch. Every function also works in a single process."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from pointing.errors import UserError, is_user_error

T = TypeVar("T")

# Ranks wait here while the first prepares data, so this group has a much longer timeout than the training one.
_CONTROL_TIMEOUT = timedelta(days=2)
_control_group: Any = None


def rank() -> int:
    return int(os.environ.get("RANK", 0))


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


@contextmanager
def process_group(device: torch.device, timeout: float = 1800) -> Iterator[None]:
    """Connect the ranks that a launcher started. `timeout` is the training group's, in seconds."""
    global _control_group
    if world_size() == 1 or _control_group is not None:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # Windows has no NCCL.
    backend = "nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"
    dist.init_process_group(backend, timeout=timedelta(seconds=timeout))
    _control_group = dist.new_group(backend="gloo", timeout=_CONTROL_TIMEOUT)
    yield
    # After an exception the others may be anywhere, and closing the group would wait for them.
    barrier()
    _control_group = None
    dist.destroy_process_group()


def barrier() -> None:
    if _control_group is not None:
        dist.barrier(_control_group)


def on_any_rank(*flags: bool) -> list[bool]:
    """For each flag, whether some rank has it set."""
    if _control_group is None:
        return list(flags)
    votes = torch.tensor(flags, dtype=torch.int32)
    dist.all_reduce(votes, group=_control_group)
    return votes.bool().tolist()


def gather(items: list[T]) -> list[T]:
    """Every rank's `items`, concatenated in the order of the ranks."""
    if _control_group is None:
        return items
    gathered: list[Any] = [None] * world_size()
    dist.all_gather_object(gathered, items, group=_control_group)
    return [item for part in gathered for item in part]


def on_rank_zero(work: Callable[[], T]) -> T:
    """Call `work` on rank 0 only. Every rank waits for it, and gets its result or its `UserError`."""
    if _control_group is None:
        return work()
    barrier()
    outcome: list[Any] = [None]
    if rank() == 0:
        try:
            outcome = [work()]
        except (UserError, OSError) as error:
            if not is_user_error(error):
                raise
            outcome = [UserError(str(error))]
    dist.broadcast_object_list(outcome, src=0, group=_control_group)
    if isinstance(outcome[0], UserError):
        raise outcome[0]
    return outcome[0]

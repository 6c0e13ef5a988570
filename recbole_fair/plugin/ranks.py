"""The process group of a `torchrun` job. Without one, there is a single rank 0."""

import atexit
import os
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from recbole_fair.errors import InputError

T = TypeVar("T")

# The others wait while rank 0 reranks and writes. A rank that dies is noticed at once, not by this limit.
PATIENCE = timedelta(hours=12)


def rank() -> int:
    """This process's number, from 0."""
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    """The number of processes."""
    return dist.get_world_size() if dist.is_initialized() else 1


def launched_by_torchrun() -> bool:
    """Whether this process is one of several that `torchrun` started."""
    return int(os.environ.get("WORLD_SIZE", "1")) > 1


def local_device(use_gpu: bool) -> torch.device:
    """This process's own GPU, if `use_gpu` is set and there is one, and otherwise the CPU."""
    if use_gpu and torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    return torch.device("cpu")


def join_job(device: torch.device) -> None:
    """Join, on `device`, the job that `torchrun` started, if there is one and it is not joined yet."""
    if dist.is_initialized() or not launched_by_torchrun():
        return
    if device.type == "cuda":
        if device.index >= torch.cuda.device_count():
            raise InputError(
                f"gpu_id: rank {device.index} has no GPU among the {torch.cuda.device_count()} visible. "
                "Remove gpu_id, or list one for each process."
            )
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
    # Leave at exit and not after each run: a group that is made again can read its peers' old addresses.
    atexit.register(_leave_job)


def _leave_job() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def gather(value: T) -> list[T]:
    """Every rank's `value`, on every rank."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, value)
    return values


def from_first(value: T) -> T:
    """Rank 0's `value`, on every rank."""
    box = [value]
    if world_size() > 1:
        dist.broadcast_object_list(box)
    return box[0]

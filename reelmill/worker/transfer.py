"""Copies between the host and the device."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import torch

T = TypeVar("T")
R = TypeVar("R")

POLL_SECONDS = 0.002


def to_host(values: torch.Tensor) -> torch.Tensor:
    """Waits for the device asleep, where a plain copy would spin on a decoder's core."""
    copy, copied = _start_copy(values)
    if copied:
        copied.synchronize()
    return copy


async def to_host_async(values: torch.Tensor) -> torch.Tensor:
    """The event loop runs on meanwhile."""
    copy, copied = _start_copy(values)
    while copied and not copied.query():
        await asyncio.sleep(POLL_SECONDS)
    return copy


async def run_kernels(device: str, function: Callable[[T], R], given: T) -> R:
    """On a GPU the function only launches kernels. On a CPU it computes, so it gets a thread."""
    return function(given) if device == "cuda" else await asyncio.to_thread(function, given)


def _start_copy(values: torch.Tensor) -> tuple[torch.Tensor, torch.cuda.Event | None]:
    if not values.is_cuda:
        return values.clone(), None
    copy = torch.empty(values.shape, dtype=values.dtype, pin_memory=True)
    copy.copy_(values, non_blocking=True)
    copied = torch.cuda.Event(blocking=True)
    copied.record()
    return copy, copied


def to_numpy(values: np.ndarray | torch.Tensor) -> np.ndarray:
    return values if isinstance(values, np.ndarray) else to_host(values).numpy()


def pinned(values: np.ndarray, device: torch.device) -> torch.Tensor:
    """A host tensor that can be copied to `device` without waiting for it."""
    tensor = torch.from_numpy(values)
    return tensor.pin_memory() if device.type == "cuda" else tensor


def to_device(values: np.ndarray, device: torch.device) -> torch.Tensor:
    """Does not wait for the device."""
    return pinned(values, device).to(device, non_blocking=True)


def concatenate_into(out: torch.Tensor, clips: Sequence[np.ndarray | torch.Tensor]) -> None:
    """Fills the start of `out`, without waiting for the device."""
    out = out[: sum(clip.shape[0] for clip in clips)]
    if tensors := [clip for clip in clips if isinstance(clip, torch.Tensor)]:
        if len(tensors) < len(clips):
            tensors = [torch.as_tensor(clip, device=out.device) for clip in clips]
        torch.cat(tensors, out=out)
    else:
        staged = torch.empty(out.shape, pin_memory=out.is_cuda)
        np.concatenate(clips, out=staged.numpy())
        out.copy_(staged, non_blocking=True)

"""Copies between the host and the device."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch


def to_host(values: torch.Tensor) -> torch.Tensor:
    """Waits for the device asleep, where a plain copy would spin on a decoder's core."""
    if not values.is_cuda:
        return values.clone()
    copy = torch.empty(values.shape, dtype=values.dtype, pin_memory=True)
    copy.copy_(values, non_blocking=True)
    copied = torch.cuda.Event(blocking=True)
    copied.record()
    copied.synchronize()
    return copy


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

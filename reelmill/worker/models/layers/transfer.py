"""Copies tensors from the device to the host."""

from __future__ import annotations

import torch


def to_host(rows: torch.Tensor) -> torch.Tensor:
    return torch.empty(rows.shape, dtype=rows.dtype, pin_memory=rows.is_cuda).copy_(rows)

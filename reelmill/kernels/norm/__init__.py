"""A residual addition and the layer norm that follows it, in one pass."""

from __future__ import annotations

import torch

from reelmill.kernels import uses_triton
from reelmill.kernels.norm import reference


def add_and_norm(
    hidden: torch.Tensor,
    branch: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor,
    epsilon: float,
) -> torch.Tensor:
    """Adds `branch` to `hidden` in place and returns the sum's norm. May overwrite `branch`."""
    if uses_triton(hidden):
        from reelmill.kernels.norm import kernel

        return kernel.add_and_norm(hidden, branch, weight, bias, epsilon)
    return reference.add_and_norm(hidden, branch, weight, bias, epsilon)

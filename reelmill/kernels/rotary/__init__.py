"""Rotary position embedding, in place, on the leading part of each attention head."""

from __future__ import annotations

import torch

from reelmill.kernels import uses_triton
from reelmill.kernels.rotary import reference


def rotate(heads: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> None:
    """`heads` is `[batch, positions, heads, width]`; `cos` and `sin` are `[positions, pairs]`.

    Channel i is rotated with channel i + pairs. Channels from 2 * pairs on stay as they are.
    """
    if uses_triton(heads):
        from reelmill.kernels.rotary import kernel

        kernel.rotate(heads, cos, sin)
    else:
        reference.rotate(heads, cos, sin)

# mypy: allow-untyped-defs
"""The residual addition and layer norm in Triton. Each program reads one row, once."""

import torch
import triton
import triton.language as tl


@triton.jit
def _add_and_norm(hidden, branch, weight, bias, epsilon, width, WIDTH: tl.constexpr):
    column = tl.arange(0, WIDTH)
    in_bounds = column < width
    offset = tl.program_id(0).to(tl.int64) * width + column
    total = tl.load(hidden + offset, in_bounds, other=0.0).to(tl.float32)
    total += tl.load(branch + offset, in_bounds, other=0.0).to(tl.float32)
    rounded = total.to(hidden.dtype.element_ty)
    tl.store(hidden + offset, rounded, in_bounds)
    total = rounded.to(tl.float32)
    centred = tl.where(in_bounds, total - tl.sum(total) / width, 0.0)
    normed = centred * tl.rsqrt(tl.sum(centred * centred) / width + epsilon)
    normed *= tl.load(weight + column, in_bounds).to(tl.float32)
    tl.store(branch + offset, normed + tl.load(bias + column, in_bounds).to(tl.float32), in_bounds)


def add_and_norm(
    hidden: torch.Tensor,
    branch: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor,
    epsilon: float,
) -> torch.Tensor:
    if hidden.shape != branch.shape or not (hidden.is_contiguous() and branch.is_contiguous()):
        raise ValueError("the two summands must be contiguous and of one shape")
    width = hidden.shape[-1]
    _add_and_norm[(hidden.numel() // width,)](
        hidden, branch, weight, bias, epsilon, width, WIDTH=triton.next_power_of_2(width)
    )
    return branch

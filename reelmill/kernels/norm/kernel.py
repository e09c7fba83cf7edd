# mypy: allow-untyped-defs
"""One program for each row, which it reads once."""

import torch
import triton
import triton.language as tl


@triton.jit
def _add_and_norm(hidden, branch, weight, bias, epsilon, width, WIDTH: tl.constexpr):
    column = tl.arange(0, WIDTH)
    wanted, at = column < width, tl.program_id(0).to(tl.int64) * width + column
    total = tl.load(hidden + at, wanted, other=0.0).to(tl.float32)
    total += tl.load(branch + at, wanted, other=0.0).to(tl.float32)
    rounded = total.to(hidden.dtype.element_ty)
    tl.store(hidden + at, rounded, wanted)
    total = rounded.to(tl.float32)
    centred = tl.where(wanted, total - tl.sum(total) / width, 0.0)
    normed = centred * tl.rsqrt(tl.sum(centred * centred) / width + epsilon)
    normed *= tl.load(weight + column, wanted).to(tl.float32)
    tl.store(branch + at, normed + tl.load(bias + column, wanted).to(tl.float32), wanted)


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

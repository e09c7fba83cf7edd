# mypy: allow-untyped-defs
"""Rotary position embedding in Triton, in one pass over only the rotated channels."""

import torch
import triton
import triton.language as tl


@triton.jit
def _rotate(
    heads, cos, sin, head_count, pairs, batch_stride, position_stride, head_stride,
    HEADS: tl.constexpr, PAIRS: tl.constexpr,
):  # fmt: skip
    position = tl.program_id(0).to(tl.int64)
    batch = tl.program_id(1).to(tl.int64)
    head = tl.arange(0, HEADS)[:, None]
    pair = tl.arange(0, PAIRS)[None, :]
    in_bounds = (head < head_count) & (pair < pairs)
    pointer = heads + batch * batch_stride + position * position_stride + head * head_stride + pair
    cosine = tl.load(cos + position * pairs + pair, pair < pairs, other=0.0)
    sine = tl.load(sin + position * pairs + pair, pair < pairs, other=0.0)
    low = tl.load(pointer, in_bounds, other=0.0).to(tl.float32)
    high = tl.load(pointer + pairs, in_bounds, other=0.0).to(tl.float32)
    tl.store(pointer, low * cosine - high * sine, in_bounds)
    tl.store(pointer + pairs, high * cosine + low * sine, in_bounds)


def rotate(heads: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> None:
    if heads.stride(3) != 1 or not (cos.is_contiguous() and sin.is_contiguous()):
        raise ValueError("each head's channels, and the angles, must be contiguous")
    batch, positions, head_count, _ = heads.shape
    pairs = cos.shape[1]
    _rotate[positions, batch](
        heads, cos, sin, head_count, pairs, *heads.stride()[:3],
        HEADS=triton.next_power_of_2(head_count), PAIRS=triton.next_power_of_2(pairs), num_warps=2,
    )  # fmt: skip

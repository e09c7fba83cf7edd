# mypy: allow-untyped-defs
"""The rotation in one pass over only the channels that turn."""

import torch
import triton
import triton.language as tl


@triton.jit
def _rotate(
    heads, cos, sin, count, pairs, batch_stride, position_stride, head_stride,
    HEADS: tl.constexpr, PAIRS: tl.constexpr,
):  # fmt: skip
    position, batch = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    head, pair = tl.arange(0, HEADS)[:, None], tl.arange(0, PAIRS)[None, :]
    wanted = (head < count) & (pair < pairs)
    at = heads + batch * batch_stride + position * position_stride + head * head_stride + pair
    c = tl.load(cos + position * pairs + pair, pair < pairs, other=0.0)
    s = tl.load(sin + position * pairs + pair, pair < pairs, other=0.0)
    low = tl.load(at, wanted, other=0.0).to(tl.float32)
    high = tl.load(at + pairs, wanted, other=0.0).to(tl.float32)
    tl.store(at, low * c - high * s, wanted)
    tl.store(at + pairs, high * c + low * s, wanted)


def rotate(heads: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> None:
    if heads.stride(3) != 1 or not (cos.is_contiguous() and sin.is_contiguous()):
        raise ValueError("each head's channels, and the angles, must be contiguous")
    batch, positions, count, _ = heads.shape
    pairs = cos.shape[1]
    _rotate[positions, batch](
        heads, cos, sin, count, pairs, *heads.stride()[:3],
        HEADS=triton.next_power_of_2(count), PAIRS=triton.next_power_of_2(pairs), num_warps=2,
    )  # fmt: skip

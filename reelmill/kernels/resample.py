# mypy: allow-untyped-defs
"""A polyphase filter. The resampler of the CPU path, libswresample, is its reference."""

import torch
import triton
import triton.language as tl

BLOCK = 512


@triton.jit(do_not_specialize=["count", "first", "origin", "length", "up", "down", "taps"])
def _resample(
    out, samples, filters, count, first, origin, length, up, down, taps, BLOCK: tl.constexpr
):
    channel = tl.program_id(1).to(tl.int64)
    offset = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    number = first + offset
    phase = number % up
    at = (number.to(tl.int64) * down // up).to(tl.int32) - origin
    source = samples + channel * length + at
    total = tl.zeros((BLOCK,), tl.float32)
    for tap in range(taps):
        value = tl.load(source + tap, offset < count, other=0.0)
        total += value * tl.load(filters + tap * up + phase)
    tl.store(out + channel * count + offset, total, offset < count)


def resample(
    samples: torch.Tensor, filters: torch.Tensor, down: int, first: int, origin: int, count: int
) -> torch.Tensor:
    """Outputs `first` to `first + count` of each row of contiguous float32 `samples`.

    `filters` is `[taps, up]`. Output n is column `n % up` times the inputs from number
    `n * down // up` on. `samples` starts at input number `origin`, and must hold all that are read.
    """
    taps, up = filters.shape
    periods = first // up  # taken off, so that the kernel's numbers fit 32 bits
    out = samples.new_empty(len(samples), count)
    _resample[(triton.cdiv(count, BLOCK), len(samples))](
        out, samples, filters, count, first - periods * up, origin - periods * down,
        samples.shape[1], up, down, taps, BLOCK,
    )  # fmt: skip
    return out

# mypy: allow-untyped-defs
"""The depthwise convolution over time in a conformer block, with its SiLU."""

import torch
import triton
import triton.language as tl

from reelmill.kernels.conformer import Layout

BLOCK_ROWS = 16


@triton.jit
def _depthwise_silu(
    out, values, taps, bias, position, window_rows,
    WIDTH: tl.constexpr, TAPS: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_WIDTH: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    column = tl.program_id(1) * BLOCK_WIDTH + tl.arange(0, BLOCK_WIDTH)[None, :]
    column += tl.zeros_like(row)  # so that the taps are loaded in the layout of the values
    time = tl.load(position + row)
    length = tl.load(window_rows + row)
    total = tl.zeros((BLOCK_ROWS, BLOCK_WIDTH), tl.float32) + tl.load(bias + column)
    for tap in tl.static_range(TAPS):
        shift = tap - TAPS // 2
        inside = (time + shift >= 0) & (time + shift < length)
        value = tl.load(values + (row + shift) * WIDTH + column, inside, other=0.0)
        total += value.to(tl.float32) * tl.load(taps + tap * WIDTH + column)
    tl.store(out + row * WIDTH + column, total * tl.sigmoid(total))


def depthwise_silu(
    values: torch.Tensor, layout: Layout, taps: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    """`values` is `[rows, width]`, with rows a multiple of 16; `taps` is `[size, width]`."""
    rows, width = values.shape
    out = torch.empty_like(values)
    block_width = min(width & -width, 128)
    _depthwise_silu[(rows // BLOCK_ROWS, width // block_width)](
        out, values, taps, bias, layout.position, layout.window_rows,
        width, len(taps), BLOCK_ROWS, block_width,
    )  # fmt: skip
    return out

# mypy: allow-untyped-defs
"""Self-attention with relative positions, within each window, by online softmax."""

import math

import torch
import triton
import triton.language as tl

from reelmill.kernels.conformer import MAX_WINDOW_ROWS, TILE_ROWS, Layout

BLOCK_KEYS = 64


@triton.jit
def _attend(
    out, qkv, content_bias, position_scores, tile_rows, position, window_rows, rows, scale,
    HEADS: tl.constexpr, HEAD: tl.constexpr, MAX_ROWS: tl.constexpr, TILE: tl.constexpr,
    BLOCK_KEYS: tl.constexpr,
):  # fmt: skip
    tile_row = tl.load(tile_rows + tl.program_id(0)) - 1
    if tile_row < 0:
        return
    head = tl.program_id(1)
    tile_time = tl.load(position + tile_row)
    length = tl.load(window_rows + tile_row)
    width: tl.constexpr = HEADS * HEAD
    lane = tl.arange(0, TILE)[:, None]
    column = head * HEAD + tl.arange(0, HEAD)[None, :]
    is_query = tile_time + lane < length
    query = tl.load(qkv + (tile_row + lane) * 3 * width + column, is_query, other=0.0)
    content_query = (query.to(tl.float32) + tl.load(content_bias + column)).to(query.dtype)
    keys = qkv + (tile_row - tile_time) * 3 * width + width + column
    # Column MAX_ROWS - 1 + j - i holds the score of query i for a key at j.
    scores_row = position_scores + (head * rows + tile_row + lane) * (2 * MAX_ROWS)
    scores_row += MAX_ROWS - 1 - tile_time - lane
    block = tl.arange(0, BLOCK_KEYS)

    peak = tl.full((TILE,), -float("inf"), tl.float32)
    mass = tl.zeros((TILE,), tl.float32)
    total = tl.zeros((TILE, HEAD), tl.float32)
    for first in range(0, length, BLOCK_KEYS):
        time = first + block
        is_key = time < length
        key = tl.load(keys + time[:, None] * 3 * width, is_key[:, None], other=0.0)
        shifted = tl.load(scores_row + time[None, :], is_query, other=0.0)
        score = tl.dot(content_query, tl.trans(key), input_precision="ieee")
        score = tl.where(is_key[None, :], (score + shifted.to(tl.float32)) * scale, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(score, 1))
        weight = tl.exp2(score - new_peak[:, None])
        decay = tl.exp2(peak - new_peak)
        value = tl.load(keys + width + time[:, None] * 3 * width, is_key[:, None], other=0.0)
        total = tl.dot(
            weight.to(value.dtype), value, total * decay[:, None], input_precision="ieee"
        )
        mass = mass * decay + tl.sum(weight, 1)
        peak = new_peak
    tl.store(out + (tile_row + lane) * width + column, total / mass[:, None], is_query)


def relative_attention(
    qkv: torch.Tensor, layout: Layout, content_bias: torch.Tensor, position_keys: torch.Tensor
) -> torch.Tensor:
    """`[rows, 3 * width]` to `[rows, width]`. Rows beyond the last window are left unwritten.

    The queries already hold the position bias; adding `content_bias` gives the content queries.
    `position_keys` is `[2 * MAX_WINDOW_ROWS, heads, head]`, from the furthest key behind onwards.
    """
    rows = len(qkv)
    _, heads, head = position_keys.shape
    queries = qkv[:, : heads * head].view(rows, heads, head).transpose(0, 1)
    position_scores = torch.bmm(queries, position_keys.permute(1, 2, 0))
    out = qkv.new_empty(rows, heads * head)
    _attend[(len(layout.tile_rows), heads)](
        out, qkv, content_bias, position_scores,
        layout.tile_rows, layout.position, layout.window_rows, rows, math.log2(math.e) / head**0.5,
        heads, head, MAX_WINDOW_ROWS, TILE_ROWS, BLOCK_KEYS, num_stages=2,
    )  # fmt: skip
    return out

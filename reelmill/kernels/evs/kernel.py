# mypy: allow-untyped-defs
"""EVS in three Triton launches: score, select, compact. Each embedding is read once to score it."""

import torch
import triton
import triton.language as tl

from reelmill.kernels.evs import reference
from reelmill.kernels.evs.reference import Pruned

FIRST_FRAME_SCORE = tl.constexpr(reference.FIRST_FRAME_SCORE)
NAN_SCORE = tl.constexpr(reference.NAN_SCORE)
SMALLEST_NORM = tl.constexpr(reference.SMALLEST_NORM)

FRAMES_PER_PROGRAM = 16  # each program reads one frame more than it scores
SELECT_BLOCK = 8192


@triton.jit(do_not_specialize=["frames"])
def _score(
    embeds, scores, frames, cells, width, frame_stride, cell_stride,
    RUN: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """One program follows one cell through a run of frames, the last one held in registers."""
    cell = tl.program_id(0)
    first = tl.program_id(1) * RUN
    columns = tl.arange(0, WIDTH)
    row = embeds + cell.to(tl.int64) * cell_stride + columns
    before = tl.maximum(first - 1, 0).to(tl.int64)
    last = tl.load(row + before * frame_stride, columns < width, other=0.0).to(tl.float32)
    last_square = tl.sum(last * last)
    for step in tl.static_range(RUN):
        frame = first + step
        real = frame < frames
        wanted = columns < tl.where(real, width, 0)
        this = tl.load(row + frame.to(tl.int64) * frame_stride, wanted, other=0.0)
        this = this.to(tl.float32)
        square = tl.sum(this * this)
        norm = tl.maximum(tl.sqrt_rn(square * last_square), SMALLEST_NORM)
        value = 1.0 - tl.div_rn(tl.sum(this * last), norm)
        value = tl.where(value != value, NAN_SCORE, tl.minimum(tl.maximum(value, 0.0), 2.0))
        value = tl.where(frame == 0, FIRST_FRAME_SCORE, value)
        tl.store(scores + frame * cells + cell, value, real)
        last, last_square = this, square


@triton.jit(do_not_specialize=["keep"])
def _select(scores, mask, sources, count, keep, BLOCK: tl.constexpr):
    """Find the `keep`-th best score two bits a pass, then number the survivors in order.

    Scores are never negative, so their bits sort as integers.
    """
    lanes = tl.arange(0, BLOCK)
    keys = scores.to(tl.pointer_type(tl.int32))
    cut = tl.zeros((), tl.int64)
    above = tl.zeros((), tl.int64)  # how many keys are known to lie above the cut
    for digit in range(16):
        unit = tl.full((), 1, tl.int64) << (30 - 2 * digit)
        one = tl.minimum(cut + unit, 0x7FFFFFFF).to(tl.int32)
        two = tl.minimum(cut + 2 * unit, 0x7FFFFFFF).to(tl.int32)
        three = tl.minimum(cut + 3 * unit, 0x7FFFFFFF).to(tl.int32)
        reach_one = tl.zeros((BLOCK,), tl.int32)
        reach_two = tl.zeros((BLOCK,), tl.int32)
        reach_three = tl.zeros((BLOCK,), tl.int32)
        for start in range(0, count, BLOCK):
            key = tl.load(keys + start + lanes, start + lanes < count, other=-1)
            reach_one += (key >= one).to(tl.int32)
            reach_two += (key >= two).to(tl.int32)
            reach_three += (key >= three).to(tl.int32)
        ones, twos, threes = tl.sum(reach_one), tl.sum(reach_two), tl.sum(reach_three)
        above = tl.where(
            ones < keep, ones, tl.where(twos < keep, twos, tl.where(threes < keep, threes, above))
        ).to(tl.int64)
        steps = (ones >= keep).to(tl.int64) + (twos >= keep).to(tl.int64)
        cut += unit * (steps + (threes >= keep).to(tl.int64))

    threshold = cut.to(tl.int32)
    ties_left = (keep - above).to(tl.int32)
    written = tl.zeros((), tl.int32)
    for start in range(0, count, BLOCK):
        token = start + lanes
        key = tl.load(keys + token, token < count, other=-1)
        tie = (key == threshold).to(tl.int32)
        kept = (key > threshold) | ((tie != 0) & (tl.cumsum(tie, 0) <= ties_left))
        tl.store(mask + token, kept, token < count)
        tl.store(sources + written + tl.cumsum(kept.to(tl.int32), 0) - 1, token, kept)
        ties_left -= tl.sum(tie)
        written += tl.sum(kept.to(tl.int32))


@triton.jit(do_not_specialize=["frames", "keep"])
def _compact(
    embeds, sources, mask, kept, tokens_per_frame,
    frames, keep, cells, width, frame_stride, cell_stride,
    CELLS: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """Program i copies the i-th survivor, and counts the survivors of frame i."""
    index = tl.program_id(0)
    if index < keep:
        token = tl.load(sources + index).to(tl.int64)
        columns = tl.arange(0, WIDTH)
        source = embeds + token // cells * frame_stride + token % cells * cell_stride
        row = tl.load(source + columns, columns < width)
        tl.store(kept + index.to(tl.int64) * width + columns, row, columns < width)
    if index < frames:
        cell = tl.arange(0, CELLS)
        flags = tl.load(mask + index * cells + cell, cell < cells, other=0)
        tl.store(tokens_per_frame + index, tl.sum(flags.to(tl.int32)).to(tl.int64))


def score(embeds: torch.Tensor) -> torch.Tensor:
    """`embeds` must have unit stride in its last dimension."""
    frames, cells, width = embeds.shape
    scores = embeds.new_empty((frames, cells), dtype=torch.float32)
    block = _power_of_two(width)
    _score[cells, -(-frames // FRAMES_PER_PROGRAM)](
        embeds, scores, frames, cells, width, embeds.stride(0), embeds.stride(1),
        RUN=FRAMES_PER_PROGRAM, WIDTH=block, num_warps=min(max(block // 1024, 1), 8),
    )  # fmt: skip
    return scores


def prune(embeds: torch.Tensor, keep: int) -> Pruned:
    if embeds.stride(2) != 1:
        embeds = embeds.contiguous()
    frames, cells, width = embeds.shape
    with torch.cuda.device_of(embeds):
        scores = score(embeds)
        mask = torch.empty_like(scores, dtype=torch.bool)
        sources = scores.new_empty(keep, dtype=torch.int32)
        _select[(1,)](scores, mask, sources, frames * cells, keep, SELECT_BLOCK, num_warps=16)
        kept = embeds.new_empty((keep, width))
        tokens_per_frame = scores.new_empty(frames, dtype=torch.int64)
        _compact[(max(keep, frames),)](
            embeds, sources, mask, kept, tokens_per_frame,
            frames, keep, cells, width, embeds.stride(0), embeds.stride(1),
            CELLS=_power_of_two(cells), WIDTH=_power_of_two(width),
        )  # fmt: skip
    return Pruned(kept, mask, tokens_per_frame)


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()

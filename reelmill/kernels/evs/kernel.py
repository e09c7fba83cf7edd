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
# One minus a float32 cosine is a multiple of 2**-24, so a score times KEY_SCALE is an exact integer
# key. It has two digits in base DIGITS, which a radix select finds one after the other.
KEY_SCALE = tl.constexpr(2.0**24)
DIGITS = tl.constexpr(2**13)

FRAMES_PER_PROGRAM = 16  # each program reads one frame more than it scores
SELECT_BLOCK = 8192


@triton.jit(do_not_specialize=["frames"])
def _score(
    embeds, keys, histograms, frames, cells, width, frame_stride, cell_stride,
    RUN: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """Each program scores one cell in RUN frames, with the previous frame held in registers."""
    cell = tl.program_id(0)
    first = tl.program_id(1) * RUN
    columns = tl.arange(0, WIDTH)
    row = embeds + cell.to(tl.int64) * cell_stride + columns
    before = tl.maximum(first - 1, 0).to(tl.int64)
    previous = tl.load(row + before * frame_stride, columns < width, other=0.0).to(tl.float32)
    previous_square = tl.sum(previous * previous)
    for step in tl.static_range(RUN):
        frame = first + step
        frame_exists = frame < frames
        in_bounds = columns < tl.where(frame_exists, width, 0)
        current = tl.load(row + frame.to(tl.int64) * frame_stride, in_bounds, other=0.0)
        current = current.to(tl.float32)
        square = tl.sum(current * current)
        norm = tl.maximum(tl.sqrt_rn(square * previous_square), SMALLEST_NORM)
        value = 1.0 - tl.div_rn(tl.sum(current * previous), norm)
        value = tl.where(value != value, NAN_SCORE, tl.minimum(tl.maximum(value, 0.0), 2.0))
        key = (tl.where(frame == 0, FIRST_FRAME_SCORE, value) * KEY_SCALE).to(tl.int32)
        tl.store(keys + frame * cells + cell, key, frame_exists)
        tl.atomic_add(histograms + key // DIGITS, 1, frame_exists, sem="relaxed")
        previous = current
        previous_square = square


@triton.jit
def _digit_of_rank(histogram, rank):
    """The digit that the `rank`-th highest entry has, and its rank among those with that digit."""
    digits = DIGITS - 1 - tl.arange(0, DIGITS)
    counts = tl.load(histogram + digits, volatile=True)
    higher = tl.cumsum(counts, 0) < rank
    return DIGITS - 1 - tl.sum(higher.to(tl.int32)), rank - tl.sum(tl.where(higher, counts, 0))


@triton.jit(do_not_specialize=["keep"])
def _select(keys, histograms, mask, kept_indices, count, keep, BLOCK: tl.constexpr):
    """Finds the `keep`-th best key by radix select, then writes `mask` and `kept_indices`."""
    lanes = tl.arange(0, BLOCK)
    high, rank = _digit_of_rank(histograms, keep)
    for start in range(0, count, BLOCK):
        low = tl.load(keys + start + lanes, start + lanes < count, other=-1) - high * DIGITS
        tl.atomic_add(histograms + DIGITS + low, 1, (low >= 0) & (low < DIGITS), sem="relaxed")
    tl.debug_barrier()
    low_digit, ties_left = _digit_of_rank(histograms + DIGITS, rank)
    threshold = high * DIGITS + low_digit

    written = tl.zeros((), tl.int32)
    for start in range(0, count, BLOCK):
        token = start + lanes
        key = tl.load(keys + token, token < count, other=-1)
        # One scan counts both: better keys in the low half of a word, ties in the high half.
        flags = (key > threshold).to(tl.int32) + ((key == threshold).to(tl.int32) << 16)
        running = tl.cumsum(flags, 0)
        total = tl.sum(flags)
        kept = (key > threshold) | ((key == threshold) & (running >> 16 <= ties_left))
        output_index = written + (running & 0xFFFF) + tl.minimum(running >> 16, ties_left) - 1
        tl.store(mask + token, kept, token < count)
        tl.store(kept_indices + output_index, token, kept)
        ties_taken = tl.minimum(total >> 16, ties_left)
        written += (total & 0xFFFF) + ties_taken
        ties_left -= ties_taken


@triton.jit(do_not_specialize=["frames", "keep"])
def _compact(
    embeds, kept_indices, mask, kept, tokens_per_frame,
    frames, keep, cells, width, frame_stride, cell_stride,
    CELLS: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """Program i copies the i-th kept token, and counts the kept tokens of frame i."""
    index = tl.program_id(0)
    if index < keep:
        token = tl.load(kept_indices + index).to(tl.int64)
        columns = tl.arange(0, WIDTH)
        source = embeds + token // cells * frame_stride + token % cells * cell_stride
        row = tl.load(source + columns, columns < width)
        tl.store(kept + index.to(tl.int64) * width + columns, row, columns < width)
    if index < frames:
        cell = tl.arange(0, CELLS)
        flags = tl.load(mask + index * cells + cell, cell < cells, other=0)
        tl.store(tokens_per_frame + index, tl.sum(flags.to(tl.int32)).to(tl.int64))


def score(embeds: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The keys, and two histograms: of their high digits, and zeros for that of the low digits."""
    frames, cells, width = embeds.shape
    keys = embeds.new_empty((frames, cells), dtype=torch.int32)
    histograms = keys.new_zeros(2 * DIGITS.value)
    block = _next_power_of_two(width)
    _score[cells, -(-frames // FRAMES_PER_PROGRAM)](
        embeds, keys, histograms, frames, cells, width, embeds.stride(0), embeds.stride(1),
        RUN=FRAMES_PER_PROGRAM, WIDTH=block, num_warps=min(max(block // 1024, 1), 8),
    )  # fmt: skip
    return keys, histograms


def prune(embeds: torch.Tensor, keep: int) -> Pruned:
    if embeds.stride(2) != 1:
        embeds = embeds.contiguous()
    frames, cells, width = embeds.shape
    with torch.cuda.device_of(embeds):
        keys, histograms = score(embeds)
        mask = torch.empty_like(keys, dtype=torch.bool)
        kept_indices = keys.new_empty(keep)
        count = frames * cells
        _select[(1,)](keys, histograms, mask, kept_indices, count, keep, SELECT_BLOCK, num_warps=32)
        kept = embeds.new_empty((keep, width))
        tokens_per_frame = keys.new_empty(frames, dtype=torch.int64)
        _compact[(max(keep, frames),)](
            embeds, kept_indices, mask, kept, tokens_per_frame,
            frames, keep, cells, width, embeds.stride(0), embeds.stride(1),
            CELLS=_next_power_of_two(cells), WIDTH=_next_power_of_two(width),
        )  # fmt: skip
    return Pruned(kept, mask, tokens_per_frame)


def _next_power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()

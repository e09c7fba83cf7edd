# mypy: allow-untyped-defs
"""From samples to FFT frames, and the strided 3x3 convolutions that shorten mel frames 8 times."""

import torch
import triton
import triton.language as tl

from reelmill.kernels.conformer import FFT, HOP, MEL_FRAMES_PER_ROW, Layout


@triton.jit
def _fft_frames(
    out, samples, taper, position, first_sample, sample_count, preemphasis,
    HOP: tl.constexpr, FFT: tl.constexpr, FRAMES: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0)
    frame = tl.arange(0, FRAMES)[:, None]
    column = tl.arange(0, FFT)[None, :]
    at = (tl.load(position + row) * FRAMES + frame) * HOP - FFT // 2 + column
    inside = (at >= 0) & (at < tl.load(sample_count + row))
    source = samples + tl.load(first_sample + row) + at
    value = tl.load(source, inside, other=0.0)
    value -= preemphasis * tl.load(source - 1, inside & (at > 0), other=0.0)
    tl.store(out + (row * FRAMES + frame) * FFT + column, value * tl.load(taper + column))


def fft_frames(
    samples: torch.Tensor, layout: Layout, taper: torch.Tensor, preemphasis: float
) -> torch.Tensor:
    """`[rows * 8, FFT]` centred frames, pre-emphasised and tapered, with zeros around a window."""
    rows = len(layout.position)
    out = samples.new_empty(rows * MEL_FRAMES_PER_ROW, FFT)
    _fft_frames[(rows,)](
        out, samples, taper, layout.position, layout.first_sample, layout.samples, preemphasis,
        HOP, FFT, MEL_FRAMES_PER_ROW, num_warps=8,
    )  # fmt: skip
    return out


@triton.jit
def _first_convolutions(
    out, mel, full_weight, depthwise_weight, position, sample_count,
    HOP: tl.constexpr, BANDS: tl.constexpr, CHANNELS: tl.constexpr, BLOCK_BANDS: tl.constexpr,
):  # fmt: skip
    step = tl.program_id(0)  # in the output, which has two steps a row
    row = step // 2
    first_frame = (row - tl.load(position + row)) * 8
    frames = tl.load(sample_count + row) // HOP
    if frames == 0:  # beyond the last window
        return
    band = tl.arange(0, BLOCK_BANDS)[:, None]
    time = step - first_frame // 4 + tl.zeros_like(band)
    tap = tl.arange(0, 16)  # nine taps, the bias, and zeros
    channel = tl.arange(0, CHANNELS)[None, :]
    weight = tl.load(full_weight + tap[:, None] * CHANNELS + channel)
    total = tl.zeros((BLOCK_BANDS, CHANNELS), tl.float32)
    for outer in range(9):
        middle_time = 2 * time + outer // 3 - 1
        middle_band = 2 * band + outer % 3 - 1
        exists = (middle_time >= 0) & (middle_time < (frames + 1) // 2)
        exists = exists & (middle_band >= 0) & (middle_band < BANDS // 2)
        frame = 2 * middle_time + tap[None, :] // 3 - 1
        mel_band = 2 * middle_band + tap[None, :] % 3 - 1
        inside = exists & (tap[None, :] < 9) & (frame >= 0) & (frame < frames) & (mel_band >= 0)
        patch = tl.load(mel + (first_frame + frame) * BANDS + mel_band, inside, other=0.0)
        patch = tl.where(exists & (tap[None, :] == 9), 1.0, patch).to(weight.dtype)
        middle = tl.maximum(tl.dot(patch, weight, input_precision="ieee"), 0.0)
        total += middle * tl.load(depthwise_weight + outer * CHANNELS + channel)
    total += tl.load(depthwise_weight + 9 * CHANNELS + channel)
    target = out + (step * (BANDS // 4) + band) * CHANNELS + channel
    tl.store(target, total, band < BANDS // 4)


def first_convolutions(
    mel: torch.Tensor, layout: Layout, full_weight: torch.Tensor, depthwise_weight: torch.Tensor
) -> torch.Tensor:
    """Convolution, ReLU and depthwise convolution, without storing the large result in between.

    `[rows * 8, bands]` becomes `[rows * 2, bands / 4, channels]`. Weights come from `as_taps`.
    """
    bands = mel.shape[1]
    channels = full_weight.shape[1]
    out = full_weight.new_empty(len(mel) // 4, bands // 4, channels)
    _first_convolutions[(len(out),)](
        out, mel, full_weight, depthwise_weight, layout.position, layout.samples,
        HOP, bands, channels, max(triton.next_power_of_2(bands // 4), 16), num_warps=8,
    )  # fmt: skip
    return out


@triton.jit
def _last_convolution(
    out, values, weight, position, sample_count,
    HOP: tl.constexpr, BANDS: tl.constexpr, CHANNELS: tl.constexpr, BLOCK_BANDS: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0)
    steps = (tl.load(sample_count + row) // HOP + 3) // 4
    if steps == 0:  # beyond the last window
        return
    band = tl.arange(0, BLOCK_BANDS)[:, None]
    time = tl.load(position + row) + tl.zeros_like(band)
    channel = tl.arange(0, CHANNELS)[None, :] + tl.zeros_like(band)
    total = tl.zeros((BLOCK_BANDS, CHANNELS), tl.float32)
    for tap in tl.static_range(9):
        shift = tap // 3 - 1
        source_band = 2 * band + tap % 3 - 1
        inside = (2 * time + shift >= 0) & (2 * time + shift < steps)
        inside = inside & (source_band >= 0) & (source_band < BANDS)
        source = values + ((2 * row + shift) * BANDS + source_band) * CHANNELS + channel
        value = tl.maximum(tl.load(source, inside, other=0.0).to(tl.float32), 0.0)
        total += value * tl.load(weight + tap * CHANNELS + channel)
    total += tl.load(weight + 9 * CHANNELS + channel)
    tl.store(out + (row * (BANDS // 2) + band) * CHANNELS + channel, total, band < BANDS // 2)


def last_convolution(values: torch.Tensor, layout: Layout, weight: torch.Tensor) -> torch.Tensor:
    """ReLU and depthwise convolution, to `[rows, bands / 2, channels]`."""
    steps, bands, channels = values.shape
    out = values.new_empty(steps // 2, bands // 2, channels)
    _last_convolution[(len(out),)](
        out, values, weight, layout.position, layout.samples,
        HOP, bands, channels, triton.next_power_of_2(bands // 2), num_warps=8,
    )  # fmt: skip
    return out


def as_taps(weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    """`[channels, 1, 3, 3]` and its bias as `[16, channels]`: nine taps, the bias, and zeros."""
    taps = torch.cat([weight.flatten(1).T, bias[None]])
    return torch.nn.functional.pad(taps, (0, 0, 0, 6)).contiguous()

"""Parakeet's features and FastConformer encoder, on packed windows."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F

from reelmill.kernels.conformer import FFT, HOP, MAX_WINDOW_ROWS, MEL_FRAMES_PER_ROW, Layout
from reelmill.kernels.conformer.attention import relative_attention
from reelmill.kernels.conformer.convolution import depthwise_silu
from reelmill.kernels.conformer.subsampling import (
    as_taps,
    fft_frames,
    first_convolutions,
    last_convolution,
)
from reelmill.worker.models.layers.log_mel import mel_filters
from reelmill.worker.models.layers.weights import Weights
from reelmill.worker.models.speech.parakeet.packing import max_windows

TAPER = 400  # samples of the Hann window
PREEMPHASIS = 0.97


class ParakeetEncoder:
    def __init__(self, config: Any, weights: Weights, dtype: torch.dtype) -> None:
        """`weights` are float32, on the device, and named as below `encoder.` in a checkpoint."""
        self._layers = [f"layers.{number}" for number in range(config.num_hidden_layers)]
        self._features = _Features(config.num_mel_bins, weights["subsampling.linear.bias"].device)
        _prepare_subsampling(weights, config)
        for layer in self._layers:
            _prepare_attention(weights, f"{layer}.self_attn", config)
            _prepare_convolution(weights, f"{layer}.conv")
            for name in ("feed_forward1", "feed_forward2"):
                weights.scale(f"{layer}.{name}.linear2", 0.5)
        for name in weights:
            weights[name] = weights[name].to(dtype).contiguous()
        self._weights = weights
        self._dtype = dtype

    def __call__(self, samples: torch.Tensor, layout: Layout) -> torch.Tensor:
        """`[rows, width]`. Rows beyond the last window hold no meaning, and may be NaN."""
        hidden = self._subsample(self._features(samples, layout).to(self._dtype), layout)
        for layer in self._layers:
            hidden = self._block(layer, hidden, layout)
        return hidden

    def _subsample(self, mel: torch.Tensor, layout: Layout) -> torch.Tensor:
        weights = self._weights
        taps = [weights[f"subsampling.layers.{number}.taps"] for number in (0, 2, 5)]
        hidden = first_convolutions(mel, layout, taps[0], taps[1])
        hidden = last_convolution(weights.linear("subsampling.layers.3", hidden), layout, taps[2])
        hidden = weights.linear("subsampling.layers.6", hidden).relu_()
        return weights.linear("subsampling.linear", hidden.flatten(1))

    def _block(self, layer: str, hidden: torch.Tensor, layout: Layout) -> torch.Tensor:
        weights = self._weights
        normed = weights.norm(f"{layer}.norm_feed_forward1", hidden)
        branch = self._feed_forward(f"{layer}.feed_forward1", normed)
        normed = weights.add_and_norm(f"{layer}.norm_self_att", hidden, branch)
        branch = self._attend(f"{layer}.self_attn", normed, layout)
        normed = weights.add_and_norm(f"{layer}.norm_conv", hidden, branch)
        branch = self._convolve(f"{layer}.conv", normed, layout)
        normed = weights.add_and_norm(f"{layer}.norm_feed_forward2", hidden, branch)
        branch = self._feed_forward(f"{layer}.feed_forward2", normed)
        return weights.add_and_norm(f"{layer}.norm_out", hidden, branch)

    def _feed_forward(self, name: str, normed: torch.Tensor) -> torch.Tensor:
        wide = F.silu(self._weights.linear(f"{name}.linear1", normed), inplace=True)
        return self._weights.linear(f"{name}.linear2", wide)

    def _attend(self, name: str, normed: torch.Tensor, layout: Layout) -> torch.Tensor:
        weights = self._weights
        qkv = weights.linear(f"{name}.qkv", normed)
        attended = relative_attention(
            qkv, layout, weights[f"{name}.content_bias"], weights[f"{name}.position_keys"]
        )
        return weights.linear(f"{name}.o_proj", attended)

    def _convolve(self, name: str, normed: torch.Tensor, layout: Layout) -> torch.Tensor:
        weights = self._weights
        gated = F.glu(weights.linear(f"{name}.pointwise_conv1", normed))
        mixed = depthwise_silu(gated, layout, weights[f"{name}.taps"], weights[f"{name}.shift"])
        return weights.linear(f"{name}.pointwise_conv2", mixed)


class _Features:
    """Log-mel frames in float32, each band normalised over its own window."""

    def __init__(self, bands: int, device: torch.device) -> None:
        # Twice each, for the squares of a bin's real and imaginary parts.
        self._filters = mel_filters(FFT, bands).repeat_interleave(2, 0).to(device)
        taper = torch.hann_window(TAPER, periodic=False, device=device)
        self._taper = F.pad(taper, [(FFT - TAPER) // 2] * 2)

    def __call__(self, samples: torch.Tensor, layout: Layout) -> torch.Tensor:
        rows = len(layout.window)
        spectrum = torch.fft.rfft(fft_frames(samples, layout, self._taper, PREEMPHASIS))
        power = torch.view_as_real(spectrum).flatten(1).square_() @ self._filters
        mel = power.add_(2**-24).log_().view(rows, MEL_FRAMES_PER_ROW, -1)

        frames = (layout.samples // HOP)[:, None]
        in_row = torch.arange(MEL_FRAMES_PER_ROW, device=mel.device)
        is_real = (layout.position[:, None] * MEL_FRAMES_PER_ROW + in_row < frames)[..., None]
        windows = torch.arange(max_windows(rows), device=mel.device)
        membership = (layout.window == windows[:, None]).float()

        def window_sum(values: torch.Tensor) -> torch.Tensor:
            """For each row, the sum over its window. Unlike `index_add`, it is repeatable."""
            return (membership @ values.sum(1)).index_select(0, layout.window)

        mean = window_sum(mel.mul_(is_real)) / frames.clamp_min(1)
        centred = mel.sub_(mean[:, None]).mul_(is_real)
        deviation = (window_sum(centred.square()) / (frames - 1).clamp_min(1)).sqrt()
        return centred.div_(deviation[:, None] + 1e-5).flatten(0, 1)


def _prepare_subsampling(weights: Weights, config: Any) -> None:
    """The kernels keep channels last, where the checkpoint has them before the bands."""
    for name in (f"subsampling.layers.{number}" for number in (0, 2, 5)):
        weights[f"{name}.taps"] = as_taps(weights[f"{name}.weight"], weights[f"{name}.bias"])
    for name in (f"subsampling.layers.{number}.weight" for number in (3, 6)):
        weights[name] = weights[name].flatten(1)
    linear = weights["subsampling.linear.weight"].unflatten(
        1, (config.subsampling_conv_channels, -1)
    )
    weights["subsampling.linear.weight"] = linear.transpose(1, 2).flatten(1)
    weights.scale("subsampling.linear", config.hidden_size**0.5 if config.scale_input else 1)


def _prepare_attention(weights: Weights, name: str, config: Any) -> None:
    """Projects the relative positions once, and moves the position bias into the queries."""
    width = config.hidden_size
    projection = weights.pop(f"{name}.relative_k_proj.weight")
    distances = MAX_WINDOW_ROWS - 1 - torch.arange(2 * MAX_WINDOW_ROWS, device=projection.device)
    speeds = 1 / 10000 ** (torch.arange(0, width, 2, device=projection.device) / width)
    angles = distances[:, None] * speeds
    keys = F.linear(torch.stack([angles.sin(), angles.cos()], -1).flatten(1), projection)
    weights[f"{name}.position_keys"] = keys.unflatten(1, (config.num_attention_heads, -1))
    weights.fuse_qkv(name)
    position_bias = weights[f"{name}.bias_v"].flatten()
    weights[f"{name}.qkv.bias"][:width] += position_bias
    weights[f"{name}.content_bias"] = weights[f"{name}.bias_u"].flatten() - position_bias


def _prepare_convolution(weights: Weights, name: str) -> None:
    """Folds the batch norm into the depthwise convolution."""
    for pointwise in (f"{name}.pointwise_conv{number}.weight" for number in (1, 2)):
        weights[pointwise] = weights[pointwise].flatten(1)
    taps, bias = weights.pair(f"{name}.depthwise_conv")
    gain = weights[f"{name}.norm.weight"] / (weights[f"{name}.norm.running_var"] + 1e-5).sqrt()
    mean = weights[f"{name}.norm.running_mean"] - (0 if bias is None else bias)
    weights[f"{name}.taps"] = taps[:, 0].T * gain
    weights[f"{name}.shift"] = weights[f"{name}.norm.bias"] - mean * gain

"""Whisper-style log-mel features, batched on the encoder's device."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers.audio_utils import mel_filter_bank

from reelmill.worker.media.messages import RATE, Samples
from reelmill.worker.transfer import to_numpy

FFT = 400
HOP = 160
SAMPLES = 30 * RATE


def mel_filters(fft: int, bands: int) -> torch.Tensor:
    """`[bins, bands]`, on Slaney's scale."""
    filters = mel_filter_bank(fft // 2 + 1, bands, 0, RATE / 2, RATE, "slaney", "slaney")
    return torch.from_numpy(filters).float()


class LogMel:
    def __init__(self, bands: int, device: str) -> None:
        self._filters = mel_filters(FFT, bands).T.contiguous().to(device)
        self._taper = torch.hann_window(FFT, device=device)

    def __call__(self, clips: Sequence[Samples]) -> torch.Tensor:
        """`[clips, bands, 3000]`. Each clip is padded to 30 s, as the models were trained."""
        return _normalised(self._levels(self._padded(clips, SAMPLES)))

    def unpadded(self, clips: Sequence[Samples], multiple: int) -> torch.Tensor:
        """Each clip's frames as they would be on its own, then zeros up to a multiple of frames."""
        counts = [len(clip) // HOP for clip in clips]
        frames = -(-max(counts) // multiple) * multiple
        samples = self._padded(clips, (frames + 3) * HOP, mirrored=FFT // 2)
        device = samples.device
        ends = torch.tensor(counts).to(device, non_blocking=True)[:, None, None]
        beyond = torch.arange(frames, device=device) >= ends
        levels = self._levels(samples)[..., :frames].masked_fill_(beyond, -10)
        return _normalised(levels).masked_fill_(beyond, 0)

    def _padded(self, clips: Sequence[Samples], length: int, mirrored: int = 0) -> torch.Tensor:
        """`[clips, length]` on the device: each clip, its end mirrored, and then zeros."""
        tensors = [clip for clip in clips if isinstance(clip, torch.Tensor)]
        if len(tensors) < len(clips):
            rows = self._uploaded(list(map(to_numpy, clips)), mirrored)
        elif mirrored:
            ends = [clip[-1 - mirrored : -1].flip(0) for clip in tensors]
            rows = pad_sequence(list(map(torch.cat, zip(tensors, ends, strict=True))), True)
        else:
            rows = pad_sequence(tensors, batch_first=True)
        return torch.nn.functional.pad(rows, (0, length - rows.shape[1]))

    def _uploaded(self, clips: Sequence[np.ndarray], mirrored: int) -> torch.Tensor:
        device = self._filters.device
        longest = max(map(len, clips)) + mirrored
        staged = torch.empty(len(clips), longest, pin_memory=device.type == "cuda")
        for row, clip in zip(staged.numpy(), clips, strict=True):
            row[: len(clip)] = clip
            row[len(clip) :] = 0
            row[len(clip) : len(clip) + mirrored] = clip[-2 : -2 - mirrored : -1]
        return staged.to(device, non_blocking=True)

    def _levels(self, samples: torch.Tensor) -> torch.Tensor:
        spectrum = torch.stft(samples, FFT, HOP, window=self._taper, return_complex=True)
        power = self._filters @ spectrum[..., :-1].abs().square().contiguous()
        return power.clamp_min(1e-10).log10()


def _normalised(levels: torch.Tensor) -> torch.Tensor:
    return (torch.maximum(levels, levels.amax((1, 2), keepdim=True) - 8) + 4) / 4

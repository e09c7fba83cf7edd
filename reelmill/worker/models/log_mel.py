"""Whisper-style log-mel features, batched on the encoder's device."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from reelmill.worker.media.messages import RATE

FFT, HOP, SAMPLES = 400, 160, 30 * RATE


class LogMel:
    def __init__(self, bands: int, device: str) -> None:
        from librosa.filters import mel

        self._filters = torch.from_numpy(mel(sr=RATE, n_fft=FFT, n_mels=bands)).to(device)
        self._taper = torch.hann_window(FFT, device=device)

    def __call__(self, clips: Sequence[np.ndarray]) -> torch.Tensor:
        """`[clips, bands, 3000]`. Each clip is padded to 30 s, as the models were trained."""
        device, longest = self._filters.device, max(map(len, clips))
        staged = torch.empty(len(clips), longest, pin_memory=device.type == "cuda")
        for row, clip in zip(staged.numpy(), clips, strict=True):
            row[: len(clip)], row[len(clip) :] = clip, 0
        samples = torch.nn.functional.pad(
            staged.to(device, non_blocking=True), (0, SAMPLES - longest)
        )
        spectrum = torch.stft(samples, FFT, HOP, window=self._taper, return_complex=True)
        power = self._filters @ spectrum[..., :-1].abs().square().contiguous()
        level = power.clamp_min(1e-10).log10()
        return (torch.maximum(level, level.amax((1, 2), keepdim=True) - 8) + 4) / 4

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
        return _normalised(self._levels(self._staged(clips, SAMPLES)))

    def unpadded(self, clips: Sequence[np.ndarray], multiple: int) -> torch.Tensor:
        """Each clip's frames as they would be on its own, then zeros up to a multiple of frames."""
        counts = [len(clip) // HOP for clip in clips]
        frames = -(-max(counts) // multiple) * multiple
        samples = self._staged(clips, (frames + 3) * HOP, mirrored=FFT // 2)
        device = samples.device
        ends = torch.tensor(counts).to(device, non_blocking=True)[:, None, None]
        beyond = torch.arange(frames, device=device) >= ends
        levels = self._levels(samples)[..., :frames].masked_fill_(beyond, -10)
        return _normalised(levels).masked_fill_(beyond, 0)

    def _staged(self, clips: Sequence[np.ndarray], length: int, mirrored: int = 0) -> torch.Tensor:
        device, longest = self._filters.device, max(map(len, clips)) + mirrored
        staged = torch.empty(len(clips), longest, pin_memory=device.type == "cuda")
        for row, clip in zip(staged.numpy(), clips, strict=True):
            row[: len(clip)], row[len(clip) :] = clip, 0
            row[len(clip) : len(clip) + mirrored] = clip[-2 : -2 - mirrored : -1]
        return torch.nn.functional.pad(staged.to(device, non_blocking=True), (0, length - longest))

    def _levels(self, samples: torch.Tensor) -> torch.Tensor:
        spectrum = torch.stft(samples, FFT, HOP, window=self._taper, return_complex=True)
        power = self._filters @ spectrum[..., :-1].abs().square().contiguous()
        return power.clamp_min(1e-10).log10()


def _normalised(levels: torch.Tensor) -> torch.Tensor:
    return (torch.maximum(levels, levels.amax((1, 2), keepdim=True) - 8) + 4) / 4

"""A decoded frame as a viewer sees it: upright, in its true shape, in ordinary sRGB."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import numpy as np
from av.video.reformatter import VideoReformatter

PQ, HLG = 16, 18  # transfer characteristics, as ITU-T H.273 numbers them
WHITE_NITS = 203.0  # where HDR puts diffuse white (ITU-R BT.2408)
BT2020_LUMA = np.array([0.2627, 0.678, 0.0593], np.float32)
BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


class FrameRenderer:
    def __init__(self, pixel_aspect: Fraction | None) -> None:
        self._pixel_aspect = float(pixel_aspect or 1)
        self._scalers: dict[tuple[int, int], VideoReformatter] = {}

    def square(self, frame: Any, side: int) -> np.ndarray:
        return self._paint(frame, side, side)

    def fitted(self, frame: Any, longest: int) -> np.ndarray:
        width = frame.width * self._pixel_aspect
        scale = min(longest / max(width, frame.height), 1)
        return self._paint(frame, max(round(width * scale), 1), max(round(frame.height * scale), 1))

    def _paint(self, frame: Any, width: int, height: int) -> np.ndarray:
        transfer = int(frame.color_trc)
        clear = frame.format.name == "pal8" or any(
            part.is_alpha for part in frame.format.components
        )
        format = "rgb48le" if transfer in (PQ, HLG) else "rgba" if clear else "rgb24"
        scaler = self._scalers.setdefault((width, height), VideoReformatter())
        scaled = scaler.reformat(frame, width, height, format, interpolation="BICUBIC", threads=1)
        pixels = scaled.to_ndarray()
        if transfer in (PQ, HLG):
            pixels = _tone_mapped(pixels / np.float32(65535), transfer)
        elif clear:
            alpha = pixels[..., 3:] / np.float32(255)
            pixels = (pixels[..., :3] * alpha + 255 * (1 - alpha)).round().astype(np.uint8)
        return np.ascontiguousarray(_upright(pixels, frame))


def _upright(pixels: np.ndarray, frame: Any) -> np.ndarray:
    """FFmpeg gives a phone's rotation and a photo's EXIF orientation as one display matrix."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return pixels
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        pixels, a, d = pixels.transpose(1, 0, 2), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


def _tone_mapped(signal: np.ndarray, transfer: int) -> np.ndarray:
    """The curves are those of ITU-R BT.2100. Highlights roll off instead of clipping."""
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        nits = 10000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** 6.277395
    else:
        high = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene = np.where(signal <= 0.5, signal**2 / 3, high)
        nits = 1000 * scene * (scene @ BT2020_LUMA)[..., None] ** 0.2
    light = np.maximum(nits / WHITE_NITS @ BT2020_TO_BT709.T, 0)
    peak = np.maximum(light.max(axis=-1, keepdims=True), 0.5)
    light *= (0.5 + 0.5 * np.tanh(2 * peak - 1)) / peak
    return np.asarray((255 * light ** (1 / 2.2)).round(), np.uint8)

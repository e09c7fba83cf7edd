"""Converts a decoded frame to what a player shows: upright, with square pixels, in 8-bit sRGB."""

from __future__ import annotations

import functools
from collections import defaultdict
from fractions import Fraction
from typing import Any

import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

# The HDR transfer characteristics, as ITU-T H.273 numbers them.
PQ = 16
HLG = 18
# Its matrix coefficients: those that FFmpeg's scaler refuses, and the nearest that it takes.
UNSPECIFIED = 2
YCGCO = 8
BT2020 = 9
NEAREST_MATRIX = dict.fromkeys([3, 8, 16, 17], UNSPECIFIED) | dict.fromkeys(range(10, 16), BT2020)
YCGCO_TO_RGB = np.array([[1, 1, 1], [-1, 1, -1], [1, 0, -1]], np.float32)
WHITE_NITS = 203.0  # where HDR puts diffuse white (ITU-R BT.2408)
BT2020_LUMA = np.array([0.2627, 0.678, 0.0593], np.float32)
BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


class FrameRenderer:
    """Renders one stream's frames as `[height, width, 3]` uint8 arrays."""

    def __init__(self, pixel_aspect: Fraction | None) -> None:
        self._pixel_aspect = float(pixel_aspect or 1)
        # One for each size and method, since FFmpeg sets its scaler up anew when they change.
        self._reformatters: dict[tuple[int, int, str], VideoReformatter] = defaultdict(
            VideoReformatter
        )

    def square(self, frame: Any, side: int) -> np.ndarray:
        """Stretched to the square that a vision model takes."""
        return self._render(frame, side, side)

    def averaged(self, frame: Any, side: int) -> np.ndarray:
        """A square to compare with another, in under half the time."""
        return self._render(frame, side, side, "AREA")

    def thumbnail(self, frame: Any, max_side: int) -> np.ndarray:
        """In its own aspect ratio, and shrunk if a side is longer than `max_side` pixels."""
        display_width = frame.width * self._pixel_aspect
        scale = min(max_side / max(display_width, frame.height), 1)
        width = max(round(display_width * scale), 1)
        height = max(round(frame.height * scale), 1)
        return self._render(frame, width, height)

    def _render(self, frame: Any, width: int, height: int, method: str = "BICUBIC") -> np.ndarray:
        scale = functools.partial(self._scale, frame, width, height, method)
        transfer = int(frame.color_trc)
        if transfer in (PQ, HLG):
            signal = scale("rgb48le") / np.float32(65535)
            pixels = _tone_map(signal, transfer)
        elif frame.colorspace == YCGCO:
            pixels = _from_ycgco(scale("yuv444p"), frame.color_range)
        elif frame.format.name == "pal8" or any(part.is_alpha for part in frame.format.components):
            pixels = _over_white(scale("rgba"))
        else:
            pixels = scale("rgb24")
        return np.ascontiguousarray(_upright(pixels, frame))

    def _scale(self, frame: Any, width: int, height: int, method: str, format: str) -> np.ndarray:
        reformatter = self._reformatters[width, height, method]
        matrix = frame.colorspace
        frame.colorspace = NEAREST_MATRIX.get(matrix, matrix)
        scaled = reformatter.reformat(frame, width, height, format, interpolation=method, threads=1)
        frame.colorspace = matrix
        return scaled.to_ndarray()


def _from_ycgco(planes: np.ndarray, color_range: int) -> np.ndarray:
    values = planes.transpose(1, 2, 0) - np.array([0, 128, 128], np.float32)
    if color_range != ColorRange.JPEG:  # black is 16, and white 235
        values = (values - [16, 0, 0]) * (255 / 219)
    return np.asarray((values @ YCGCO_TO_RGB).clip(0, 255).round(), np.uint8)


def _over_white(rgba: np.ndarray) -> np.ndarray:
    alpha = rgba[..., 3:] / np.float32(255)
    return (rgba[..., :3] * alpha + 255 * (1 - alpha)).round().astype(np.uint8)


def _upright(pixels: np.ndarray, frame: Any) -> np.ndarray:
    """FFmpeg gives a phone's rotation and a photo's EXIF orientation as one display matrix."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return pixels
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()  # its first two rows
    x_scale, y_scale = a, d
    if abs(b) > abs(a):  # a quarter turn
        pixels = pixels.transpose(1, 0, 2)
        x_scale, y_scale = c, b
    return pixels[:: -1 if y_scale < 0 else 1, :: -1 if x_scale < 0 else 1]


def _tone_map(signal: np.ndarray, transfer: int) -> np.ndarray:
    """From an HDR signal in [0, 1], by the curves of ITU-R BT.2100. Highlights are compressed."""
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

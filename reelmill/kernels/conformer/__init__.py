"""FastConformer's operations on packed windows. transformers' `ParakeetEncoder` is their reference.

Windows lie end to end without padding, one row for each 80 ms. `Layout` tells each row which window
it belongs to, and every kernel masks its reads to that window.
"""

from __future__ import annotations

from typing import NamedTuple

import torch

HOP = 160  # samples between mel frames
FFT = 512
MEL_FRAMES_PER_ROW = 8
MAX_WINDOW_ROWS = 384  # 30.7 s
TILE_ROWS = 64  # queries of one attention program


class Layout(NamedTuple):
    """int32 tensors. Rows and tiles beyond the last window hold zeros."""

    window: torch.Tensor  # [rows] the window's number
    position: torch.Tensor  # [rows] the row's place in its window
    window_rows: torch.Tensor  # [rows] the window's length in rows
    first_sample: torch.Tensor  # [rows] where the window starts among the packed samples
    samples: torch.Tensor  # [rows] the window's length in samples
    tile_rows: torch.Tensor  # [tiles] the first row of each attention tile, plus 1

"""Chooses the cells of a video worth encoding, from its pixels alone.

A cell is compared with how it looked when it was last kept, not with the frame before. So slow
drift adds up until it counts, and noise does not.
"""

from __future__ import annotations

import math

import numpy as np
import torch
import torch.nn.functional as F

from reelmill.kernels.evs import kept_count, reference

PATCHES = 12  # a cell is averaged down to about this many a side, which removes sensor noise
VISIBLE = 10.0  # levels of 255 by which one of those patches must change


def visibly_changed(frames: torch.Tensor, grid: int) -> torch.Tensor:
    """The `[frames, cells]` mask for `prune="auto"`. Frames are `[side, side, 3]` uint8."""
    changes = _changes_since_kept(_distances(frames, grid, math.inf), np.array([VISIBLE]))
    return torch.from_numpy(changes[0] > VISIBLE)


def most_changed(frames: torch.Tensor, grid: int, rate: float) -> torch.Tensor:
    """The mask that keeps as many cells as EVS would at this rate."""
    distances, keep = _distances(frames, grid, 2), kept_count(len(frames), grid**2, rate)
    low, high = 0.0, float(distances.max())
    for _ in range(3):  # narrow down the highest threshold that still keeps enough
        thresholds = np.linspace(low, high, 17)
        changes = _changes_since_kept(distances, thresholds)
        enough = np.flatnonzero((changes > thresholds[:, None, None]).sum((1, 2)) >= keep)
        best = int(enough[-1]) if len(enough) else 0
        low, high = thresholds[best], thresholds[min(best + 1, 16)]
    return reference.select(torch.from_numpy(changes[best]), keep)


def _distances(frames: torch.Tensor, grid: int, norm: float) -> np.ndarray:
    """`[cells, frames, frames]`: how far each look of a cell lies from each other."""
    cell = frames.shape[1] // grid
    patch = max(cell // PATCHES, 1)
    while cell % patch:
        patch += 1
    parts = frames[:, : cell * grid, : cell * grid].permute(0, 3, 1, 2).split(16)
    small = torch.cat([F.avg_pool2d(part.float(), patch) for part in parts])
    cells = small.unflatten(2, (grid, -1)).unflatten(4, (grid, -1)).permute(2, 4, 0, 1, 3, 5)
    cells = cells.reshape(grid**2, len(frames), -1)
    return torch.cdist(cells, cells, norm, "donot_use_mm_for_euclid_dist").cpu().numpy()


def _changes_since_kept(distances: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """`[thresholds, frames, cells]`, keeping a cell whenever its change passes the threshold."""
    cells, frames, _ = distances.shape
    changes = np.full((len(thresholds), frames, cells), np.inf, np.float32)
    kept_at, each = np.zeros((len(thresholds), cells), np.intp), np.arange(cells)
    for frame in range(1, frames):
        changes[:, frame] = distances[each, frame, kept_at]
        kept_at[changes[:, frame] > thresholds[:, None]] = frame
    return changes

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
CUT = 60.0  # levels by which a new scene differs from all earlier frames, as a root mean square
SPARSE = 0.5  # change is sparse when keeping all of it takes at most this share of a rate's quota


def visibly_changed(frames: torch.Tensor, grid: int) -> torch.Tensor:
    """The `[frames, cells]` mask for `prune="auto"`. Frames are `[side, side, 3]` uint8."""
    changes = _changes_since_kept(_distances(_looks(frames, grid), math.inf))
    return torch.from_numpy(changes > VISIBLE)


def most_changed(frames: torch.Tensor, grid: int, rate: float) -> torch.Tensor:
    """The mask that keeps as many cells as EVS would at this rate.

    Whole frames are kept, since a model that sees only the busiest cells of each frame strays
    further from its unpruned answer. But where that would lose a scene, all frames get an equal
    share. And where few cells change at all, each of those comes first.
    """
    looks, keep = _looks(frames, grid), kept_count(len(frames), grid**2, rate)
    changes = _changes_since_kept(_distances(looks, math.inf))
    visible = changes > VISIBLE
    apart = np.sqrt(np.square(_distances(looks, 2)).mean(0) / looks.shape[-1])
    count = math.ceil(keep / grid**2)
    scores = changes.argsort(1).argsort(1) / grid**2  # each cell's rank in its frame, below 1
    scenes = (~np.tril(apart <= CUT, -1).any(1)).cumsum()  # how many have begun by each frame
    if scenes[-1] <= count:
        scores[_telling_frames(apart, scenes, count)] += np.arange(count, 0, -1)[:, None]
    scores[0] = np.inf
    if visible[1:].sum() <= SPARSE * (keep - grid**2):
        scores[visible] = np.inf
    return reference.select(torch.from_numpy(scores), keep)


def _telling_frames(apart: np.ndarray, scenes: np.ndarray, count: int) -> np.ndarray:
    """The frames that stand in best for all, each for those up to the next.

    A frame loses its distance from its stand-in, times the frames between them. Dynamic
    programming finds the least sum, so drift gets a frame every so often. A new scene always does.
    They come sorted by how much each differs from the one before.
    """
    last, numbers = len(apart) - 1, np.arange(len(apart))
    later = numbers - numbers[:, None]
    upto = np.where(later < 0, np.inf, (apart * later.clip(0)).cumsum(1))
    upto[scenes > scenes[:, None]] = np.inf
    least, starts = upto[0], []  # by the last frame that is stood in for
    for _ in range(count - 1):
        totals = least[:-1, None] + upto[1:]
        starts.append(totals.argmin(0) + 1)
        least = totals.min(0)
    chosen = [0]
    for start in reversed(starts):
        chosen.insert(1, start[last])
        last = start[last] - 1
    novelty = np.array([np.inf, *apart[chosen[:-1], chosen[1:]]])
    return np.array(chosen)[np.argsort(-novelty, kind="stable")]


def _looks(frames: torch.Tensor, grid: int) -> torch.Tensor:
    """`[cells, frames, values]`."""
    cell = frames.shape[1] // grid
    patch = max(cell // PATCHES, 1)
    while cell % patch:
        patch += 1
    parts = frames[:, : cell * grid, : cell * grid].permute(0, 3, 1, 2).split(16)
    small = torch.cat([F.avg_pool2d(part.float(), patch) for part in parts])
    cells = small.unflatten(2, (grid, -1)).unflatten(4, (grid, -1)).permute(2, 4, 0, 1, 3, 5)
    return cells.reshape(grid**2, len(frames), -1)


def _distances(looks: torch.Tensor, norm: float) -> np.ndarray:
    """`[cells, frames, frames]`: how far each look of a cell lies from each other."""
    return torch.cdist(looks, looks, norm, "donot_use_mm_for_euclid_dist").cpu().numpy()


def _changes_since_kept(distances: np.ndarray) -> np.ndarray:
    """`[frames, cells]`, keeping a cell whenever its change is visible."""
    cells, frames, _ = distances.shape
    changes = np.full((frames, cells), np.inf, np.float32)
    kept_at, each = np.zeros(cells, np.intp), np.arange(cells)
    for frame in range(1, frames):
        changes[frame] = distances[each, frame, kept_at]
        kept_at[changes[frame] > VISIBLE] = frame
    return changes

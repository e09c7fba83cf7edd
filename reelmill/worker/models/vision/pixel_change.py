"""Selects the cells of a video that are worth encoding, from its pixels alone.

A cell is compared with its pixels when it was last kept, not with the frame before. So slow drift
adds up until it counts, and noise does not. Differences are in levels of 255.
"""

from __future__ import annotations

import math

import numpy as np
import torch
import torch.nn.functional as F

from reelmill.kernels.evs import kept_count, reference

POOLED_SIDE = 12  # a cell is averaged down to about this many pixels a side, to remove noise
VISIBLE_CHANGE = 10.0  # a cell has changed once any pooled value differs by more
SCENE_CHANGE = 60.0  # a new scene differs from all earlier frames by more, as a root mean square
SPARSE_SHARE = 0.5  # changes are sparse if all of them take at most this share of the kept cells


def visibly_changed(frames: torch.Tensor, grid: int) -> torch.Tensor:
    """The `[frames, cells]` mask for `prune="auto"`.

    `frames` is `[frames, side, side, 3]` uint8, and a frame has `grid` cells along each side.
    """
    changes = _changes_since_kept(_pairwise_distances(_pooled_cells(frames, grid), math.inf))
    return torch.from_numpy(changes > VISIBLE_CHANGE)


def most_changed(frames: torch.Tensor, grid: int, rate: float) -> torch.Tensor:
    """The `[frames, cells]` mask that keeps as many cells as EVS would at this rate.

    It keeps whole frames, since a model that gets only the most changed cells of each frame strays
    further from its unpruned answer. But where that would lose a scene, all frames get an equal
    share. And where changes are sparse, every changed cell comes first.
    """
    cells = grid**2
    keep = kept_count(len(frames), cells, rate)
    whole_frames = math.ceil(keep / cells)
    pooled = _pooled_cells(frames, grid)
    changes = _changes_since_kept(_pairwise_distances(pooled, math.inf))
    frame_distances = np.sqrt(np.square(_pairwise_distances(pooled, 2)).mean(0) / pooled.shape[-1])
    starts_scene = ~np.tril(frame_distances <= SCENE_CHANGE, -1).any(1)
    scene_numbers = starts_scene.cumsum()

    scores = changes.argsort(1).argsort(1) / cells  # each cell's rank in its frame, below 1
    if scene_numbers[-1] <= whole_frames:
        best_frames = _representative_frames(frame_distances, scene_numbers, whole_frames)
        scores[best_frames] += np.arange(whole_frames, 0, -1)[:, None]
    scores[0] = np.inf
    visible = changes > VISIBLE_CHANGE
    if visible[1:].sum() <= SPARSE_SHARE * (keep - cells):
        scores[visible] = np.inf
    return reference.select(torch.from_numpy(scores), keep)


def _representative_frames(
    distances: np.ndarray, scene_numbers: np.ndarray, count: int
) -> np.ndarray:
    """The `count` frames that best represent the video, each up to the next of them.

    A frame's cost is its distance from its representative, times the frames between them. Dynamic
    programming finds the least total, so drift gets a frame every so often. A new scene always
    gets one. They are sorted by how much each differs from the one before, most first.
    """
    indices = np.arange(len(distances))
    gaps = indices - indices[:, None]
    # run_costs[i, j] is the cost of frame i representing frames i to j.
    run_costs = np.where(gaps < 0, np.inf, (distances * gaps.clip(0)).cumsum(1))
    run_costs[scene_numbers > scene_numbers[:, None]] = np.inf

    # Both are indexed by the last frame that the runs so far cover.
    least_costs = run_costs[0]
    run_starts = []
    for _ in range(count - 1):
        totals = least_costs[:-1, None] + run_costs[1:]
        run_starts.append(totals.argmin(0) + 1)
        least_costs = totals.min(0)

    selected = [0]
    last = len(distances) - 1
    for starts in reversed(run_starts):
        selected.insert(1, starts[last])
        last = starts[last] - 1
    differences = np.array([np.inf, *distances[selected[:-1], selected[1:]]])
    return np.array(selected)[np.argsort(-differences, kind="stable")]


def _pooled_cells(frames: torch.Tensor, grid: int) -> torch.Tensor:
    """`[cells, frames, values]`: each cell's pixels after average pooling."""
    cell_side = frames.shape[1] // grid
    kernel = max(cell_side // POOLED_SIDE, 1)
    while cell_side % kernel:
        kernel += 1
    chunks = frames[:, : cell_side * grid, : cell_side * grid].permute(0, 3, 1, 2).split(16)
    pooled = torch.cat([F.avg_pool2d(chunk.float(), kernel) for chunk in chunks])
    cells = pooled.unflatten(2, (grid, -1)).unflatten(4, (grid, -1)).permute(2, 4, 0, 1, 3, 5)
    return cells.reshape(grid**2, len(frames), -1)


def _pairwise_distances(pooled: torch.Tensor, norm: float) -> np.ndarray:
    """`[cells, frames, frames]`: each cell's distance between every two frames."""
    return torch.cdist(pooled, pooled, norm, "donot_use_mm_for_euclid_dist").cpu().numpy()


def _changes_since_kept(distances: np.ndarray) -> np.ndarray:
    """`[frames, cells]`: each cell's distance from the last frame in which it changed visibly."""
    cells, frames, _ = distances.shape
    changes = np.full((frames, cells), np.inf, np.float32)
    all_cells = np.arange(cells)
    last_kept = np.zeros(cells, np.intp)
    for frame in range(1, frames):
        changes[frame] = distances[all_cells, frame, last_kept]
        last_kept[changes[frame] > VISIBLE_CHANGE] = frame
    return changes

"""Efficient Video Sampling (arXiv 2510.14624): keep the video tokens that changed most.

A token's score is one minus its cosine to the same cell one frame earlier. Frame 0 is kept whole.
The best `kept_count` tokens stay, ties to the earlier token, in their original order.
"""

from __future__ import annotations

import torch

from reelmill.kernels import uses_triton
from reelmill.kernels.evs import reference
from reelmill.kernels.evs.reference import Pruned

__all__ = ["Pruned", "kept_count", "prune"]


def kept_count(frames: int, cells: int, rate: float) -> int:
    """How many tokens are kept when the share `rate` is pruned. At least one frame's."""
    return max(cells, int(frames * cells * (1 - rate)))


def prune(embeds: torch.Tensor, rate: float) -> Pruned:
    """Prune one video's `[frames, cells, width]` embeddings. Triton on CUDA, with no host sync."""
    if embeds.ndim != 3 or not embeds.numel() or not embeds.is_floating_point():
        raise ValueError(
            "embeds must be a non-empty floating-point tensor of [frames, cells, width], "
            f"not {embeds.dtype} of {list(embeds.shape)}"
        )
    if not 0 <= rate < 1:
        raise ValueError(f"rate must be at least 0 and below 1, not {rate}")
    keep = kept_count(embeds.shape[0], embeds.shape[1], rate)
    if uses_triton(embeds):
        from reelmill.kernels.evs import kernel

        return kernel.prune(embeds, keep)
    return reference.prune(embeds, keep)

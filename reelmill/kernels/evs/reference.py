"""EVS in plain PyTorch."""

from __future__ import annotations

from typing import NamedTuple

import torch

FIRST_FRAME_SCORE = 3.0  # above all computed scores, which lie in [0, 2]
NAN_SCORE = 2.0
SMALLEST_NORM = 1e-16  # avoids dividing by zero


class Pruned(NamedTuple):
    embeds: torch.Tensor  # [kept, width]
    mask: torch.Tensor  # [frames, cells], bool
    tokens_per_frame: torch.Tensor  # [frames], int64


def score(embeds: torch.Tensor) -> torch.Tensor:
    """`[frames, cells]` float32 scores."""
    values = embeds.float()
    squares = (values * values).sum(-1)
    dots = (values[1:] * values[:-1]).sum(-1)
    # One root of the product, so that an unchanged cell scores exactly 0 and ties are true ties.
    norms = (squares[1:] * squares[:-1]).sqrt().clamp_min(SMALLEST_NORM)
    scores = (1 - dots / norms).clamp(0, 2).nan_to_num(NAN_SCORE)
    return torch.cat([torch.full_like(squares[:1], FIRST_FRAME_SCORE), scores])


def select(scores: torch.Tensor, keep: int) -> torch.Tensor:
    """The mask of the `keep` best scores, ties to the earlier one."""
    best = scores.flatten().argsort(descending=True, stable=True)[:keep]
    mask = torch.zeros(scores.numel(), dtype=torch.bool, device=scores.device)
    return mask.index_fill_(0, best, True).view(scores.shape)


def prune(embeds: torch.Tensor, keep: int) -> Pruned:
    mask = select(score(embeds), keep)
    return Pruned(embeds[mask], mask, mask.sum(1))

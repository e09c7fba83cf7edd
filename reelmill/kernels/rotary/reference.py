"""The rotation in plain PyTorch."""

import torch


def rotate(heads: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> None:
    rotated = heads[..., : 2 * cos.shape[1]]
    cos = cos[:, None]
    sin = sin[:, None]
    low, high = rotated.float().chunk(2, dim=-1)
    rotated.copy_(torch.cat([low * cos - high * sin, high * cos + low * sin], dim=-1))

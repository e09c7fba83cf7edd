"""The rotation in plain PyTorch."""

import torch


def rotate(heads: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> None:
    cos, sin, turned = cos[:, None], sin[:, None], heads[..., : 2 * cos.shape[1]]
    low, high = turned.float().chunk(2, dim=-1)
    turned.copy_(torch.cat([low * cos - high * sin, high * cos + low * sin], dim=-1))

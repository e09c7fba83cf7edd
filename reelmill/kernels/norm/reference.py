"""The addition and the norm in plain PyTorch."""

import torch
import torch.nn.functional as F


def add_and_norm(
    hidden: torch.Tensor,
    branch: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor,
    epsilon: float,
) -> torch.Tensor:
    return F.layer_norm(hidden.add_(branch), weight.shape, weight, bias, epsilon)

"""An encoder's weights, by the names that they have in a checkpoint."""

from __future__ import annotations

import torch
import torch.nn.functional as F

from reelmill.kernels.norm import add_and_norm
from reelmill.worker.models.checkpoint import ModelError


class Weights(dict[str, torch.Tensor]):
    def __missing__(self, name: str) -> torch.Tensor:
        raise ModelError(f"the checkpoint lacks the encoder weight {name}")

    def pair(self, name: str) -> tuple[torch.Tensor, torch.Tensor | None]:
        """A layer's weight and bias."""
        return self[f"{name}.weight"], self.get(f"{name}.bias")

    def linear(self, name: str, values: torch.Tensor) -> torch.Tensor:
        return F.linear(values, *self.pair(name))

    def norm(self, name: str, values: torch.Tensor, epsilon: float = 1e-5) -> torch.Tensor:
        return F.layer_norm(values, values.shape[-1:], *self.pair(name), epsilon)

    def add_and_norm(
        self, name: str, hidden: torch.Tensor, branch: torch.Tensor, epsilon: float = 1e-5
    ) -> torch.Tensor:
        """Adds `branch` to `hidden` in place, and returns the sum's layer norm."""
        return add_and_norm(hidden, branch, self[f"{name}.weight"], self[f"{name}.bias"], epsilon)

    def scale(self, name: str, factor: float) -> None:
        """Multiplies a linear layer's output."""
        for tensor in self.pair(name):
            if tensor is not None:
                tensor.mul_(factor)

    def fuse_qkv(self, attention: str) -> None:
        """Replaces the three projections with one, named `qkv`."""
        names = [f"{attention}.{letter}_proj" for letter in "qkv"]
        weights, biases = zip(*map(self.pair, names), strict=True)
        self[f"{attention}.qkv.weight"] = torch.cat(weights)
        self[f"{attention}.qkv.bias"] = torch.cat(
            [w.new_zeros(len(w)) if b is None else b for w, b in zip(weights, biases, strict=True)]
        )
        for name in names:
            del self[f"{name}.weight"]

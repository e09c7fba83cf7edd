"""What the encoders are built from. Weights go by the names that they have in a checkpoint."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F

from reelmill.kernels.norm import add_and_norm
from reelmill.worker.models.checkpoint import ModelError


class Weights(dict[str, torch.Tensor]):
    def __missing__(self, name: str) -> torch.Tensor:
        raise ModelError(f"the checkpoint lacks the encoder weight {name}")

    def pair(self, name: str) -> tuple[torch.Tensor, torch.Tensor | None]:
        return self[f"{name}.weight"], self.get(f"{name}.bias")

    def linear(self, name: str, values: torch.Tensor) -> torch.Tensor:
        return F.linear(values, *self.pair(name))

    def norm(self, name: str, values: torch.Tensor, epsilon: float = 1e-5) -> torch.Tensor:
        return F.layer_norm(values, values.shape[-1:], *self.pair(name), epsilon)

    def add_and_norm(
        self, name: str, hidden: torch.Tensor, branch: torch.Tensor, epsilon: float = 1e-5
    ) -> torch.Tensor:
        return add_and_norm(hidden, branch, self[f"{name}.weight"], self[f"{name}.bias"], epsilon)

    def fuse_qkv(self, attention: str) -> None:
        """Replace the three projections with one, named `qkv`."""
        names = [f"{attention}.{letter}_proj" for letter in "qkv"]
        weights, biases = zip(*map(self.pair, names), strict=True)
        self[f"{attention}.qkv.weight"] = torch.cat(weights)
        self[f"{attention}.qkv.bias"] = torch.cat(
            [w.new_zeros(len(w)) if b is None else b for w, b in zip(weights, biases, strict=True)]
        )
        for name in names:
            del self[f"{name}.weight"]


def packed_attention(
    queries: list[int], keys: list[int], device: torch.device
) -> Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]:
    """Attention over `[rows, heads, width]` tensors that hold runs of these lengths, end to end."""
    even = len({*queries, *keys}) == 1
    starts = [
        torch.tensor([0, *lengths]).cumsum(0).int().to(device, non_blocking=True)
        for lengths in (queries, keys)
    ]

    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        if even:
            return _attention(*(x.unflatten(0, (len(keys), -1)) for x in (q, k, v))).flatten(0, 1)
        if q.is_cuda and q.dtype != torch.float32 and torch.cuda.is_bf16_supported(False):
            from torch.nn.attention.varlen import varlen_attn

            return varlen_attn(q, k, v, starts[0], starts[1], max(queries), max(keys))  # type: ignore[return-value]
        runs = zip(q.split(queries), k.split(keys), v.split(keys), strict=True)
        return torch.cat([_attention(*(x[None] for x in run))[0] for run in runs])

    return attend


def _attention(*qkv: torch.Tensor) -> torch.Tensor:
    q, k, v = (x.transpose(1, 2) for x in qkv)
    return F.scaled_dot_product_attention(q, k, v).transpose(1, 2)


def to_host(rows: torch.Tensor) -> torch.Tensor:
    return torch.empty(rows.shape, dtype=rows.dtype, pin_memory=rows.is_cuda).copy_(rows)

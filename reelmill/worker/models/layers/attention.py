"""Attention without a mask: over a batch, or over sequences packed without padding."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

_FASTEST_FIRST = [
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]


def fastest_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """Over `[batch, heads, rows, width]`. cuDNN plans each new shape, so shapes should recur."""
    with sdpa_kernel(_FASTEST_FIRST, set_priority=True):
        return F.scaled_dot_product_attention(q, k, v, enable_gqa=q.shape[1] != k.shape[1])


def packed_attention(
    queries: list[int], keys: list[int], device: torch.device
) -> Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]:
    """Attention over `[rows, heads, width]` tensors of concatenated sequences of these lengths."""
    same_length = len({*queries, *keys}) == 1
    starts = [
        torch.tensor([0, *lengths]).cumsum(0).int().to(device, non_blocking=True)
        for lengths in (queries, keys)
    ]

    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        if same_length:
            return _attention(*(x.unflatten(0, (len(keys), -1)) for x in (q, k, v))).flatten(0, 1)
        if q.is_cuda and q.dtype != torch.float32 and torch.cuda.is_bf16_supported(False):
            from torch.nn.attention.varlen import varlen_attn

            return varlen_attn(q, k, v, starts[0], starts[1], max(queries), max(keys))  # type: ignore[return-value]
        sequences = zip(q.split(queries), k.split(keys), v.split(keys), strict=True)
        return torch.cat([_attention(*(x[None] for x in qkv))[0] for qkv in sequences])

    return attend


def _attention(*qkv: torch.Tensor) -> torch.Tensor:
    q, k, v = (x.transpose(1, 2) for x in qkv)
    return F.scaled_dot_product_attention(q, k, v).transpose(1, 2)

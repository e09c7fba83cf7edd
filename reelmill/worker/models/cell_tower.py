"""A SigLIP vision tower that encodes only chosen cells of each frame.

A cell is the square of patches that becomes one token. At every layer a chosen cell attends to its
whole frame, in which each other cell supplies the keys and values from when it was last encoded.
With every cell chosen this is the plain tower.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from transformers.activations import ACT2FN

from reelmill.worker.models.layers import Weights


class CellTower:
    def __init__(self, config: Any, weights: dict[str, torch.Tensor], cell_patches: int) -> None:
        """`cell_patches` is the length of a cell's side, in patches."""
        self._config, self._weights, self._side = config, Weights(weights), cell_patches
        self.grid = config.image_size // config.patch_size // cell_patches
        self._activation = ACT2FN[config.hidden_act]
        for layer in range(config.num_hidden_layers):
            self._weights.fuse_qkv(f"encoder.layers.{layer}.self_attn")
        positions = self._weights["embeddings.position_embedding.weight"]
        square = positions.view(self.grid, cell_patches, self.grid, cell_patches, -1)
        self._positions = square.transpose(1, 2).reshape(self.grid**2, cell_patches**2, -1)

    def __call__(
        self, frames: torch.Tensor, mask: torch.Tensor, batch: int, check: Callable[[], None]
    ) -> torch.Tensor:
        """`[chosen, patches * width]` for uint8 frames on the device and a mask on the CPU.

        The first frame must be whole. Several videos can be joined, since each opens with a whole
        frame. `batch` frames go through a layer at once, and `check` is called before each layer.
        """
        earlier: list[torch.Tensor | None] = [None] * self._config.num_hidden_layers
        encoded = []
        for chosen in mask.any(1).nonzero()[:, 0].split(batch):
            plan = _Plan(mask[chosen], self._side**2, frames.device, carries=not mask.all())
            hidden = self._embed(frames, chosen, plan)
            for layer in range(len(earlier)):
                check()
                earlier[layer] = self._layer(
                    f"encoder.layers.{layer}", hidden, plan, earlier[layer]
                )
            encoded.append(self._norm("post_layernorm", hidden).flatten(1))
        return torch.cat(encoded)

    def _embed(self, frames: torch.Tensor, chosen: torch.Tensor, plan: _Plan) -> torch.Tensor:
        grid, side, patch = self.grid, self._side, self._config.patch_size
        used = frames[:, : grid * side * patch, : grid * side * patch]
        tiles = used.unflatten(1, (grid, side, patch)).unflatten(4, (grid, side, patch))
        frame, cell = chosen.to(frames.device, non_blocking=True)[plan.frame], plan.cell
        patches = tiles.permute(0, 1, 4, 2, 5, 7, 3, 6)[frame, cell // grid, cell % grid]
        weight, bias = self._weights.pair("embeddings.patch_embedding")
        pixels = (patches.reshape(len(cell), side**2, -1) / 127.5 - 1).to(weight.dtype)
        return F.linear(pixels, weight.flatten(1), bias) + self._positions[cell]

    def _layer(
        self, name: str, hidden: torch.Tensor, plan: _Plan, earlier: torch.Tensor | None
    ) -> torch.Tensor | None:
        """Updates `hidden`, and gives the last frame's keys and values for the next batch."""
        weights = self._weights
        heads = weights.linear(f"{name}.self_attn.qkv", self._norm(f"{name}.layer_norm1", hidden))
        heads = heads.unflatten(-1, (3, self._config.num_attention_heads, -1))
        queries, memory = heads[:, :, 0], heads[:, :, 1:]
        if not plan.whole:
            memory = torch.cat([memory[: plan.cells] if earlier is None else earlier, memory])
            memory = _rows(memory, plan.latest)
        attended = plan.attend(queries.flatten(0, 1), *memory.flatten(0, 1).unbind(1))
        hidden += weights.linear(f"{name}.self_attn.out_proj", attended.reshape(hidden.shape))
        wide = weights.linear(f"{name}.mlp.fc1", self._norm(f"{name}.layer_norm2", hidden))
        hidden += weights.linear(f"{name}.mlp.fc2", self._activation(wide))
        return memory[-plan.cells :].clone() if plan.carries else None

    def _norm(self, name: str, values: torch.Tensor) -> torch.Tensor:
        return self._weights.norm(name, values, self._config.layer_norm_eps)


def _rows(table: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    return table.flatten(1).index_select(0, index).view(len(index), *table.shape[1:])


class _Plan:
    """Who attends to whom in one batch of frames."""

    def __init__(
        self, mask: torch.Tensor, patches: int, device: torch.device, carries: bool
    ) -> None:
        frames, self.cells = mask.shape
        self.whole, self.carries = bool(mask.all()), carries
        self._counts, self._length = (mask.sum(1) * patches).tolist(), self.cells * patches
        # A block table: the earlier batch's last frame has rows 0 to cells - 1, then come ours.
        rows = torch.where(
            mask, mask.flatten().cumsum(0).view_as(mask) + self.cells - 1, torch.arange(self.cells)
        )
        query_starts = torch.tensor([0, *self._counts]).cumsum(0).int()
        key_starts = torch.arange(frames + 1, dtype=torch.int32) * self._length
        on_host = (*mask.nonzero().T, rows.cummax(0).values.flatten(), query_starts, key_starts)
        self.frame, self.cell, self.latest, *self._starts = (
            t.to(device, non_blocking=True) for t in on_host
        )

    def attend(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        """All are `[patches, heads, width]`, frame after frame."""
        if self.whole:
            return _attention(*(x.unflatten(0, (-1, self._length)) for x in (q, k, v))).flatten(
                0, 1
            )
        if q.is_cuda and q.dtype != torch.float32:
            from torch.nn.attention.varlen import varlen_attn

            queries, keys = self._starts
            return varlen_attn(q, k, v, queries, keys, max(self._counts), self._length)  # type: ignore[return-value]
        frames = zip(
            q.split(self._counts), k.split(self._length), v.split(self._length), strict=True
        )
        return torch.cat([_attention(*(x[None] for x in frame))[0] for frame in frames])


def _attention(*qkv: torch.Tensor) -> torch.Tensor:
    q, k, v = (x.transpose(1, 2) for x in qkv)
    return F.scaled_dot_product_attention(q, k, v).transpose(1, 2)

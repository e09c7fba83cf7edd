"""A vision transformer (a "tower") that encodes only the selected cells of each frame.

A cell is the square of patches that becomes one token. At every layer a selected cell attends to
its whole frame, in which each other cell supplies the keys and values from when it was last
encoded. With every cell selected this is the ordinary tower.

Weights have SigLIP's names. InternViT's additions are used where they are present: a class token,
norms on queries and keys, and a scale on each residual branch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from transformers.activations import ACT2FN

from reelmill.worker.models.layers.attention import packed_attention
from reelmill.worker.models.layers.weights import Weights


class ImageFormat(NamedTuple):
    frame_side: int  # pixels
    patch_side: int  # pixels
    mean: Sequence[float] = (0.5, 0.5, 0.5)  # by channel, for pixel values from 0 to 1
    std: Sequence[float] = (0.5, 0.5, 0.5)


class CellTower:
    def __init__(
        self, config: Any, weights: dict[str, torch.Tensor], image: ImageFormat, cell_side: int
    ) -> None:
        """`cell_side` is in patches."""
        self.grid = image.frame_side // image.patch_side // cell_side  # cells along a frame's side
        self._config = config
        self._weights = Weights(weights)
        self._cell_side = cell_side
        self._patch_side = image.patch_side
        self._activation = ACT2FN[config.hidden_act]
        for layer in range(config.num_hidden_layers):
            self._weights.fuse_qkv(f"encoder.layers.{layer}.self_attn")
        positions = self._weights["embeddings.position_embedding.weight"].squeeze(0)
        self._class_token = self._weights.get("embeddings.cls_token")
        if self._class_token is not None:
            self._class_token = self._class_token[0] + positions[0]
            positions = positions[1:]
        by_cell = positions.view(self.grid, cell_side, self.grid, cell_side, -1).transpose(1, 2)
        self._positions = by_cell.reshape(self.grid**2, cell_side**2, -1)
        mean_and_std = 255 * torch.tensor([image.mean, image.std], device=positions.device)
        self._mean, self._std = mean_and_std[:, :, None, None]

    def __call__(
        self,
        frames: torch.Tensor,
        mask: torch.Tensor,
        batch_size: int,
        check_cancelled: Callable[[], None],
    ) -> torch.Tensor:
        """`[selected cells, patches * width]` for uint8 frames on the device and a mask on the CPU.

        The first frame must be selected whole. Several videos can be concatenated, since each opens
        with a whole frame. A batch costs about as much as `batch_size` whole frames.
        `check_cancelled` is called before each layer.
        """
        # For each layer, the keys and values of the previous batch's last frame.
        kv_cache: list[torch.Tensor | None] = [None] * self._config.num_hidden_layers
        has_class_token = self._class_token is not None
        encoded = []
        batches = _split_into_batches(mask, batch_size)
        for batch in batches:
            cache_needed = batch is not batches[-1] and not mask.all()
            layout = _BatchLayout(mask[batch], self._cell_side**2, has_class_token, frames.device)
            hidden = self._embed(frames, batch, layout)
            normed = self._norm("encoder.layers.0.layer_norm1", hidden)
            for layer in range(len(kv_cache)):
                check_cancelled()
                normed, kv = self._layer(layer, hidden, normed, layout, kv_cache[layer])
                kv_cache[layer] = kv[-layout.rows_per_frame :].clone() if cache_needed else None
            if has_class_token:
                hidden = hidden[layout.patch_rows]
            if "post_layernorm.weight" in self._weights:
                hidden = self._weights.norm("post_layernorm", hidden, self._config.layer_norm_eps)
            encoded.append(hidden.view(len(layout.cell_index), -1))
        return torch.cat(encoded)

    def _embed(
        self, frames: torch.Tensor, batch: torch.Tensor, layout: _BatchLayout
    ) -> torch.Tensor:
        """One row for each patch of a selected cell, and one for each frame's class token."""
        grid = self.grid
        axis = (grid, self._cell_side, self._patch_side)
        side = grid * self._cell_side * self._patch_side
        tiles = frames[:, :side, :side].unflatten(1, axis).unflatten(4, axis)
        frame = batch.to(frames.device, non_blocking=True)[layout.frame_index]
        cell = layout.cell_index
        patches = tiles.permute(0, 1, 4, 2, 5, 7, 3, 6)[frame, cell // grid, cell % grid]
        weight, bias = self._weights.pair("embeddings.patch_embedding")
        pixels = ((patches - self._mean) / self._std).to(weight.dtype)
        pixels = pixels.reshape(len(cell), self._cell_side**2, -1)
        hidden = (F.linear(pixels, weight.flatten(1), bias) + self._positions[cell]).flatten(0, 1)
        if self._class_token is None:
            return hidden
        rows = self._class_token.repeat(len(hidden) + len(batch), 1)
        return rows.index_copy_(0, layout.patch_rows, hidden)

    def _layer(
        self,
        layer: int,
        hidden: torch.Tensor,
        normed: torch.Tensor,
        layout: _BatchLayout,
        cached_kv: torch.Tensor | None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Updates `hidden`. Returns the next layer's input, and whole frames' keys and values."""
        weights = self._weights
        name = f"encoder.layers.{layer}"
        qkv = weights.linear(f"{name}.self_attn.qkv", normed)
        for number, letter in enumerate("qk"):
            if (scale := weights.get(f"{name}.self_attn.{letter}_norm.weight")) is not None:
                part = qkv.chunk(3, -1)[number]
                part.copy_(F.rms_norm(part, scale.shape, scale, 1e-6))
        width = hidden.shape[1]
        queries = qkv[:, :width]
        kv = qkv[:, width:]
        if not layout.all_selected:
            if cached_kv is None:
                kv = kv.index_select(0, layout.kv_rows_without_cache)
            else:
                kv = torch.cat([cached_kv, kv]).index_select(0, layout.kv_rows)
        heads = self._config.num_attention_heads
        shape = (-1, heads, width // heads)
        attended = layout.attend(*(part.view(shape) for part in (queries, *kv.chunk(2, -1))))
        branch = weights.linear(f"{name}.self_attn.out_proj", attended.flatten(1))
        normed = self._add_and_norm(hidden, branch, f"{name}.lambda_1", f"{name}.layer_norm2")
        branch = weights.linear(f"{name}.mlp.fc2", self._up_project(f"{name}.mlp.fc1", normed))
        next_norm = f"encoder.layers.{layer + 1}.layer_norm1"
        return self._add_and_norm(hidden, branch, f"{name}.lambda_2", next_norm), kv

    def _up_project(self, name: str, values: torch.Tensor) -> torch.Tensor:
        """The MLP's first linear layer and its activation."""
        weight, bias = self._weights.pair(name)
        if values.is_cuda and bias is not None and self._config.hidden_act == "gelu_pytorch_tanh":
            return torch._addmm_activation(bias, values, weight.T, use_gelu=True)  # in one kernel
        return self._activation(F.linear(values, weight, bias))

    def _add_and_norm(
        self, hidden: torch.Tensor, branch: torch.Tensor, scale_name: str, norm_name: str
    ) -> torch.Tensor:
        """Adds `branch` to `hidden` in place. Returns the sum, normalised if that norm exists."""
        weights = self._weights
        if scale_name in weights:
            hidden.addcmul_(branch, weights[scale_name])
        elif f"{norm_name}.bias" in weights:
            return weights.add_and_norm(norm_name, hidden, branch, self._config.layer_norm_eps)
        else:
            hidden += branch
        return self._norm(norm_name, hidden) if f"{norm_name}.weight" in weights else hidden

    def _norm(self, name: str, values: torch.Tensor) -> torch.Tensor:
        if getattr(self._config, "norm_type", None) == "rms_norm":
            scale = self._weights[f"{name}.weight"]
            return F.rms_norm(values, scale.shape, scale, self._config.layer_norm_eps)
        return self._weights.norm(name, values, self._config.layer_norm_eps)


def frame_costs(mask: torch.Tensor) -> np.ndarray:
    """Each frame's cost as a share of a whole frame's.

    A frame with any cell selected costs at least a quarter, for the memory of its keys and values.
    """
    shares = np.asarray(mask).mean(1)
    return np.where(shares > 0, np.maximum(shares, 1 / 4), 0)


def _split_into_batches(mask: torch.Tensor, batch_size: int) -> list[torch.Tensor]:
    """The indices of frames with any cell selected, in batches that cost about `batch_size`."""
    costs = frame_costs(mask)
    frames = np.flatnonzero(costs)
    batch_numbers = np.ceil(costs.cumsum()[frames] / batch_size - 1e-6)
    batch_starts = np.flatnonzero(np.diff(batch_numbers)) + 1
    return list(map(torch.from_numpy, np.split(frames, batch_starts)))


class _BatchLayout:
    """Index tensors for one batch, whose hidden state has rows only for what is selected.

    A frame's class token, if any, is its first row and is always selected.

    frame_index, cell_index: of each selected cell.
    patch_rows: the rows that are patches and not class tokens.
    kv_rows: for every position of every frame, the row with its latest keys and values. The rows
        are those of the cached frame, followed by this batch's.
    kv_rows_without_cache: the same for a first batch, which has no cached frame.
    """

    def __init__(
        self, mask: torch.Tensor, patches_per_cell: int, has_class_token: bool, device: torch.device
    ) -> None:
        class_rows = int(has_class_token)
        selected = F.pad(mask.repeat_interleave(patches_per_cell, 1), (class_rows, 0), value=True)
        frames, self.rows_per_frame = selected.shape
        self.all_selected = bool(mask.all())
        query_lengths = selected.sum(1).tolist()
        self.attend = packed_attention(query_lengths, [self.rows_per_frame] * frames, device)
        new_rows = selected.flatten().cumsum(0).view_as(selected) - 1
        cached_rows = torch.arange(self.rows_per_frame)
        rows = torch.where(selected, new_rows + self.rows_per_frame, cached_rows)
        patch_rows = new_rows[:, class_rows:][selected[:, class_rows:]]
        on_host = (*mask.nonzero().T, rows.cummax(0).values.flatten(), patch_rows)
        self.frame_index, self.cell_index, self.kv_rows, self.patch_rows = (
            tensor.to(device, non_blocking=True) for tensor in on_host
        )
        self.kv_rows_without_cache = self.kv_rows - self.rows_per_frame

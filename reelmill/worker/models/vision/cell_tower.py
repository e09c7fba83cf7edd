"""A vision transformer that encodes only chosen cells of each frame.

A cell is the square of patches that becomes one token. At every layer a chosen cell attends to its
whole frame, in which each other cell supplies the keys and values from when it was last encoded.
With every cell chosen this is the plain tower.

Weights go by SigLIP's names. InternViT's additions are used where they are present: a class token,
norms on queries and keys, and a scale on each branch.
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


class Pixels(NamedTuple):
    side: int  # of a frame
    patch: int
    mean: Sequence[float] = (0.5, 0.5, 0.5)
    deviation: Sequence[float] = (0.5, 0.5, 0.5)


class CellTower:
    def __init__(
        self, config: Any, weights: dict[str, torch.Tensor], pixels: Pixels, cell_patches: int
    ) -> None:
        """`cell_patches` is the length of a cell's side, in patches."""
        self._config, self._weights, self._side = config, Weights(weights), cell_patches
        self.grid, self._patch = pixels.side // pixels.patch // cell_patches, pixels.patch
        self._activation = ACT2FN[config.hidden_act]
        for layer in range(config.num_hidden_layers):
            self._weights.fuse_qkv(f"encoder.layers.{layer}.self_attn")
        positions = self._weights["embeddings.position_embedding.weight"].squeeze(0)
        self._class = self._weights.get("embeddings.cls_token")
        if self._class is not None:
            self._class, positions = self._class[0] + positions[0], positions[1:]
        square = positions.view(self.grid, cell_patches, self.grid, cell_patches, -1)
        self._positions = square.transpose(1, 2).reshape(self.grid**2, cell_patches**2, -1)
        levels = 255 * torch.tensor([pixels.mean, pixels.deviation], device=positions.device)
        self._mean, self._deviation = levels[:, :, None, None]

    def __call__(
        self, frames: torch.Tensor, mask: torch.Tensor, batch: int, check: Callable[[], None]
    ) -> torch.Tensor:
        """`[chosen, patches * width]` for uint8 frames on the device and a mask on the CPU.

        The first frame must be whole. Several videos can be joined, since each opens with a whole
        frame. The work of `batch` whole frames goes through a layer at once, and `check` is called
        before each layer.
        """
        earlier: list[torch.Tensor | None] = [None] * self._config.num_hidden_layers
        encoded, passes = [], _passes(mask, batch)
        for chosen in passes:
            carries = chosen is not passes[-1] and not mask.all()
            plan = _Plan(mask[chosen], self._side**2, self._class is not None, frames.device)
            hidden = self._embed(frames, chosen, plan)
            normed = self._norm("encoder.layers.0.layer_norm1", hidden)
            for layer in range(len(earlier)):
                check()
                normed, memory = self._layer(layer, hidden, normed, plan, earlier[layer])
                earlier[layer] = memory[-plan.length :].clone() if carries else None
            hidden = hidden if self._class is None else hidden[plan.patches]
            if "post_layernorm.weight" in self._weights:
                hidden = self._weights.norm("post_layernorm", hidden, self._config.layer_norm_eps)
            encoded.append(hidden.view(len(plan.cell), -1))
        return torch.cat(encoded)

    def _embed(self, frames: torch.Tensor, chosen: torch.Tensor, plan: _Plan) -> torch.Tensor:
        grid, side, patch = self.grid, self._side, self._patch
        used = frames[:, : grid * side * patch, : grid * side * patch]
        tiles = used.unflatten(1, (grid, side, patch)).unflatten(4, (grid, side, patch))
        frame, cell = chosen.to(frames.device, non_blocking=True)[plan.frame], plan.cell
        patches = tiles.permute(0, 1, 4, 2, 5, 7, 3, 6)[frame, cell // grid, cell % grid]
        weight, bias = self._weights.pair("embeddings.patch_embedding")
        pixels = ((patches - self._mean) / self._deviation).to(weight.dtype)
        embedded = F.linear(pixels.reshape(len(cell), side**2, -1), weight.flatten(1), bias)
        hidden = (embedded + self._positions[cell]).flatten(0, 1)
        if self._class is None:
            return hidden
        return self._class.repeat(len(hidden) + len(chosen), 1).index_copy_(0, plan.patches, hidden)

    def _layer(
        self,
        layer: int,
        hidden: torch.Tensor,
        normed: torch.Tensor,
        plan: _Plan,
        earlier: torch.Tensor | None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Updates `hidden`. Gives the next layer's input, and whole frames' keys and values."""
        weights, name = self._weights, f"encoder.layers.{layer}"
        heads = weights.linear(f"{name}.self_attn.qkv", normed)
        for number, letter in enumerate("qk"):
            if (scale := weights.get(f"{name}.self_attn.{letter}_norm.weight")) is not None:
                part = heads.chunk(3, -1)[number]
                part.copy_(F.rms_norm(part, scale.shape, scale, 1e-6))
        width, count = hidden.shape[1], self._config.num_attention_heads
        queries, memory = heads[:, :width], heads[:, width:]
        if not plan.whole:
            memory = memory if earlier is None else torch.cat([earlier, memory])
            memory = memory.index_select(0, plan.latest_of_ours if earlier is None else plan.latest)
        shape = (-1, count, width // count)
        attended = plan.attend(*(x.view(shape) for x in (queries, *memory.chunk(2, -1))))
        branch = weights.linear(f"{name}.self_attn.out_proj", attended.flatten(1))
        normed = self._add(hidden, branch, f"{name}.lambda_1", f"{name}.layer_norm2")
        branch = weights.linear(f"{name}.mlp.fc2", self._widen(f"{name}.mlp.fc1", normed))
        next_norm = f"encoder.layers.{layer + 1}.layer_norm1"
        return self._add(hidden, branch, f"{name}.lambda_2", next_norm), memory

    def _widen(self, name: str, values: torch.Tensor) -> torch.Tensor:
        weight, bias = self._weights.pair(name)
        if values.is_cuda and bias is not None and self._config.hidden_act == "gelu_pytorch_tanh":
            return torch._addmm_activation(bias, values, weight.T, use_gelu=True)  # in one kernel
        return self._activation(F.linear(values, weight, bias))

    def _add(
        self, hidden: torch.Tensor, branch: torch.Tensor, scale: str, norm: str
    ) -> torch.Tensor:
        """Gives the norm of the sum, or the sum where no norm follows."""
        weights = self._weights
        if scale in weights:
            hidden.addcmul_(branch, weights[scale])
        elif f"{norm}.bias" in weights:
            return weights.add_and_norm(norm, hidden, branch, self._config.layer_norm_eps)
        else:
            hidden += branch
        return self._norm(norm, hidden) if f"{norm}.weight" in weights else hidden

    def _norm(self, name: str, values: torch.Tensor) -> torch.Tensor:
        if getattr(self._config, "norm_type", None) == "rms_norm":
            scale = self._weights[f"{name}.weight"]
            return F.rms_norm(values, scale.shape, scale, self._config.layer_norm_eps)
        return self._weights.norm(name, values, self._config.layer_norm_eps)


def work_of(mask: torch.Tensor) -> np.ndarray:
    """Each frame's share of a whole one. Its keys and values take room however few are new."""
    shares = np.asarray(mask).mean(1)
    return np.where(shares > 0, np.maximum(shares, 1 / 4), 0)


def _passes(mask: torch.Tensor, batch: int) -> list[torch.Tensor]:
    """The frames that have any cell chosen, in groups of about `batch` frames' work."""
    work = work_of(mask)
    touched = np.flatnonzero(work)
    numbers = np.ceil(work.cumsum()[touched] / batch - 1e-6)
    return list(map(torch.from_numpy, np.split(touched, np.flatnonzero(np.diff(numbers)) + 1)))


class _Plan:
    """Who attends to whom in one batch of frames. A class token opens each frame, always fresh."""

    def __init__(
        self, mask: torch.Tensor, patches: int, has_class: bool, device: torch.device
    ) -> None:
        fresh = F.pad(mask.repeat_interleave(patches, 1), (int(has_class), 0), value=True)
        frames, self.length = fresh.shape
        self.whole = bool(mask.all())
        self.attend = packed_attention(fresh.sum(1).tolist(), [self.length] * frames, device)
        # A block table: the earlier batch's last frame has rows 0 to length - 1, then come ours.
        ours = fresh.flatten().cumsum(0).view_as(fresh) - 1
        rows = torch.where(fresh, ours + self.length, torch.arange(self.length))
        of_patches = ours[:, int(has_class) :][fresh[:, int(has_class) :]]
        on_host = (*mask.nonzero().T, rows.cummax(0).values.flatten(), of_patches)
        self.frame, self.cell, self.latest, self.patches = (
            tensor.to(device, non_blocking=True) for tensor in on_host
        )
        self.latest_of_ours = self.latest - self.length  # for the batch that opens a video

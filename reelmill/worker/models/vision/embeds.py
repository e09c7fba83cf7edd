"""A vision model on the embeds route. A family adds its tower, its projector and its prompt."""

from __future__ import annotations

import asyncio
import math
from typing import NamedTuple

import numpy as np
import torch

from reelmill.kernels import evs
from reelmill.tasks.spec import JobSpec
from reelmill.worker.batcher import Batcher, BatchItem, check_wanted
from reelmill.worker.models.adapter import EmbedsAdapter
from reelmill.worker.models.protocol import EncodedFrames, PruningOptions
from reelmill.worker.models.vision import pixel_change
from reelmill.worker.models.vision.base import Vision
from reelmill.worker.models.vision.cell_tower import CellTower, work_of
from reelmill.worker.transfer import to_host

STAGED_SPANS = 8  # on the device at once


class StagedSpan(NamedTuple):
    frames: torch.Tensor  # on the device
    mask: torch.Tensor  # of the cells to encode, on the CPU
    pruning: PruningOptions
    work: int  # in whole frames


class EmbedsVision(Vision, EmbedsAdapter):
    cells: int

    def load_tower(self) -> CellTower:
        raise NotImplementedError

    def project(self, cells: torch.Tensor) -> torch.Tensor:
        """From the tower's rows to the decoder's."""
        raise NotImplementedError

    def start(self) -> None:
        self.tower = self.load_tower()
        self._batcher: Batcher[StagedSpan, EncodedFrames] = Batcher(
            "vision", self._encode, self.hardware.frame_batch, lambda span: span.work
        )
        self._staged = asyncio.Semaphore(STAGED_SPANS)
        self._stream = torch.cuda.Stream() if self.hardware.device == "cuda" else None

    async def close(self) -> None:
        await self._batcher.close()
        await super().close()

    def pruning(self, spec: JobSpec) -> PruningOptions:
        if spec.prune == "auto" or (spec.prune is None and spec.prune_by != "embeddings"):
            return PruningOptions("auto", "pixels")
        return PruningOptions(
            0.5 if spec.prune is None else spec.prune, spec.prune_by or "embeddings"
        )

    def kept_tokens(self, mask: torch.Tensor) -> int:
        return int(mask.sum())

    async def encode(self, frames: np.ndarray, pruning: PruningOptions) -> EncodedFrames:
        async with self._staged:
            return await self._batcher.submit(await asyncio.to_thread(self._stage, frames, pruning))

    def _stage(self, frames: np.ndarray, pruning: PruningOptions) -> StagedSpan:
        """On a stream of its own, so that it neither waits for the tower nor holds it up."""
        with torch.cuda.stream(self._stream):
            video = torch.from_numpy(frames).to(self.hardware.device)
            mask = self.cells_to_encode(video, pruning)
        return StagedSpan(video, mask, pruning, math.ceil(work_of(mask).sum()))

    def _encode(self, entries: list[BatchItem[StagedSpan]]) -> None:
        """The spans of several jobs share the tower. Each is pruned on its own."""
        videos, masks, *_ = zip(*(entry.item for entry in entries), strict=True)
        hidden = self.tower(
            torch.cat(videos), torch.cat(masks), self._batcher.limit, lambda: check_wanted(entries)
        )
        counts = [int(mask.sum()) for mask in masks]
        tokens = self.project(hidden).split(counts)
        for entry, embeds, mask, count in zip(entries, tokens, masks, counts, strict=True):
            rate, by = entry.item.pruning
            if by == "embeddings" and rate != "auto" and rate > 0:
                embeds, mask, _ = evs.prune(embeds.view(*mask.shape, -1), rate)
            entry.resolve(EncodedFrames(to_host(embeds), mask.cpu(), count))

    def cells_to_encode(self, frames: torch.Tensor, pruning: PruningOptions) -> torch.Tensor:
        if pruning.rate == "auto":
            return pixel_change.visibly_changed(frames, self.tower.grid)
        if pruning.by == "pixels" and pruning.rate > 0:
            return pixel_change.most_changed(frames, self.tower.grid, pruning.rate)
        return torch.ones(len(frames), self.cells, dtype=torch.bool)

"""A vision model on the embeds route. A family adds its tower, its projector and its prompt."""

from __future__ import annotations

import numpy as np
import torch

from reelmill.kernels import evs
from reelmill.tasks.spec import JobSpec
from reelmill.worker.batcher import Batcher, Ticket, check_wanted
from reelmill.worker.engines.protocol import Engine
from reelmill.worker.models import pixel_change
from reelmill.worker.models.adapter import EmbedsAdapter
from reelmill.worker.models.cell_tower import CellTower
from reelmill.worker.models.protocol import Pruning, Seen
from reelmill.worker.models.vision import Vision

Span = tuple[np.ndarray, Pruning]


class EmbedsVision(Vision, EmbedsAdapter):
    cells: int

    def load_tower(self) -> CellTower:
        raise NotImplementedError

    def project(self, cells: torch.Tensor) -> torch.Tensor:
        """From the tower's rows to the decoder's."""
        raise NotImplementedError

    def start(self, engine: Engine) -> None:
        super().start(engine)
        self.tower = self.load_tower()
        self._batcher: Batcher[Span, Seen] = Batcher(
            "vision", self._encode, self.hardware.frame_batch, lambda span: len(span[0])
        )

    async def close(self) -> None:
        await self._batcher.close()
        await super().close()

    def pruning(self, spec: JobSpec) -> Pruning:
        if spec.prune == "auto" or (spec.prune is None and spec.prune_by != "embeddings"):
            return Pruning("auto", "pixels")
        return Pruning(0.5 if spec.prune is None else spec.prune, spec.prune_by or "embeddings")

    def kept_tokens(self, mask: torch.Tensor) -> int:
        return int(mask.sum())

    async def see(self, frames: np.ndarray, pruning: Pruning) -> Seen:
        return await self._batcher.submit((frames, pruning))

    def _encode(self, tickets: list[Ticket[Span]]) -> None:
        """The spans of several jobs share the tower. Each is pruned on its own."""
        videos = [torch.from_numpy(ticket.item[0]).to(self.hardware.device) for ticket in tickets]
        masks = [
            self.cells_to_encode(video, t.item[1]) for video, t in zip(videos, tickets, strict=True)
        ]
        hidden = self.tower(
            torch.cat(videos), torch.cat(masks), self._batcher.limit, lambda: check_wanted(tickets)
        )
        counts = [int(mask.sum()) for mask in masks]
        tokens = self.project(hidden).split(counts)
        for ticket, embeds, mask, count in zip(tickets, tokens, masks, counts, strict=True):
            rate, by = ticket.item[1]
            if by == "embeddings" and rate != "auto" and rate > 0:
                embeds, mask, _ = evs.prune(embeds.view(*mask.shape, -1), rate)
            ticket.settle(Seen(embeds.cpu(), mask.cpu(), count))

    def cells_to_encode(self, frames: torch.Tensor, pruning: Pruning) -> torch.Tensor:
        if pruning.rate == "auto":
            return pixel_change.visibly_changed(frames, self.tower.grid)
        if pruning.by == "pixels" and pruning.rate > 0:
            return pixel_change.most_changed(frames, self.tower.grid, pruning.rate)
        return torch.ones(len(frames), self.cells, dtype=torch.bool)

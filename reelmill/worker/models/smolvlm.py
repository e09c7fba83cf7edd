"""SmolVLM2, on the embeds route."""

from __future__ import annotations

import datetime
from collections.abc import Sequence

import numpy as np
import torch

from reelmill.kernels import evs
from reelmill.worker.batcher import Batcher, Ticket, check_wanted
from reelmill.worker.engines.protocol import Engine, Prompt
from reelmill.worker.hardware import Hardware
from reelmill.worker.models import pixel_change
from reelmill.worker.models.adapter import EmbedsAdapter
from reelmill.worker.models.cell_tower import CellTower
from reelmill.worker.models.checkpoint import Checkpoint
from reelmill.worker.models.decoder_cache import DecoderKeys
from reelmill.worker.models.layers import Weights
from reelmill.worker.models.protocol import Pruning, Seen, Shot
from reelmill.worker.models.vocabulary import Piece

Span = tuple[np.ndarray, Pruning]


class SmolVlm(EmbedsAdapter):
    role = "vision"
    best_pruning = Pruning("auto", "pixels")
    decoder_keys = DecoderKeys(body=("model.text_model.",), head=("lm_head.",))

    def __init__(self, checkpoint: Checkpoint, hardware: Hardware) -> None:
        super().__init__(checkpoint, hardware)
        config, control = checkpoint.config, self.vocabulary.control
        self.side = config.vision_config.image_size
        self.cells = (self.side // config.vision_config.patch_size // config.scale_factor) ** 2
        self._opening, self._closing = control("<|im_start|>"), control("<end_of_utterance>")
        self._around, self._whole = control("<fake_token_around_image>"), control("<global-img>")
        self.stop_ids = tuple(dict.fromkeys([self._closing, *self.stop_ids]))

    def start(self, engine: Engine) -> None:
        super().start(engine)
        config = self.checkpoint.config
        self.tower = CellTower(
            config.vision_config, self.weights("model.vision_model."), config.scale_factor
        )
        self._connector = Weights(self.weights("model.connector.modality_projection."))
        self._batcher: Batcher[Span, Seen] = Batcher(
            "vision", self._encode, self.hardware.frame_batch, lambda span: len(span[0])
        )

    async def close(self) -> None:
        await self._batcher.close()
        await super().close()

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
        tokens = self._connector.linear("proj", hidden).split(counts)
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

    def prompt(
        self, shots: Sequence[Shot], seconds: float | None, text: str, opening: str = ""
    ) -> Prompt:
        """The wording is that of transformers' processor, on which the model was trained."""
        still = bool(shots) and seconds is None
        pieces: list[Piece] = [self._opening, "User:" if still else "User: "]
        if shots and seconds is not None:
            count, length = _in_words(len(shots)), datetime.timedelta(seconds=int(seconds))
            pieces.append(
                f"You are provided the following series of {count} frames "
                f"from a {length} [H:MM:SS] video.\n"
            )
        for shot in shots:
            pieces += [
                "" if still else _label(shot),
                self._around,
                self._whole,
                shot.embeds,
                self._around,
            ]
        pieces += [
            "\n\n" if shots and not still else "",
            text,
            self._closing,
            "\nAssistant:",
            opening,
        ]
        return self.vocabulary.lay_out(pieces, self.checkpoint.config.image_token_id)

    def shot_tokens(self, shot: Shot) -> int:
        return len(self.vocabulary.encode(_label(shot))) + 3 + len(shot.embeds)

    def count(self, texts: Sequence[str]) -> list[int]:
        return self.vocabulary.count(texts)

    def word_ids(self, text: str) -> list[int]:
        ids = dict.fromkeys(self.vocabulary.encode(f" {text}"))
        return [id for id in ids if len(word := self.text_of([id])) > 3 or word.isdigit()]

    def text_of(self, ids: list[int]) -> str:
        return self.vocabulary.decode(ids).strip()


def _label(shot: Shot) -> str:
    return f"\nFrame from {int(shot.time // 60):02}:{int(shot.time % 60):02}:"


_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"  # noqa: E501
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"


def _in_words(number: int) -> str:
    if number < 20:
        return _UNITS.split()[number]
    if number < 100:
        return _TENS.split()[number // 10 - 2] + (
            f"-{_in_words(number % 10)}" if number % 10 else ""
        )
    if number < 1000:
        return f"{_in_words(number // 100)} hundred" + (
            f" and {_in_words(number % 100)}" if number % 100 else ""
        )
    return str(number)

"""What every family's adapter starts from."""

from __future__ import annotations

from pathlib import Path
from typing import Any, ClassVar

import torch

from reelmill.worker.engines.gpu_split import Footprint
from reelmill.worker.engines.protocol import Engine, Generator
from reelmill.worker.hardware import Hardware
from reelmill.worker.models.checkpoint import Checkpoint
from reelmill.worker.models.decoder_cache import DecoderKeys, extracted_decoder
from reelmill.worker.models.vocabulary import Vocabulary

LONGEST_WINDOW = 32768


class Adapter:
    """Made cheaply, so that a worker can plan its memory before it loads any weights."""

    role: ClassVar[str]  # speech or vision
    engine: Engine

    def __init__(self, checkpoint: Checkpoint, hardware: Hardware) -> None:
        self.checkpoint, self.hardware = checkpoint, hardware
        self.name, self.revision = checkpoint.name, f"{checkpoint.revision}-{hardware.dtype}"
        self.dtype: torch.dtype = getattr(torch, hardware.dtype)
        self.vocabulary = Vocabulary(checkpoint)

    def footprint(self) -> Footprint:
        raise NotImplementedError

    def generator(self, cache: Path) -> Generator:
        raise NotImplementedError

    def start(self, engine: Engine) -> None:
        self.engine = engine

    async def close(self) -> None:
        await self.engine.close()


class EmbedsAdapter(Adapter):
    """Our encoder, and the decoder alone in the engine. For decoders with 1-D positions only."""

    decoder_keys: ClassVar[DecoderKeys]
    window: int
    stop_ids: tuple[int, ...]

    def __init__(self, checkpoint: Checkpoint, hardware: Hardware) -> None:
        super().__init__(checkpoint, hardware)
        text = checkpoint.config.text_config
        self.window = min(text.max_position_embeddings, LONGEST_WINDOW)
        stops = checkpoint.json("generation_config.json").get("eos_token_id") or text.eos_token_id
        self.stop_ids = (stops,) if isinstance(stops, int) else tuple(stops or ())

    def footprint(self) -> Footprint:
        text, size = self.checkpoint.config.text_config, self.dtype.itemsize
        decoder = self.checkpoint.parameters(*self.decoder_keys.body, *self.decoder_keys.head)
        encoder = self.checkpoint.parameters("") - decoder
        head = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
        token = 2 * text.num_hidden_layers * text.num_key_value_heads * head
        sequences = 256 if self.role == "speech" else 64
        return Footprint(
            self.name, encoder * size, decoder * size, token * self.window * size, sequences
        )

    def generator(self, cache: Path) -> Generator:
        folder = extracted_decoder(self.checkpoint, self.decoder_keys, self.stop_ids, cache)
        return Generator(folder, self.window, self.stop_ids, reuses_prefixes=self.role == "vision")

    def weights(self, *prefixes: str) -> dict[str, Any]:
        """Part of the encoder, on its device. The decoder's weights are never read here."""
        tensors = self.checkpoint.tensors(*prefixes)
        return {name: tensor.to(self.hardware.device, self.dtype) for name, tensor in tensors}

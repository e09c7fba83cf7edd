"""GLM-ASR, on the embeds route."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.activations import ACT2FN

from reelmill.kernels.rotary import rotate
from reelmill.tasks.errors import JobError
from reelmill.tasks.spec import JobSpec
from reelmill.worker.batcher import Batcher, Ticket
from reelmill.worker.engines.protocol import Engine, Prompt, Request
from reelmill.worker.media.messages import RATE
from reelmill.worker.models.adapter import EmbedsAdapter
from reelmill.worker.models.decoder_cache import DecoderKeys
from reelmill.worker.models.layers import Weights
from reelmill.worker.models.log_mel import HOP, LogMel
from reelmill.worker.models.protocol import Heard, Listening, Phrase

INSTRUCTION = "Please transcribe this audio into text"
MAX_INSTRUCTION_TOKENS = 1024
TOKENS_A_SECOND = 16  # more than any language needs, so a loop ends early
MERGED = 4  # encoder positions that make one row of the prompt
_ATTENTION = [
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]


def rows_of(samples: int) -> int:
    """How many of the encoder's rows hold real audio: 12.5 a second."""
    positions = (-(-samples // HOP) + 1) // 2
    return max(positions // MERGED, 1)


class AudioEncoder:
    """The audio tower and the projector."""

    def __init__(
        self, config: Any, tower: dict[str, torch.Tensor], projector: dict[str, torch.Tensor]
    ) -> None:
        audio = self._config = config.audio_config
        self._tower, self._projector = Weights(tower), Weights(projector)
        self._activation, self._projector_activation = (
            ACT2FN[audio.hidden_act],
            ACT2FN[config.projector_hidden_act],
        )
        for layer in range(audio.num_hidden_layers):
            self._tower.fuse_qkv(f"layers.{layer}.self_attn")
        device = tower["conv1.weight"].device
        self.features = LogMel(audio.num_mel_bins, str(device))
        self._head = audio.hidden_size // audio.num_attention_heads
        turned = int(self._head * audio.rope_parameters.get("partial_rotary_factor", 1))
        speeds = 1 / audio.rope_parameters["rope_theta"] ** (torch.arange(0, turned, 2) / turned)
        angles = (torch.arange(1500)[:, None] * speeds).to(device)
        self._cos, self._sin = angles.cos(), angles.sin()

    def __call__(self, clips: Sequence[np.ndarray]) -> list[torch.Tensor]:
        """Each clip's rows, on the CPU."""
        tower, projector = self._tower, self._projector
        hidden = self.features(clips).to(tower["conv1.weight"].dtype)
        hidden = F.gelu(F.conv1d(hidden, *tower.pair("conv1"), padding=1))
        hidden = F.gelu(F.conv1d(hidden, *tower.pair("conv2"), stride=2, padding=1))
        hidden = hidden.transpose(1, 2).contiguous()
        with sdpa_kernel(_ATTENTION, set_priority=True):
            for layer in range(self._config.num_hidden_layers):
                self._layer(f"layers.{layer}", hidden)
        counts = [rows_of(len(clip)) for clip in clips]
        real = torch.cat(
            [clip[: count * MERGED] for clip, count in zip(hidden, counts, strict=True)]
        )
        merged = tower.norm("norm", real).view(sum(counts), -1)
        rows = projector.linear(
            "linear_2", self._projector_activation(projector.linear("linear_1", merged))
        )
        host = torch.empty(rows.shape, dtype=rows.dtype, pin_memory=rows.is_cuda)
        return list(host.copy_(rows).split(counts))

    def _layer(self, name: str, hidden: torch.Tensor) -> None:
        tower, queries, keys = (
            self._tower,
            self._config.num_attention_heads,
            self._config.num_key_value_heads,
        )
        heads = tower.linear(f"{name}.self_attn.qkv", tower.norm(f"{name}.input_layernorm", hidden))
        heads = heads.unflatten(-1, (-1, self._head))
        rotate(heads[:, :, : queries + keys], self._cos, self._sin)
        q, k, v = heads.transpose(1, 2).split([queries, keys, keys], dim=1)
        attended = F.scaled_dot_product_attention(q, k, v, enable_gqa=queries != keys)
        hidden += tower.linear(f"{name}.self_attn.o_proj", attended.transpose(1, 2).flatten(2))
        wide = tower.linear(
            f"{name}.mlp.fc1", tower.norm(f"{name}.post_attention_layernorm", hidden)
        )
        hidden += tower.linear(f"{name}.mlp.fc2", self._activation(wide))


class GlmAsr(EmbedsAdapter):
    role = "speech"
    gives_embeds = True
    decoder_keys = DecoderKeys(
        # As transformers' `save_pretrained` writes it, as published, and as it is in memory.
        body=("language_model.model.model.", "language_model.model.", "model.language_model."),
        head=("language_model.lm_head.", "lm_head."),
    )

    def start(self, engine: Engine) -> None:
        super().start(engine)
        self.encoder = AudioEncoder(
            self.checkpoint.config,
            self.weights("audio_tower.", "model.audio_tower."),
            self.weights("multi_modal_projector.", "model.multi_modal_projector."),
        )
        self._batcher: Batcher[np.ndarray, torch.Tensor] = Batcher(
            "speech", self._encode, self.hardware.speech_batch
        )

    async def close(self) -> None:
        await self._batcher.close()
        await super().close()

    def check(self, spec: JobSpec) -> str | None:
        if spec.language and spec.language.lower() != "auto":
            message = f"{self.name} finds the language by itself: leave `language` out."
            raise JobError("unsupported_option", message)
        given = _instruction(
            spec.prompt if spec.resolved_task == "transcribe" else None, spec.hints
        )
        if (count := len(self.vocabulary.encode(given))) > MAX_INSTRUCTION_TOKENS:
            message = (
                f"The prompt and hints take {count} tokens; the limit is {MAX_INSTRUCTION_TOKENS}."
            )
            raise JobError("unsupported_option", message)
        return None

    async def detect_language(self, samples: np.ndarray) -> str | None:
        return None  # the model never names it

    async def hear(self, samples: np.ndarray, how: Listening) -> Heard:
        with how.timing("encode"):
            rows = await self._batcher.submit(samples)
        prompt, seconds = (
            self.prompt(rows, _instruction(how.instruction, how.hints)),
            len(samples) / RATE,
        )
        budget = how.sampling.max_tokens or 32 + int(TOKENS_A_SECOND * seconds)
        request = Request(
            prompt, how.sampling, min(budget, self.window - len(prompt.ids)), keep_raw=how.keep_raw
        )
        with how.timing("generate"):
            done = await self.engine.generate(request)
        text = _without_preamble(self.vocabulary.decode(done.ids))
        phrases = [Phrase(0, seconds, text)] if text else []
        return Heard(phrases, None, done.cut_off, len(done.ids), done.raw, rows)

    def prompt(self, rows: torch.Tensor, instruction: str) -> Prompt:
        names = ("user", "begin_of_audio", "end_of_audio", "assistant")
        user, begin, end, assistant = (self.vocabulary.control(f"<|{name}|>") for name in names)
        pieces: list[Any] = [user, "\n", begin, rows, end, user, "\n", instruction, assistant, "\n"]
        return self.vocabulary.lay_out(pieces, self.checkpoint.config.audio_token_id)

    def _encode(self, tickets: list[Ticket[np.ndarray]]) -> None:
        for ticket, rows in zip(tickets, self.encoder([t.item for t in tickets]), strict=True):
            ticket.settle(rows)


def _instruction(given: str | None, hints: tuple[str, ...]) -> str:
    terms = f"\nThese names and terms may occur: {', '.join(hints)}" if hints else ""
    return (given or INSTRUCTION) + terms


def _without_preamble(text: str) -> str:
    """The model sometimes answers: The spoken content of the audio is "..."."""
    framed = re.fullmatch(
        r"""(?s)The [a-z ]+ of the (?:input )?audio is:? (["'])(.*)\1\.?""", text.strip()
    )
    return framed[2] if framed else text.strip()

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
from reelmill.worker.engines.protocol import Prompt
from reelmill.worker.models.decoder_cache import DecoderKeys
from reelmill.worker.models.embeds_speech import EmbedsSpeech
from reelmill.worker.models.layers import Weights, to_host
from reelmill.worker.models.log_mel import HOP, LogMel

INSTRUCTION = "Please transcribe this audio into text"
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
        return list(to_host(rows).split(counts))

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


class GlmAsr(EmbedsSpeech):
    overflows_in_float16 = True
    decoder_keys = DecoderKeys(
        # As transformers' `save_pretrained` writes it, as published, and as it is in memory.
        body=("language_model.model.model.", "language_model.model.", "model.language_model."),
        head=("language_model.lm_head.", "lm_head."),
    )

    def load_encoder(self) -> AudioEncoder:
        return AudioEncoder(
            self.config,
            self.weights("audio_tower.", "model.audio_tower."),
            self.weights("multi_modal_projector.", "model.multi_modal_projector."),
        )

    def instruction(self, given: str | None, hints: tuple[str, ...]) -> str:
        terms = f"\nThese names and terms may occur: {', '.join(hints)}" if hints else ""
        return (given or INSTRUCTION) + terms

    def prompt(self, rows: torch.Tensor, instruction: str, language: str | None = None) -> Prompt:
        names = ("user", "begin_of_audio", "end_of_audio", "assistant")
        user, begin, end, assistant = (self.vocabulary.control(f"<|{name}|>") for name in names)
        pieces: list[Any] = [user, "\n", begin, rows, end, user, "\n", instruction, assistant, "\n"]
        return self.vocabulary.lay_out(pieces, self.config.audio_token_id)

    def read(self, ids: list[int], language: str | None) -> tuple[str, str | None]:
        """It never names the language, and may answer: The spoken content of the audio is "..."."""
        text = self.vocabulary.decode(ids).strip()
        framed = re.fullmatch(
            r"""(?s)The [a-z ]+ of the (?:input )?audio is:? (["'])(.*)\1\.?""", text
        )
        return framed[2] if framed else text, None

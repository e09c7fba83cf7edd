"""Whisper in vLLM, with our features and our encoder.

vLLM computes each clip's features on a host core, and runs its encoder without CUDA graphs.
"""

from __future__ import annotations

import pkgutil
import uuid
from collections.abc import Callable, Iterable
from typing import Any

import torch
from vllm.inputs.engine import mm_input, tokens_input
from vllm.model_executor.models.whisper import WhisperForConditionalGeneration
from vllm.multimodal.inputs import (
    MultiModalBatchedField,
    MultiModalFieldElem,
    MultiModalKwargsItem,
    MultiModalKwargsItems,
    PlaceholderRange,
)

ENCODER = "reelmill_encoder"  # the key in vLLM's `additional_config` that names our encoder
_ENCODER_WEIGHTS = "model.encoder."


def encoder_arguments(encoder: Callable[..., Any]) -> dict[str, Any]:
    """The engine arguments that put `Generator.encoder` in place of vLLM's."""
    ours = f"{__name__}:{WhisperWithOurEncoder.__name__}"
    return {
        "model_class_overrides": {"WhisperForConditionalGeneration": ours},
        "additional_config": {ENCODER: f"{encoder.__module__}:{encoder.__name__}"},
    }


def whisper_input(features: torch.Tensor, ids: list[int]) -> dict[str, Any]:
    """A prompt as vLLM's renderer gives it, for `[bands, 3000]` features that we computed."""
    positions = features.shape[-1] // 2
    field = MultiModalFieldElem(features, MultiModalBatchedField())
    audio = MultiModalKwargsItems({"audio": [MultiModalKwargsItem({"input_features": field})]})
    hashes = {"audio": [uuid.uuid4().hex]}
    decoder = mm_input(ids, audio, hashes, {"audio": [PlaceholderRange(0, positions)]})
    encoder = tokens_input([0] * positions)
    return {"type": "enc_dec", "encoder_prompt": encoder, "decoder_prompt": decoder}


class WhisperWithOurEncoder(WhisperForConditionalGeneration):
    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        self._make_encoder = pkgutil.resolve_name(vllm_config.additional_config[ENCODER])
        self.model.encoder = torch.nn.Identity()

    def load_weights(self, weights: Iterable[tuple[str, torch.Tensor]]) -> Any:
        device = self.model.decoder.embed_tokens.weight.device
        encoder = {}
        others = []
        for name, tensor in weights:
            if name.startswith(_ENCODER_WEIGHTS):
                encoder[name.removeprefix(_ENCODER_WEIGHTS)] = tensor.to(device, self.dtype)
            else:
                others.append((name, tensor))
        with torch.no_grad():
            self._encode = self._make_encoder(self.config, encoder)
        return super().load_weights(others)

    def embed_multimodal(self, **kwargs: Any) -> list[torch.Tensor]:
        features = kwargs["input_features"]
        features = torch.stack(features) if isinstance(features, list) else features
        batches = self._encode.batches(len(features))
        return [rows for batch in batches for rows in self._encode(features[batch]).clone()]

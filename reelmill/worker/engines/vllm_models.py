"""What vLLM knows about models that we have no adapter for."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
from vllm import ModelRegistry
from vllm.config.speech_to_text import SpeechToTextParams
from vllm.model_executor.model_loader import get_model_cls

from reelmill.tasks.errors import ReelmillError

RATE, WINDOW_SECONDS = 16000, 30


def objection(architectures: list[str], role: str) -> str:
    """Why vLLM cannot serve such a model in this role. Empty if it can."""
    served = [name for name in architectures if name in ModelRegistry.get_supported_archs()]
    if not served:
        return f"vLLM does not serve {', '.join(architectures) or 'it'}"
    try:
        model = ModelRegistry.models[served[0]].load_model_cls()
    except ImportError as error:
        return f"vLLM cannot load its code ({error})"
    if role == "speech":
        return "" if getattr(model, "supports_transcription", False) else "it does not transcribe"
    with contextlib.suppress(AttributeError, ValueError):
        if model.get_placeholder_str("video", 0):
            return ""
    return "it takes no video"


class Transcription:
    """How vLLM's own transcription route words a request to a model, and reads its answer."""

    def __init__(self, model_config: Any) -> None:
        self._config, self._model = model_config, get_model_cls(model_config)
        self._speech = self._model.get_speech_to_text_config(model_config, "transcribe")
        self.languages = set(self._model.supported_languages)
        longest = self._speech.max_audio_clip_s or WINDOW_SECONDS
        if self._speech.sample_rate != RATE or longest < WINDOW_SECONDS:
            raise ReelmillError(
                f"{model_config.model} does not take {WINDOW_SECONDS} s of {RATE} Hz sound at once"
            )

    def prompt(self, samples: np.ndarray, language: str | None) -> dict[str, Any]:
        language = self._model.validate_language(language)
        given = SpeechToTextParams(samples, self._speech, self._config, language)
        return dict(self._model.get_generation_prompt(given))

    def words(self, answer: str) -> str:
        return str(self._model.post_process_output(answer))

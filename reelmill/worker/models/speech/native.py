"""Any other speech model that vLLM serves, on the native route. vLLM words its prompt."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from reelmill.tasks.errors import JobError
from reelmill.tasks.spec import JobSpec
from reelmill.worker.engines.gpu_split import ENCODER_WORKING_BYTES, Footprint
from reelmill.worker.engines.protocol import Engine, Generator, Prompt, Request, Speech
from reelmill.worker.media.messages import RATE
from reelmill.worker.models.adapter import Adapter
from reelmill.worker.models.protocol import (
    DecodeOptions,
    Hypothesis,
    Phrase,
    primary_language,
    token_budget,
)


class NativeSpeech(Adapter):
    role = "speech"
    needs_vllm = True
    longest_window = 4096

    def footprint(self) -> Footprint:
        weights = self.checkpoint.loaded_bytes(self.dtype.itemsize, "")
        return Footprint(self.name, 0, weights, self.window_bytes(), 256, ENCODER_WORKING_BYTES)

    def generator(self, cache: Path) -> Generator:
        stops = self.read_stop_ids()
        return Generator(self.checkpoint.folder, self.engine_window, stops, native=Speech())

    def start(self, engine: Engine) -> None:
        super().start(engine)
        self._wording: Any = engine.transcription  # type: ignore[attr-defined]

    def check(self, spec: JobSpec) -> str | None:
        if spec.hints or (spec.prompt and spec.resolved_task == "transcribe"):
            message = f"{self.name} may ignore `hints` and a prompt, so they are refused."
            raise JobError("unsupported_option", message)
        if spec.language is None or spec.language.lower() == "auto":
            return None
        code = primary_language(spec.language)
        if code not in self._wording.languages:
            message = f"{self.name} does not know the language {spec.language!r}."
            raise JobError("unsupported_option", message)
        return code

    async def detect_language(self, samples: np.ndarray) -> str | None:
        return None

    async def transcribe(self, samples: np.ndarray, options: DecodeOptions) -> Hypothesis:
        prompt, seconds = Prompt([], audio=samples, language=options.language), len(samples) / RATE
        budget = token_budget(options.sampling, seconds)
        with options.timing("generate"):
            done = await self.engine.generate(
                Request(prompt, options.sampling, budget, keep_raw=options.keep_raw)
            )
        text = self._wording.words(self.vocabulary.decode(done.ids)).strip()
        phrases = [Phrase(0, seconds, text)] if text else []
        return Hypothesis(phrases, options.language, done.cut_off, len(done.ids), done.raw)

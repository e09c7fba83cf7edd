"""Whisper, on the native route: an encoder-decoder takes no prompt embeddings."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from reelmill.tasks.errors import JobError
from reelmill.tasks.settings import Settings
from reelmill.tasks.spec import JobSpec, Sampling
from reelmill.worker.engines.gpu_split import Footprint
from reelmill.worker.engines.protocol import Generator, Prompt, Request
from reelmill.worker.engines.timestamp_rules import TimestampRules
from reelmill.worker.hardware import Hardware
from reelmill.worker.media.messages import RATE
from reelmill.worker.models.adapter import Adapter
from reelmill.worker.models.checkpoint import Checkpoint
from reelmill.worker.models.preparing import prepared
from reelmill.worker.models.protocol import (
    DecodeOptions,
    Hypothesis,
    Phrase,
    primary_language,
    token_budget,
)

STAMP_SECONDS = 0.02


class Whisper(Adapter):
    role = "speech"

    def __init__(self, checkpoint: Checkpoint, hardware: Hardware, settings: Settings) -> None:
        super().__init__(checkpoint, hardware, settings)
        generation, control = checkpoint.json("generation_config.json"), self.vocabulary.control
        self._in_int8 = settings.engine == "ctranslate2"
        self.revision += "-int8" * self._in_int8
        self._window = self.config.max_target_positions
        self._languages = {
            tag.strip("<|>"): id for tag, id in generation.get("lang_to_id", {}).items()
        }
        self._codes = {id: code for code, id in self._languages.items()}
        self._rules = TimestampRules(
            end=control("<|endoftext|>"),
            start=control("<|startoftranscript|>"),
            languages=tuple(self._languages.values()),
            task=control("<|transcribe|>"),
            first_stamp=control("<|notimestamps|>") + 1,
            suppressed=tuple(generation.get("suppress_tokens") or ()),
        )

    def footprint(self) -> Footprint:
        config, size = self.config, self.dtype.itemsize
        positions = config.max_source_positions + self._window
        cache = 2 * config.decoder_layers * config.d_model * positions * size
        return Footprint(self.name, 0, self.checkpoint.loaded_bytes(size, ""), cache, 256)

    def generator(self, cache: Path) -> Generator:
        folder, converted = self.checkpoint.folder, None
        if self._in_int8:
            from reelmill.worker.engines.ctranslate2_engine import convert

            target = cache / f"ctranslate2-1-{self.checkpoint.revision}"
            converted = prepared(target, lambda draft: convert(folder, draft))
        return Generator(folder, self._window, (self._rules.end,), self._rules, converted=converted)

    def check(self, spec: JobSpec) -> str | None:
        context = self._context(
            spec.prompt if spec.resolved_task == "transcribe" else None, spec.hints
        )
        if len(context) > (limit := self._window // 2):
            message = (
                f"The prompt and hints take {len(context)} tokens; {self.name} allows {limit}."
            )
            raise JobError("unsupported_option", message)
        if spec.language is None or spec.language.lower() == "auto":
            return None if self._languages else "en"
        given = primary_language(spec.language)
        if (code := TO_LANGUAGE_CODE.get(given, given)) not in (self._languages or ["en"]):
            raise JobError(
                "unsupported_option", f"{self.name} does not know the language {spec.language!r}."
            )
        return str(code)

    async def detect_language(self, samples: np.ndarray) -> str | None:
        prompt = Prompt([self._rules.start], audio=samples)
        return self._codes[(await self.engine.generate(Request(prompt, Sampling(), 1))).ids[0]]

    async def transcribe(self, samples: np.ndarray, options: DecodeOptions) -> Hypothesis:
        """With no language given, the model names it first, in the same pass."""
        language = options.language
        if language is None and (
            options.sampling.temperature or options.hints or options.instruction
        ):
            language = await self.detect_language(samples)
        ids = [*self._context(options.instruction, options.hints), self._rules.start]
        if language and self._languages:
            ids += [self._languages[language], self._rules.task]
        seconds = len(samples) / RATE
        budget = token_budget(options.sampling, seconds) + 2 * (not language)
        request = Request(
            Prompt(ids, audio=samples),
            options.sampling,
            min(budget, self._window - len(ids)),
            keep_raw=options.keep_raw,
        )
        with options.timing("generate"):
            done = await self.engine.generate(request)
        language = language or self._codes[done.ids[0]]
        return Hypothesis(
            list(self._phrases(done.ids, seconds)), language, done.cut_off, len(done.ids), done.raw
        )

    def _context(self, instruction: str | None, hints: tuple[str, ...]) -> list[int]:
        """Whisper takes no instruction, but it does take text that came before."""
        text = " ".join(filter(None, [instruction, hints and ", ".join(hints) + "."]))  # type: ignore[list-item]
        return (
            [self.vocabulary.control("<|startofprev|>"), *self.vocabulary.encode(f" {text}")]
            if text
            else []
        )

    def _phrases(self, ids: list[int], seconds: float) -> Iterator[Phrase]:
        """The model's stamps may run past the clip, so they are clamped to it."""
        first, start, text = self._rules.first_stamp, 0.0, ""
        for is_stamp, run in itertools.groupby(ids, lambda token: token >= first):
            if not is_stamp:
                text = self.vocabulary.decode([token for token in run if token < self._rules.end])
                continue
            times = [min((token - first) * STAMP_SECONDS, seconds) for token in run]
            if text.strip():
                yield Phrase(start, times[0], text)
            start, text = times[-1], ""
        if text.strip():
            yield Phrase(start, seconds, text)

"""The `transcribe` pipeline."""

from __future__ import annotations

import asyncio
import collections
import contextlib
from collections.abc import AsyncGenerator
from dataclasses import replace

import msgspec

from reelmill.tasks.errors import JobError
from reelmill.tasks.result import Segment
from reelmill.tasks.spec import JobSpec, Sampling
from reelmill.worker.media.messages import End, SpeechWindow
from reelmill.worker.media.pool import DecoderPool
from reelmill.worker.models.protocol import DecodeOptions
from reelmill.worker.models.registry import LoadedModels
from reelmill.worker.pipelines.attempt import Attempt
from reelmill.worker.pipelines.concurrency import WindowLimiter, first_few, numbered
from reelmill.worker.pipelines.media_cache import RecordingCache
from reelmill.worker.pipelines.transcribe.retries import WindowTranscript, transcribe_window
from reelmill.worker.pipelines.transcribe.segments import joined

LANGUAGE_VOTES = 3  # windows


class Transcript(msgspec.Struct):
    segments: list[Segment]
    language: str | None
    seconds: float | None
    warnings: list[str]


class Transcriber:
    def __init__(self, models: LoadedModels, decoders: DecoderPool) -> None:
        self._model, self._decoders = models.speech[0], decoders
        self._limiter = WindowLimiter(models.hardware.speech_windows)

    async def run(self, attempt: Attempt) -> None:
        spec, result = attempt.spec, attempt.result
        options = self._decode_options(attempt, spec.prompt, spec.sampling, "raw" in spec.artifacts)
        transcript, window_transcripts = await self._transcribe(attempt, options, share=1)
        result.segments, result.text = transcript.segments, joined(transcript.segments)
        result.language, result.duration = transcript.language, transcript.seconds
        result.finish_reason = "length" if any(p.cut_off for p in window_transcripts) else "stop"
        result.usage.windows = len(window_transcripts)
        result.options |= {"channels": spec.channels, "language": transcript.language}
        attempt.warn(*transcript.warnings)
        if "raw" in spec.artifacts:
            result.artifacts["raw"] = [
                raw for window_transcript in window_transcripts for raw in window_transcript.raw
            ]
        if "embeddings" in spec.artifacts:
            result.artifacts["embeddings"] = [rows for p in window_transcripts for rows in p.embeds]

    async def transcript_for_question(
        self, attempt: Attempt, cache: RecordingCache, share: float
    ) -> Transcript:
        """The job's prompt and sampling are meant for the answer, so they are left out."""
        spec = attempt.spec
        key = ["transcript", self._model.revision, spec.start, spec.end, spec.audio_track]
        key += [spec.channels, spec.language, spec.hints]
        if (transcript := await cache.get(key, "all", Transcript)) is None:
            options = self._decode_options(attempt, None, Sampling(), keep_raw=False)
            transcript = (await self._transcribe(attempt, options, share))[0]
            await cache.put(key, "all", transcript)
        attempt.result.models.speech = self._model.name
        attempt.result.language = transcript.language
        return transcript

    def check_question(self, spec: JobSpec) -> None:
        self._model.check(spec)

    async def _transcribe(
        self, attempt: Attempt, options: DecodeOptions, share: float
    ) -> tuple[Transcript, list[WindowTranscript]]:
        attempt.result.models.speech = self._model.name
        ends: list[End] = []
        keep_embeds = (
            attempt.spec.resolved_task == "transcribe" and "embeddings" in attempt.spec.artifacts
        )

        async def transcribe(item: tuple[int, SpeechWindow]) -> WindowTranscript:
            number, window = item
            if len(first) == 1:
                return await transcribe_window(self._model, window, options, keep_embeds)
            facts = ["speech", self._model.revision, number, float(window.times[0]), window.seconds]
            window_transcript = await attempt.checkpointed(
                facts,
                WindowTranscript,
                lambda: transcribe_window(self._model, window, options, keep_embeds),
            )
            attempt.advance(share * window.progress)
            return window_transcript

        async with contextlib.aclosing(self._windows(attempt, ends)) as windows:
            first = await first_few(windows, LANGUAGE_VOTES)
            if options.language is None and (
                len(first) > 1 or (first and (options.hints or options.instruction))
            ):
                options = replace(options, language=await self._vote_on_language(first))
            window_transcripts = await self._limiter.map(transcribe, numbered(first, windows))

        attempt.result.usage.output_tokens += sum(
            window_transcript.tokens for window_transcript in window_transcripts
        )
        segments = sorted(
            (s for p in window_transcripts for s in p.segments), key=lambda s: s.start
        )
        language = options.language or (
            window_transcripts[0].language if window_transcripts else None
        )
        warnings = [*ends[0].warnings, *(text for p in window_transcripts for text in p.warnings)]
        return Transcript(segments, language, ends[0].seconds, warnings), window_transcripts

    async def _windows(
        self, attempt: Attempt, ends: list[End]
    ) -> AsyncGenerator[SpeechWindow, None]:
        async with contextlib.aclosing(self._decoders.read(attempt, "speech")) as messages:
            async for message in messages:
                if isinstance(message, End):
                    ends.append(message)
                else:
                    yield message

    async def _vote_on_language(self, windows: list[SpeechWindow]) -> str | None:
        """Each window's vote weighs as much as its speech. A lone window tells as it is heard."""
        ballots = await asyncio.gather(*(self._model.detect_language(w.samples) for w in windows))
        votes: collections.Counter[str | None] = collections.Counter()
        for language, window in zip(ballots, windows, strict=True):
            votes[language] += int(window.voiced.sum())
        return votes.most_common(1)[0][0]

    def _decode_options(
        self, attempt: Attempt, instruction: str | None, sampling: Sampling, keep_raw: bool
    ) -> DecodeOptions:
        language, hints = self._model.check(attempt.spec), attempt.spec.hints
        return DecodeOptions(language, hints, instruction, sampling, keep_raw, attempt.timing)

    def check(self, spec: JobSpec) -> None:
        self._model.check(spec)
        for option in ("prune", "prune_by", "fps", "schema"):
            if getattr(spec, option) is not None:
                message = (
                    f"`{option}` is for questions, not transcripts: give a prompt, or leave it out."
                )
                raise JobError("unsupported_option", message)
        offered = {"raw", "embeddings"} if self._model.gives_embeds else {"raw"}
        if refused := sorted(set(spec.artifacts) - offered):
            message = f"A transcript by {self._model.name} has no `{refused[0]}` artifact."
            raise JobError("unsupported_option", message)

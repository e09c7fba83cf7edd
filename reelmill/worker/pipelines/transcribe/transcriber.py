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
from reelmill.worker.media.pool import Decoders
from reelmill.worker.models.protocol import Listening, Models
from reelmill.worker.pipelines.attempt import Attempt
from reelmill.worker.pipelines.concurrency import Lanes, first_few, numbered
from reelmill.worker.pipelines.transcribe.retries import Passage, hear_whole
from reelmill.worker.pipelines.transcribe.segments import joined

LANGUAGE_VOTES = 3  # windows


class Transcript(msgspec.Struct):
    segments: list[Segment]
    language: str | None
    seconds: float | None
    warnings: list[str]


class Transcriber:
    def __init__(self, models: Models, decoders: Decoders) -> None:
        self._model, self._decoders = models.speech, decoders
        self._lanes = Lanes(models.hardware.speech_windows)

    async def run(self, attempt: Attempt) -> None:
        spec, result = attempt.spec, attempt.result
        how = self._listening(attempt, spec.prompt, spec.sampling, "raw" in spec.artifacts)
        transcript, passages = await self._transcribe(attempt, how, share=1)
        result.segments, result.text = transcript.segments, joined(transcript.segments)
        result.language, result.duration = transcript.language, transcript.seconds
        result.finish_reason = "length" if any(p.cut_off for p in passages) else "stop"
        result.usage.windows = len(passages)
        result.options |= {"channels": spec.channels, "language": transcript.language}
        attempt.warn(*transcript.warnings)
        if "raw" in spec.artifacts:
            result.artifacts["raw"] = [raw for passage in passages for raw in passage.raw]
        if "embeddings" in spec.artifacts:
            result.artifacts["embeddings"] = [rows for p in passages for rows in p.embeds]

    async def transcript_for_question(self, attempt: Attempt, share: float) -> Transcript:
        """The job's prompt and sampling are meant for the answer, so they are left out."""
        how = self._listening(attempt, None, Sampling(), keep_raw=False)
        return (await self._transcribe(attempt, how, share))[0]

    async def _transcribe(
        self, attempt: Attempt, how: Listening, share: float
    ) -> tuple[Transcript, list[Passage]]:
        attempt.result.models.speech = self._model.name
        ends: list[End] = []
        keep_embeds = (
            attempt.spec.resolved_task == "transcribe" and "embeddings" in attempt.spec.artifacts
        )

        async def hear(item: tuple[int, SpeechWindow]) -> Passage:
            number, window = item
            if len(first) == 1:
                return await hear_whole(self._model, window, how, keep_embeds)
            facts = ["speech", self._model.revision, number, float(window.times[0]), window.seconds]
            passage = await attempt.resuming(
                facts, Passage, lambda: hear_whole(self._model, window, how, keep_embeds)
            )
            attempt.advance(share * window.progress)
            return passage

        async with contextlib.aclosing(self._windows(attempt, ends)) as windows:
            first = await first_few(windows, LANGUAGE_VOTES)
            if how.language is None and (
                len(first) > 1 or (first and (how.hints or how.instruction))
            ):
                how = replace(how, language=await self._vote_on_language(first))
            passages = await self._lanes.map(hear, numbered(first, windows))

        attempt.result.usage.output_tokens += sum(passage.tokens for passage in passages)
        segments = sorted((s for p in passages for s in p.segments), key=lambda s: s.start)
        language = how.language or (passages[0].language if passages else None)
        warnings = [*ends[0].warnings, *(text for p in passages for text in p.warnings)]
        return Transcript(segments, language, ends[0].seconds, warnings), passages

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

    def _listening(
        self, attempt: Attempt, instruction: str | None, sampling: Sampling, keep_raw: bool
    ) -> Listening:
        language, hints = self._model.check(attempt.spec), attempt.spec.hints
        return Listening(language, hints, instruction, sampling, keep_raw, attempt.timing)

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

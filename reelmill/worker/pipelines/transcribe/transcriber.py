"""The `transcribe` pipeline. `Transcriber._transcribe` reads as its stages."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Awaitable, Callable
from dataclasses import replace

from reelmill.tasks.errors import JobError
from reelmill.tasks.formats.text import joined
from reelmill.tasks.spec import JobSpec, Sampling
from reelmill.worker.media.front_end import FrontEnd
from reelmill.worker.media.messages import SpeechWindow
from reelmill.worker.models.protocol import DecodeOptions
from reelmill.worker.models.registry import LoadedModels
from reelmill.worker.models.routing import Route
from reelmill.worker.pipelines.attempt import Attempt
from reelmill.worker.pipelines.concurrency import WindowLimiter, first_few, numbered
from reelmill.worker.pipelines.media_cache import RecordingCache
from reelmill.worker.pipelines.transcribe.alignment import align_words
from reelmill.worker.pipelines.transcribe.channel_names import check_channel_names, name_channels
from reelmill.worker.pipelines.transcribe.diarization import Diarizer
from reelmill.worker.pipelines.transcribe.languages import LanguageRouter
from reelmill.worker.pipelines.transcribe.retries import WindowRetrier
from reelmill.worker.pipelines.transcribe.streaming import streamed
from reelmill.worker.pipelines.transcribe.transcript import (
    Transcript,
    WindowTranscript,
    WindowWork,
    merge,
    window_transcript,
)

LANGUAGE_VOTES = 3  # windows

WindowObserver = Callable[[SpeechWindow], Awaitable[None]]


class Transcriber:
    def __init__(self, models: LoadedModels, front_end: FrontEnd) -> None:
        self._models = models
        self._front_end = front_end
        self._limiter = WindowLimiter(models.hardware.speech_windows)

    async def check(self, spec: JobSpec) -> None:
        """Raises `unsupported_option`, before the input is fetched."""
        for option in ("prune", "prune_by", "fps", "schema"):
            if spec.resolved_task == "transcribe" and getattr(spec, option) is not None:
                remedy = "give a prompt, or leave it out"
                message = f"`{option}` is for questions, not transcripts: {remedy}."
                raise JobError("unsupported_option", message)
        await self._models.speech_route(spec)
        await self._models.speaker_model(spec)

    async def run(self, attempt: Attempt) -> None:
        """Fills in the attempt's result."""
        spec = attempt.spec
        result = attempt.result
        route = await self._models.speech_route(spec)
        transcript, windows = await self._transcribe(attempt, route, share=1)
        result.segments = transcript.segments
        result.text = joined(transcript.segments)
        result.language = transcript.language
        result.duration = transcript.seconds
        result.models.speech = transcript.models
        result.finish_reason = "length" if any(window.cut_off for window in windows) else "stop"
        result.usage.windows = len(windows)
        result.options |= {"channels": spec.channels, "language": transcript.language}
        attempt.warn(*transcript.warnings)
        if "raw" in spec.artifacts:
            result.artifacts["raw"] = [raw for window in windows for raw in window.raw]
        if "embeddings" in spec.artifacts:
            result.artifacts["embeddings"] = [rows for window in windows for rows in window.embeds]

    async def transcript_for_question(
        self,
        attempt: Attempt,
        cache: RecordingCache,
        share: float,
        observe: WindowObserver | None = None,
    ) -> Transcript:
        """From the cache if it is there. `share` is its part of the job's progress.

        `observe` gets every window of speech, so with it the sound is decoded in either case.
        """
        spec = attempt.spec
        route = await self._models.speech_route(spec)
        key: list[object] = ["transcript", route.revision, spec.start, spec.end, spec.audio_track]
        key += [spec.channels, spec.language, spec.hints]
        key += ["translate"] * spec.translate + ["words"] * spec.needs_words
        key += [spec.channel_names] * bool(spec.channel_names)
        key += ["without vad"] * (not spec.vad)
        if speaker_model := await self._models.speaker_model(spec):
            key += [spec.speakers, speaker_model.revision]
        if (transcript := await cache.get(key, "all", Transcript)) is None:
            transcript, _ = await self._transcribe(attempt, route, share, observe)
            await cache.put(key, "all", transcript)
        elif observe:
            async with contextlib.aclosing(self._front_end.windows(attempt)) as windows:
                async for window in windows:
                    await observe(window)
                    attempt.advance(share * window.progress)
        attempt.result.models.speech = transcript.models or route.model.name
        attempt.result.language = transcript.language
        return transcript

    async def _transcribe(
        self, attempt: Attempt, route: Route, share: float, observe: WindowObserver | None = None
    ) -> tuple[Transcript, list[WindowTranscript]]:
        options = _decode_options(attempt, route)
        diarizer = Diarizer(attempt, await self._models.speaker_model(attempt.spec))
        await check_channel_names(attempt, self._front_end)
        # Decode, resample and level, find speech, and cut it into windows.
        async with contextlib.aclosing(self._front_end.windows(attempt)) as windows:
            first = await first_few(windows, LANGUAGE_VOTES)
            router = LanguageRouter(route, options, first)
            # Name the language, transcribe in batches across jobs, check coverage, align words.
            work: WindowWork = functools.partial(
                _transcribe_window, self._models, attempt, router, share
            )
            work = diarizer.beside(streamed(attempt, work))
            if observe:
                work = functools.partial(_observed, observe, work)
            parts = await self._limiter.map(work, numbered(first, windows))
        # Assign speakers.
        await diarizer.assign(parts)
        name_channels(parts, attempt.spec.channel_names)
        attempt.result.usage.output_tokens += sum(part.tokens for part in parts)
        return merge(parts, route, windows.end), parts


def _decode_options(attempt: Attempt, route: Route) -> DecodeOptions:
    """A question's prompt, sampling and artifacts are meant for its answer, so are left out."""
    spec = attempt.spec
    options = DecodeOptions(
        route.language,
        spec.hints,
        None,
        Sampling(),
        False,
        attempt.timing,
        translate=spec.translate,
        keep_words=spec.needs_words,
    )
    if spec.resolved_task != "transcribe":
        return options
    return replace(
        options,
        instruction=spec.prompt,
        sampling=spec.sampling,
        keep_raw="raw" in spec.artifacts,
        keep_embeds="embeddings" in spec.artifacts,
    )


async def _observed(
    observe: WindowObserver, work: WindowWork, numbered_window: tuple[int, SpeechWindow]
) -> WindowTranscript:
    await observe(numbered_window[1])
    return await work(numbered_window)


async def _transcribe_window(
    models: LoadedModels,
    attempt: Attempt,
    router: LanguageRouter,
    share: float,
    numbered_window: tuple[int, SpeechWindow],
) -> WindowTranscript:
    """With a checkpoint, unless it is the job's only window or is quicker to redo."""
    number, window = numbered_window
    route = router.route
    key = ["speech", route.revision, number, float(window.times[0]), window.seconds]
    transcript = await attempt.read_checkpoint(key, WindowTranscript)
    if transcript is None:
        retrier = WindowRetrier(router)
        parts = await retrier.transcribe(window)
        for draft, segments, *_ in parts:
            if draft.options.keep_words:
                aligner = await models.aligner_for(draft.model)
                with attempt.timing("align"):
                    await align_words(segments, draft.window, aligner, draft.hypothesis.language)
        transcript = window_transcript(parts, retrier.tokens, route)
        costly = any(part.draft.model.worth_checkpoints for part in parts)
        if costly and len(router.first_windows) > 1:
            await attempt.write_checkpoint(key, transcript)
    attempt.advance(share * window.progress)
    return transcript

"""What a question's input holds, and its text: a transcript, subtitles or a plain text file.

Neither depends on the question, so the probe, the transcript and the cepstra are cached.
"""

from __future__ import annotations

import asyncio
import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from reelmill.tasks.errors import JobError
from reelmill.tasks.result import Segment
from reelmill.worker.media.messages import Contents
from reelmill.worker.media.pool import DecoderPool
from reelmill.worker.media.text import split_into_short_lines
from reelmill.worker.models.protocol import LanguageModel, PruningOptions, VisionModel
from reelmill.worker.pipelines.ask.cepstra import Cepstra, CepstraCollector, cache_key
from reelmill.worker.pipelines.attempt import Attempt
from reelmill.worker.pipelines.media_cache import MediaCache, RecordingCache
from reelmill.worker.pipelines.transcribe.transcriber import Transcriber
from reelmill.worker.pipelines.transcribe.transcript import Transcript

# A job's progress, from 0 to 1, once its transcript is done.
PROGRESS_AFTER_TEXT = 0.2


@dataclass(frozen=True)
class MediaResources:
    """What all of a worker's questions share."""

    decoders: DecoderPool
    transcriber: Transcriber
    cache: MediaCache
    span_slots: asyncio.Semaphore  # bounds the decoded spans that wait for the encoder


@dataclass(frozen=True)
class MediaContext:
    """One job's probed input, with all that is needed to decode it."""

    resources: MediaResources
    attempt: Attempt
    cache: RecordingCache
    contents: Contents

    @property
    def fps(self) -> float:
        """Frames sampled per second of video."""
        return self.attempt.spec.fps or 1.0

    @property
    def expected_end(self) -> float:
        """In seconds, by the file's header and the job's `end`. Infinite if neither is set."""
        return min(self.contents.seconds or math.inf, self.attempt.spec.end or math.inf)

    async def decode_all(self, what: str, **options: Any) -> list[Any]:
        """All of a decoder process's messages for one request. The last is an `End`."""
        messages = self.resources.decoders.read(self.attempt, what, **options)
        return [message async for message in messages]

    def record_stream_end(self, seconds: float | None, warnings: list[str]) -> None:
        """The result's duration is that of the longest stream."""
        result = self.attempt.result
        if seconds is not None:
            result.duration = max(result.duration or 0, seconds)
        self.attempt.warn(*warnings)


@dataclass(frozen=True)
class VideoContext(MediaContext):
    """An input with a picture, and how that is encoded."""

    model: VisionModel
    pruning: PruningOptions

    @classmethod
    def of(cls, media: MediaContext, model: VisionModel) -> VideoContext:
        """Raises `unsupported_option` if the model cannot prune as the job asks."""
        pruning = model.pruning(media.attempt.spec)
        options = {"prune": pruning.rate, "prune_by": pruning.by, "fps": media.fps}
        media.attempt.result.options |= options
        return cls(media.resources, media.attempt, media.cache, media.contents, model, pruning)


class TextLine(NamedTuple):
    start: float  # seconds
    end: float
    text: str
    tokens: int  # in a prompt, with the separator before it
    has_time_label: bool = False  # whether the prompt gives its time before it

    @property
    def segment(self) -> Segment:
        return Segment(self.start, self.end, self.text)


class InputText(NamedTuple):
    lines: list[TextLine]  # in order of time
    timed: bool  # False for plain text and a still image, whose prompts name no times
    seconds: float | None = None  # where the sound or the subtitles end
    cepstra: Cepstra | None = None  # of the speech, if the job asks for chapters

    @property
    def tokens(self) -> int:
        """Without the separators between lines."""
        return sum(line.tokens - 1 for line in self.lines)


async def probe(resources: MediaResources, attempt: Attempt) -> MediaContext:
    """Finds which streams the input has, and refuses options that need one that it lacks."""
    cache = await resources.cache.of(attempt)
    key = ["contents", attempt.spec.audio_track]
    if (fields := await cache.get(key, "all", dict)) is None:
        contents, _ = [message async for message in resources.decoders.read(attempt, "contents")]
        fields = vars(contents)
        await cache.put(key, "all", fields)
    media = MediaContext(resources, attempt, cache, Contents(**fields))

    if not (media.contents.sound or media.contents.picture or media.contents.text):
        message = "The file holds no sound, picture or text. Export the recording again."
        raise JobError("unreadable_media", message)
    if attempt.spec.chapters and media.contents.still:
        raise _no_times_for_chapters("a still image")
    refused = sorted(set(attempt.spec.artifacts) - {"raw"})
    if refused and not media.contents.picture:
        message = f"The `{refused[0]}` artifact needs a picture; this file has none."
        raise JobError("unsupported_option", f"{message} Leave it out of `artifacts`.")
    return media


async def read_text(media: MediaContext, model: LanguageModel) -> InputText:
    """Reads a text or subtitle file, or transcribes the sound. Silent video has no lines."""
    if media.contents.text:
        return await _read_text_file(media, model)
    if media.contents.sound:
        return await _transcribe(media, model)
    return InputText([], timed=not media.contents.still)


def _no_times_for_chapters(kind: str) -> JobError:
    message = f"Chapters need times, and {kind} has none. Give a recording or subtitles."
    return JobError("unsupported_option", message)


async def _read_text_file(media: MediaContext, model: LanguageModel) -> InputText:
    *chunks, end = await media.decode_all("text")
    if media.attempt.spec.chapters and not chunks[0].timed:
        raise _no_times_for_chapters("plain text")
    media.record_stream_end(end.seconds, end.warnings)
    lines = sorted((line for chunk in chunks for line in chunk.lines), key=lambda line: line[0])
    return InputText(await _count_tokens(media, model, lines), chunks[0].timed, end.seconds)


async def _transcribe(media: MediaContext, model: LanguageModel) -> InputText:
    transcript, cepstra = await _read_sound(media)
    media.record_stream_end(transcript.seconds, transcript.warnings)
    lines = []
    for segment in transcript.segments:
        label = _label(segment, named=bool(media.attempt.spec.channel_names))
        for text in split_into_short_lines(segment.text):
            lines.append((segment.start, segment.end, label + text))
    timed = not media.contents.still
    return InputText(await _count_tokens(media, model, lines), timed, transcript.seconds, cepstra)


async def _read_sound(media: MediaContext) -> tuple[Transcript, Cepstra | None]:
    """Decodes once for whichever of the two is needed and not cached."""
    attempt = media.attempt
    transcribe = functools.partial(
        media.resources.transcriber.transcript_for_question,
        attempt,
        media.cache,
        PROGRESS_AFTER_TEXT,
    )
    if not attempt.spec.chapters:
        return await transcribe(), None
    key = cache_key(attempt.spec)
    if cepstra := await media.cache.get(key, "all", Cepstra):
        return await transcribe(), cepstra
    collector = CepstraCollector(attempt)
    transcript = await transcribe(collector.add)
    cepstra = await asyncio.to_thread(collector.cepstra)
    await media.cache.put(key, "all", cepstra)
    return transcript, cepstra


def _label(segment: Segment, named: bool) -> str:
    if segment.speaker:
        return f"{segment.speaker}: " if named else f"Speaker {segment.speaker}: "
    return "" if segment.channel is None else f"Channel {segment.channel}: "


async def _count_tokens(
    media: MediaContext, model: LanguageModel, lines: list[tuple[float, float, str]]
) -> list[TextLine]:
    with media.attempt.timing("tokenize"):
        counts = await asyncio.to_thread(model.count_tokens, [f" {text}" for *_, text in lines])
    return [TextLine(*line, count + 1) for line, count in zip(lines, counts, strict=True)]

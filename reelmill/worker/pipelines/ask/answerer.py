"""The `ask` pipeline. Video, sound, a still image and text all go through `Answerer.run`."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Sequence

from reelmill.tasks.errors import JobError
from reelmill.tasks.result import Segment
from reelmill.tasks.schemas import parse_answer
from reelmill.tasks.settings import Settings, public_model_name
from reelmill.tasks.spec import JobSpec
from reelmill.worker.engines.protocol import Completion
from reelmill.worker.media.pool import DecoderPool
from reelmill.worker.models.registry import LoadedModels
from reelmill.worker.pipelines.ask.artifacts import ArtifactCollector
from reelmill.worker.pipelines.ask.ask_context import AskContext
from reelmill.worker.pipelines.ask.chapters import ChapterWriter, as_text
from reelmill.worker.pipelines.ask.frame_spans import encode_frames
from reelmill.worker.pipelines.ask.kept_frames import KeptFrame, kept_frames
from reelmill.worker.pipelines.ask.media_context import (
    InputText,
    MediaContext,
    MediaResources,
    VideoContext,
    probe,
    read_text,
)
from reelmill.worker.pipelines.ask.question import Question
from reelmill.worker.pipelines.ask.requester import Requester
from reelmill.worker.pipelines.ask.token_limit import check_token_limit, within_token_limit
from reelmill.worker.pipelines.ask.views import ViewCutter
from reelmill.worker.pipelines.ask.windows import cut_into_windows
from reelmill.worker.pipelines.attempt import Attempt
from reelmill.worker.pipelines.concurrency import WindowLimiter, first_few
from reelmill.worker.pipelines.media_cache import MediaCache
from reelmill.worker.pipelines.transcribe.transcriber import Transcriber


class Answerer:
    def __init__(
        self,
        settings: Settings,
        models: LoadedModels,
        decoders: DecoderPool,
        transcriber: Transcriber,
        cache: MediaCache,
    ) -> None:
        self._models = models
        self._token_limit = settings.max_context_tokens
        self._limiter = WindowLimiter(models.hardware.ask_windows)
        span_slots = asyncio.Semaphore(models.hardware.spans)
        self._resources = MediaResources(decoders, transcriber, cache, span_slots)

    async def run(self, attempt: Attempt) -> None:
        """Fills in `attempt.result`. Frames are streamed, so a long video needs no more memory."""
        spec = attempt.spec
        artifacts = ArtifactCollector(spec)
        completion = None

        with attempt.activity.reading():  # between its uses of a decoder too
            media = await probe(self._resources, attempt)
            video, reader, writer = await self._select_models(media)
            text = await read_text(media, reader.model)
            await check_token_limit(video, text, self._token_limit)

            context = AskContext(attempt, text, video, reader, writer, self._limiter)
            question = Question(context) if (spec.prompt or "").strip() else None
            chapters = ChapterWriter(context) if spec.chapters else None
            frames = self._frames(video, text, artifacts, [*filter(None, [question, chapters])])
            windows = cut_into_windows(
                frames, text, reader.budget, spec.start or 0, lambda: _end(attempt)
            )
            first = await first_few(windows, 2)

        async with contextlib.aclosing(windows):
            if question:
                completion = await question.answer(first, windows)
                await _check_answer(attempt, completion)
            else:
                async for _ in windows:  # chapters need only the views
                    pass
        if chapters:
            attempt.result.chapters = await chapters.write(spec.start or 0, _end(attempt))
            if not question:
                _answer_with_chapters(attempt)
        if writer is not reader and writer.has_generated:
            attempt.result.models.text = writer.model.name
        attempt.result.usage.windows = len(attempt.result.segments)
        attempt.result.artifacts = artifacts.build(completion)

    def check(self, spec: JobSpec) -> None:
        """Raises `unsupported_option` before the input is fetched."""
        self._models.check_question_model(spec)

    async def _select_models(
        self, media: MediaContext
    ) -> tuple[VideoContext | None, Requester, Requester]:
        """The picture, the model that reads the input, and the one for requests of notes alone."""
        attempt = media.attempt
        text_model = self._models.text_model(attempt.spec)
        if text_model and (attempt.spec.model or not media.contents.picture):
            _leave_picture_out(media, public_model_name(text_model.name))
            attempt.result.models.text = text_model.name
            reader = Requester(text_model, attempt)
            return None, reader, reader

        vision_model = await self._models.vision_model(attempt.spec)
        attempt.result.models.vision = vision_model.name
        video = VideoContext.of(media, vision_model) if media.contents.picture else None
        reader = Requester(vision_model, attempt, vision_model.cells)
        return video, reader, Requester(text_model, attempt) if text_model else reader

    async def _frames(
        self,
        video: VideoContext | None,
        text: InputText,
        artifacts: ArtifactCollector,
        viewers: Sequence[Question | ChapterWriter],
    ) -> AsyncGenerator[list[KeptFrame], None]:
        """Yields each span's kept frames, after giving its finished views to `viewers`."""
        if video is None:
            return
        cutter = ViewCutter()
        spans = artifacts.collect(encode_frames(video))
        spans = within_token_limit(spans, video, text, self._token_limit)
        async with contextlib.aclosing(spans):
            async for span in spans:
                frames = kept_frames(span, video.model)
                views = await asyncio.to_thread(cutter.add, frames)
                if span.last:
                    views += cutter.finish(span.seconds or 0)
                for viewer in viewers:
                    await viewer.add_views(views)
                yield frames


def _end(attempt: Attempt) -> float:
    return max(attempt.result.duration or 0, attempt.spec.start or 0)


def _leave_picture_out(media: MediaContext, model: str) -> None:
    if not media.contents.picture:
        return
    if not media.contents.sound or set(media.attempt.spec.artifacts) - {"raw"}:
        message = (
            f"This job needs the picture, which {model} cannot see. Leave `model` out, and use a "
            "worker that has a vision model (REELMILL_VISION_MODEL)."
        )
        raise JobError("unsupported_option", message)
    media.attempt.warn(f"The picture was left out, since {model} is a text model.")


def _answer_with_chapters(attempt: Attempt) -> None:
    result = attempt.result
    result.text = as_text(result.chapters)
    result.segments = [Segment(each.start, each.end, each.title) for each in result.chapters]
    result.finish_reason = "stop"
    if not result.chapters:
        attempt.warn("There are no chapters, since the recording has no words and no picture.")


async def _check_answer(attempt: Attempt, completion: Completion) -> None:
    """Raises `schema_mismatch` if the job has a schema and the answer does not satisfy it."""
    result = attempt.result
    schema = attempt.spec.schema
    result.finish_reason = "length" if completion.cut_off else "stop"
    if completion.cut_off:
        message = f"The answer was cut off at {len(completion.ids)} tokens: raise `max_tokens`."
        if schema is not None:
            raise JobError("schema_mismatch", message)
        attempt.warn(message)
    elif schema is not None:
        result.data = await asyncio.to_thread(parse_answer, result.text, schema)

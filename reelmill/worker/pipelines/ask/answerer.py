"""The `ask` pipeline. Video, sound, a still image and text all take this one path."""

from __future__ import annotations

import asyncio
import contextlib
import math
from collections.abc import AsyncGenerator
from typing import Any

from reelmill.tasks.errors import JobError
from reelmill.tasks.result import Segment
from reelmill.tasks.schemas import parse_answer
from reelmill.tasks.settings import Settings
from reelmill.tasks.spec import JobSpec
from reelmill.worker.engines.protocol import Completion
from reelmill.worker.media.pool import DecoderPool
from reelmill.worker.models.protocol import PruningOptions, VisionModel
from reelmill.worker.models.registry import LoadedModels
from reelmill.worker.pipelines.ask import prompts
from reelmill.worker.pipelines.ask.media_context import MediaContext, MediaResources
from reelmill.worker.pipelines.ask.notes import QuestionRunner
from reelmill.worker.pipelines.ask.windows import Cutter, Line, Span, Window
from reelmill.worker.pipelines.attempt import Attempt
from reelmill.worker.pipelines.concurrency import WindowLimiter, first_few, numbered
from reelmill.worker.pipelines.media_cache import MediaCache
from reelmill.worker.pipelines.transcribe.transcriber import Transcriber

MAX_EMBEDDING_BYTES = 1 << 30


class Answerer:
    def __init__(
        self,
        settings: Settings,
        models: LoadedModels,
        decoders: DecoderPool,
        transcriber: Transcriber,
        cache: MediaCache,
    ) -> None:
        self._models, self._cache, self._limit = models, cache, settings.max_context_tokens
        self._resources = MediaResources(
            models, decoders, transcriber, asyncio.Semaphore(models.hardware.spans)
        )
        self._limiter = WindowLimiter(models.hardware.ask_windows)

    def check(self, spec: JobSpec) -> None:
        self._models.vision_model(spec)

    async def run(self, attempt: Attempt) -> None:
        model = self._models.vision_model(attempt.spec)
        result = attempt.result
        result.models.vision = model.name
        runner = QuestionRunner(model, self._limiter, attempt)
        room, pruning = runner.room(), model.pruning(attempt.spec)

        context = MediaContext(self._resources, attempt, await self._cache.of(attempt), pruning)
        _resolve_options(attempt, (await context.identify()).picture, pruning)
        lines = await context.lines()
        runner.timed = context.timed
        kept: list[Span] = []
        windows = self._windows(attempt, context, model, room, lines, kept)

        async with contextlib.aclosing(windows):
            first = await first_few(windows, 2)
            if len(first) == 1:
                done = await runner.answer_directly(first[0], room)
                result.text = model.text_of(done.ids).lstrip(": ")
                result.segments = [Segment(first[0].start, first[0].end, result.text)]
            else:
                result.segments = await self._limiter.map(
                    lambda item: runner.note(*item), numbered(first, windows)
                )
                done, excerpts = await runner.answer_from(result.segments, lines, room)
                result.text = model.text_of(done.ids).lstrip(": ")
                if runner.timed and attempt.spec.schema is None:
                    result.text = prompts.with_time(result.text, excerpts + result.segments)

        result.usage.windows = len(result.segments)
        result.artifacts = _artifacts(attempt.spec, kept, context, done)
        _conclude(attempt, done)

    async def _windows(
        self,
        attempt: Attempt,
        context: MediaContext,
        model: VisionModel,
        room: int,
        lines: list[Line],
        kept: list[Span],
    ) -> AsyncGenerator[Window, None]:
        """Puts into `kept` what the job's artifacts need."""
        spec, usage = attempt.spec, attempt.result.usage
        words = sum(line.tokens - 1 for line in lines)
        self._check_limit(words)
        self._check_limit(words + await context.foreseen_tokens(self._limit - words))
        cutter = Cutter(
            model,
            room,
            spec.start or 0,
            prompts.with_stamps_counted(lines) if context.timed else lines,
        )
        length = min(context.contents.seconds or math.inf, spec.end or math.inf)
        async with contextlib.aclosing(context.spans()) as spans:
            async for span in spans:
                self._check_limit(words + usage.visual_tokens_kept)
                _keep_for_artifacts(spec, span, kept)
                attempt.advance(0.2 + 0.7 * max(span.times, default=0) / length)
                for window in cutter.add(span):
                    yield window
        for window in cutter.finish(attempt.result.duration):
            yield window

    def _check_limit(self, tokens: int) -> None:
        if tokens > self._limit:
            message = (
                f"The input has at least {tokens} tokens after pruning; the limit is {self._limit}."
            )
            raise JobError("too_large", message)


def _resolve_options(attempt: Attempt, has_picture: bool, pruning: PruningOptions) -> None:
    spec = attempt.spec
    if has_picture:
        attempt.result.options |= {
            "prune": pruning.rate,
            "prune_by": pruning.by,
            "fps": spec.fps or 1.0,
        }
    elif refused := sorted(set(spec.artifacts) - {"raw"}):
        raise JobError(
            "unsupported_option",
            f"The `{refused[0]}` artifact needs a picture; this file has none.",
        )


def _keep_for_artifacts(spec: JobSpec, span: Span, kept: list[Span]) -> None:
    if span.times and "embeddings" in spec.artifacts:
        kept.append(span)
        if sum(each.embeds.nbytes for each in kept) > MAX_EMBEDDING_BYTES:
            raise JobError(
                "too_large",
                "The `embeddings` artifact would pass 1 GiB: prune more, or choose a span.",
            )
    elif span.times and {"mask", "times"} & set(spec.artifacts):
        kept.append(Span(span.times, mask=span.mask))


def _artifacts(
    spec: JobSpec, kept: list[Span], context: MediaContext, done: Completion
) -> dict[str, Any]:
    def joined(field: str) -> Any:
        import torch

        return torch.cat([getattr(span, field) for span in kept]) if kept else None

    def frames() -> Any:
        from PIL import Image

        return [Image.fromarray(picture) for picture in context.pictures]

    makers = {
        "embeddings": lambda: joined("embeds"),
        "mask": lambda: joined("mask"),
        "times": lambda: [float(time) for span in kept for time in span.times],
        "frames": frames,
        "raw": lambda: done.raw,
    }
    return {name: makers[name]() for name in spec.artifacts}


def _conclude(attempt: Attempt, done: Completion) -> None:
    result, schema = attempt.result, attempt.spec.schema
    result.finish_reason = "length" if done.cut_off else "stop"
    if done.cut_off:
        message = f"The answer was cut off at {len(done.ids)} tokens: raise `max_tokens`."
        if schema is not None:
            raise JobError("schema_mismatch", message)
        attempt.warn(message)
    elif schema is not None:
        result.data = parse_answer(result.text, schema)

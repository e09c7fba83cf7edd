"""An answer's moments: the frames and words that it rests on. No time is the model's."""

from __future__ import annotations

from reelmill.tasks.result import Moment
from reelmill.worker.pipelines.ask import prompts
from reelmill.worker.pipelines.ask.frame_search import FrameSearch, SeenMatch
from reelmill.worker.pipelines.ask.keywords import Keywords
from reelmill.worker.pipelines.ask.passages import PassageIndex
from reelmill.worker.pipelines.ask.relevance import Relevance
from reelmill.worker.pipelines.ask.requester import Requester
from reelmill.worker.pipelines.concurrency import WindowLimiter, numbered

MAX_MOMENTS = 5
MAX_SEEN_MOMENTS = 3  # each needs a description
DESCRIPTION_TOKENS = 40
OUTRANKS_FRAMES = 0.75  # a passage with this share of the question's terms comes before any frame


async def find_moments(
    question: str,
    answer: str,
    passages: PassageIndex,
    frames: FrameSearch | None,
    reader: Requester,
    limiter: WindowLimiter,
) -> list[Moment]:
    """Best first. With an empty `answer`, the question alone decides."""
    spoken = passages.matches(answer, MAX_MOMENTS)
    strong = [each.moment for each in spoken if each.question_share >= OUTRANKS_FRAMES]
    weak = [each.moment for each in spoken if each.question_share < OUTRANKS_FRAMES]
    seen = await _seen_moments(question, answer, frames, reader, limiter) if frames else []
    return [*strong, *seen, *weak][:MAX_MOMENTS]


async def _seen_moments(
    question: str, answer: str, frames: FrameSearch, reader: Requester, limiter: WindowLimiter
) -> list[Moment]:
    """A doubtful match counts if the model, which is not told the question, uses a word of it."""
    keywords = Keywords(question)
    asked = set(keywords.terms(question))

    async def describe(numbered_match: tuple[int, SeenMatch]) -> Moment | None:
        _, match = numbered_match
        completion = await reader.write(
            [match.frame], None, prompts.DESCRIBE_FRAME, DESCRIPTION_TOKENS
        )
        description = reader.line_of(completion)
        if asked.isdisjoint(keywords.terms(description)) and not await frames.is_certain(match):
            return None
        return Moment(match.start, match.end, description)

    matches = await frames.matches_with(Relevance.to_answer(reader, question, answer))
    return list(filter(None, await limiter.map(describe, numbered(matches[:MAX_SEEN_MOMENTS]))))

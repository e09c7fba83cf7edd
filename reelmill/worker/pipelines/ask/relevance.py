"""Scores a frame by how much likelier it makes a text's keywords than no frame does.

A small model says yes to nearly any question about a frame. But it expects a question about a dog
far more after a picture of one. Scores are in nats.
"""

from __future__ import annotations

import asyncio
import re
from collections.abc import Sequence
from typing import cast

from reelmill.worker.models.protocol import Frame, VisionModel
from reelmill.worker.pipelines.ask.keywords import Keyword, Keywords
from reelmill.worker.pipelines.ask.requester import Requester

MAX_SCORED_TOKENS = 8  # each is a request to vLLM
MAX_CHARACTERS = 300  # of a question, and of an answer
_CLOCK_TIME = re.compile(r"\d+(?::\d\d)+")


class Relevance:
    def __init__(self, requester: Requester, text: str, keywords: Sequence[Keyword]) -> None:
        self._requester = requester
        # On a line of its own, `text` has the same tokens whatever the template puts around it.
        self._text = f"\n{text}\nAnswer"
        tokens = [
            token._replace(start=token.start - 1, end=token.end - 1)
            for token in requester.model.tokens_of(self._text)
            if token.start >= 1 and token.end <= 1 + len(text)
        ]
        self._ids = [token.id for token in tokens]
        self._offsets = [
            offset
            for offset, token in enumerate(tokens)
            if any(token.start < word.end and word.start < token.end for word in keywords)
        ][:MAX_SCORED_TOKENS]
        self._without_frame: float | None = None
        self._lock = asyncio.Lock()

    @classmethod
    def to_question(cls, requester: Requester, question: str) -> Relevance:
        core = _core(question)
        return cls(requester, core, Keywords(question).find(core))

    @classmethod
    def to_answer(cls, requester: Requester, question: str, answer: str) -> Relevance:
        """To what the answer adds to the question. A time in it is the model's guess."""
        lead = f"{_core(question)}\nAnswer: "
        text = lead + _CLOCK_TIME.sub("", answer[:MAX_CHARACTERS])
        keywords = Keywords(f"{question} {answer}")
        asked = set(keywords.terms(lead))
        added = [each for each in keywords.find(text) if each.term not in asked]
        return cls(requester, text, added)

    @property
    def has_keywords(self) -> bool:
        return bool(self._offsets)

    async def of(self, frame: Frame) -> float:
        if not self.has_keywords:
            return 0
        async with self._lock:
            if self._without_frame is None:
                self._without_frame = await self._likelihood([])
        return await self._likelihood([frame]) - self._without_frame

    async def of_blank_frames(self) -> float:
        """The best score of a frame that shows nothing."""
        model = cast(VisionModel, self._requester.model)
        return max([await self.of(frame) for frame in await model.blank_frames()])

    async def _likelihood(self, frames: list[Frame]) -> float:
        prompt = self._requester.model.prompt(frames, None, self._text)
        starts = reversed(range(len(prompt.ids)))
        start = next(at for at in starts if prompt.ids[at : at + len(self._ids)] == self._ids)
        return sum(await self._requester.score(prompt, [start + each for each in self._offsets]))


def _core(question: str) -> str:
    """Of a long prompt: the end of its first question, or else its opening."""
    asked, mark, _ = question.partition("?")
    if len(question) <= MAX_CHARACTERS or not mark:
        return question[:MAX_CHARACTERS].strip()
    return re.split(r"[.!:]\s|\n", asked)[-1][-MAX_CHARACTERS:].strip() + mark

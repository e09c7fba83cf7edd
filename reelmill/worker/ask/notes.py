"""One question's requests to the model: a note per window, merges, and the answer."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence

import msgspec

from reelmill.tasks.errors import JobError
from reelmill.tasks.result import Segment
from reelmill.tasks.spec import Sampling
from reelmill.worker.ask import passages, wording
from reelmill.worker.ask.windows import Line, Window
from reelmill.worker.attempt import Attempt
from reelmill.worker.engines.protocol import Completion, Request
from reelmill.worker.keeping import digest
from reelmill.worker.models.protocol import Shot, VisionModel
from reelmill.worker.overlap import Lanes, numbered

ANSWER_TOKENS = 512  # unless the job says otherwise
NOTE_TOKENS = 128
LABEL_TOKENS = 24  # the times before a note or an excerpt
EXCERPTS = 6
NOTE_SAMPLING = Sampling(no_repeat_ngram=8)


class Note(msgspec.Struct):
    """This is also a window's checkpoint."""

    segment: Segment
    tokens: int


class Inquiry:
    def __init__(self, model: VisionModel, lanes: Lanes, attempt: Attempt) -> None:
        self._model, self._lanes, self._attempt = model, lanes, attempt
        self._question = attempt.spec.prompt or ""
        self.timed = True

    def room(self) -> int:
        """The tokens of the recording that one request can hold."""
        model, wanted = self._model, self._attempt.spec.sampling.max_tokens
        (asked,) = model.count([self._question])
        reply = max(wanted or ANSWER_TOKENS, NOTE_TOKENS)
        room = model.window - asked - reply - wording.OVERHEAD_TOKENS
        # Merging must shrink the notes, and a window must hold a whole frame beside a line.
        if room < (least := max(3 * (NOTE_TOKENS + LABEL_TOKENS), 2 * model.cells + 400)):
            raise JobError(
                "prompt_too_long",
                f"The prompt has {asked} tokens and the answer may take {reply}. That leaves no "
                f"room for the recording in the model's window of {model.window}: together they "
                f"must stay under {model.window - least - wording.OVERHEAD_TOKENS}.",
            )
        return room

    async def answer_directly(self, window: Window) -> Completion:
        text = wording.question_about(window, self._question, self.timed)
        return await self._answer(window.shots, window.end - window.start, text)

    async def note(self, number: int, window: Window) -> Segment:
        async def write() -> Note:
            text = wording.note_on(window, self._question, self.timed)
            return await self._note(window.shots, window.start, window.end, text)

        facts = [
            "note",
            self._model.revision,
            number,
            window.start,
            window.tokens,
            [x.text for x in window.lines],
        ]
        note = await self._attempt.resuming(facts, Note, write)
        self._attempt.result.usage.output_tokens += note.tokens
        return note.segment

    async def answer_from(
        self, notes: list[Segment], lines: list[Line], room: int
    ) -> tuple[Completion, list[Segment]]:
        """Also gives the excerpts that went in beside the notes."""
        spoken = [Segment(line.start, line.end, line.text) for line in lines]
        excerpts = await asyncio.to_thread(self._excerpts, spoken, room // 3, neighbours=True)
        if sum(self._sizes(notes)) > room - sum(self._sizes(excerpts)):  # merging may lose these
            excerpts = self._excerpts(notes, room // 6, neighbours=False) + excerpts
        while sum(self._sizes(notes)) > room - sum(self._sizes(excerpts)) and len(notes) > 1:
            notes = await self._lanes.map(self._merge, numbered(self._groups(notes, room)))
        text = wording.answer(notes, excerpts, self._question, self.timed)
        return await self._answer([], 0, text), excerpts

    def _excerpts(self, sources: list[Segment], room: int, neighbours: bool) -> list[Segment]:
        """The best match comes last, next to the question. Weak matches would only distract."""
        best = passages.ranked(self._question, [source.text for source in sources])[:EXCERPTS]
        chosen: list[Segment] = []
        used: set[int] = set()
        for position, score in best:
            if score < best[0][1] / 2 or position in used:
                continue
            near = range(
                max(position - neighbours, 0), min(position + neighbours + 1, len(sources))
            )
            run = [sources[each] for each in near if each not in used]
            excerpt = Segment(run[0].start, run[-1].end, " ".join(part.text for part in run))
            if sum(self._sizes([excerpt, *chosen])) <= room:
                chosen.insert(0, excerpt)
                used.update(near)
        return chosen

    def _groups(self, notes: list[Segment], room: int) -> Iterator[list[Segment]]:
        group: list[Segment] = []
        used = 0
        for note, size in zip(notes, self._sizes(notes), strict=True):
            if used + size > room and len(group) > 1:
                yield group
                group, used = [], 0
            group.append(note)
            used += size
        yield group

    async def _merge(self, item: tuple[int, list[Segment]]) -> Segment:
        _, group = item
        if len(group) == 1:
            return group[0]
        text = wording.merge(group, self._question, self.timed)
        note = await self._note([], group[0].start, group[-1].end, text)
        self._attempt.result.usage.output_tokens += note.tokens
        return note.segment

    def _sizes(self, notes: Sequence[Segment]) -> list[int]:
        return [size + LABEL_TOKENS for size in self._model.count([note.text for note in notes])]

    async def _note(self, shots: Sequence[Shot], start: float, end: float, text: str) -> Note:
        done = await self._generate(
            shots, end - start, text, NOTE_SAMPLING, NOTE_TOKENS, final=False
        )
        return Note(
            Segment(start, end, " ".join(self._model.text_of(done.ids).split())), len(done.ids)
        )

    async def _answer(self, shots: Sequence[Shot], seconds: float, text: str) -> Completion:
        sampling = self._attempt.spec.sampling
        done = await self._generate(
            shots, seconds, text, sampling, sampling.max_tokens or ANSWER_TOKENS, final=True
        )
        self._attempt.result.usage.output_tokens += len(done.ids)
        return done

    async def _generate(
        self,
        shots: Sequence[Shot],
        seconds: float,
        text: str,
        sampling: Sampling,
        limit: int,
        final: bool,
    ) -> Completion:
        attempt, model = self._attempt, self._model
        prompt = await asyncio.to_thread(model.prompt, shots, seconds if self.timed else None, text)
        if (left := model.window - len(prompt.ids)) < 1:
            message = (
                f"The prompt leaves too little of the model's window of {model.window} tokens."
            )
            raise JobError("prompt_too_long", message)
        schema, keep_raw = (
            (attempt.spec.schema, "raw" in attempt.spec.artifacts) if final else (None, False)
        )
        request = Request(
            prompt, sampling, min(limit, left), schema, digest(attempt.record.tenant), keep_raw
        )
        with attempt.timing("generate"):
            return await model.engine.generate(request)

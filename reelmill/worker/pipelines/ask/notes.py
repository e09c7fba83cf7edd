"""One question's requests to the model: a note per window, merges, and the answer."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec

from reelmill.tasks.errors import JobError
from reelmill.tasks.result import Segment
from reelmill.tasks.spec import Sampling
from reelmill.worker.engines.protocol import Completion, Request
from reelmill.worker.models.protocol import Frame, VisionModel
from reelmill.worker.pipelines.ask import passages, prompts
from reelmill.worker.pipelines.ask.scenes import Scenes
from reelmill.worker.pipelines.ask.windows import Line, Window
from reelmill.worker.pipelines.attempt import Attempt
from reelmill.worker.pipelines.concurrency import WindowLimiter, numbered
from reelmill.worker.stored_items import digest

ANSWER_TOKENS = 512  # unless the job says otherwise
NOTE_TOKENS = 96
LABEL_TOKENS = 24  # the times before a note or an excerpt
EXCERPTS = 6
EVIDENCE_TOKENS = 256  # fewer words than this are all evidence; of more, the best matches are
NOTE_SAMPLING = Sampling(no_repeat_ngram=8)
ANSWER_NGRAM = 12  # ends a loop in an answer whose job sets no penalty of its own


class Note(msgspec.Struct):
    """This is also a window's checkpoint."""

    segment: Segment
    tokens: int


class QuestionRunner:
    def __init__(self, model: VisionModel, limiter: WindowLimiter, attempt: Attempt) -> None:
        self._model, self._limiter, self._attempt = model, limiter, attempt
        self._question = attempt.spec.prompt or ""
        self._scenes = Scenes(model.cells)
        self.timed = True

    def room(self) -> int:
        """The tokens of the recording that one request can hold."""
        model, wanted = self._model, self._attempt.spec.sampling.max_tokens
        (asked,) = model.count([self._question])
        reply = max(wanted or ANSWER_TOKENS, NOTE_TOKENS)
        room = model.window - asked - reply - prompts.OVERHEAD_TOKENS
        # Merging must shrink the notes, and a window must hold a whole frame beside a line.
        if room < (least := max(3 * (NOTE_TOKENS + LABEL_TOKENS), 2 * model.cells + 400)):
            raise JobError(
                "prompt_too_long",
                f"The prompt has {asked} tokens and the answer may take {reply}. That leaves no "
                f"room for the recording in the model's window of {model.window}: together they "
                f"must stay under {model.window - least - prompts.OVERHEAD_TOKENS}.",
            )
        return room

    async def answer_directly(self, window: Window, room: int) -> Completion:
        """The best matches in a long text are quoted again next to the question, if they fit."""
        evidence, quoted = _as_segments(window.lines), []
        if sum(line.tokens for line in window.lines) > EVIDENCE_TOKENS:
            spare = min(room - window.tokens, 2 * EVIDENCE_TOKENS)
            evidence = quoted = self._excerpts(evidence, spare, neighbours=True)
        text = prompts.question_about(window, quoted, self._question, self.timed)
        return await self._answer(window.frames, window.end - window.start, text, evidence)

    async def note(self, number: int, window: Window) -> Segment:
        if self._model.gives_embeds:
            self._scenes.consider(window.frames)
        text = prompts.note_on(window, self._question, self.timed)
        facts = ["note", self._model.revision, number, window.start, window.tokens, text]
        note = await self._attempt.checkpointed(
            facts, Note, lambda: self._note(window.frames, window.start, window.end, text)
        )
        self._attempt.result.usage.output_tokens += note.tokens
        return note.segment

    async def answer_from(
        self, notes: list[Segment], lines: list[Line], room: int
    ) -> tuple[Completion, list[Segment]]:
        """Also gives the excerpts that went in beside the notes."""
        evidence = await asyncio.to_thread(self._excerpts, _as_segments(lines), room // 3, True)
        settling = [part for part in evidence if passages.covers(self._question, part.text)]
        if settling and prompts.is_closed(self._question) and not self._scenes.frames:
            # The words themselves answer it, and a small model's notes would only distract.
            text = prompts.answer([], settling, self._question, self.timed)
            return await self._answer([], 0, text, settling), settling
        excerpts, frames, end = evidence, self._scenes.frames, notes[-1].end
        while sum(map(self._model.frame_tokens, frames)) > room // 6:
            frames = frames[:-1]
        room -= sum(map(self._model.frame_tokens, frames))
        if sum(self._sizes(notes)) > room - sum(self._sizes(excerpts)):  # merging may lose these
            excerpts = self._excerpts(notes, room // 6, neighbours=False) + evidence
        while sum(self._sizes(notes)) > room - sum(self._sizes(excerpts)) and len(notes) > 1:
            notes = await self._limiter.map(self._merge, numbered(self._groups(notes, room)))
        text = prompts.answer(notes, excerpts, self._question, self.timed)
        return await self._answer(frames, end, text, evidence), excerpts

    def _excerpts(self, sources: list[Segment], room: int, neighbours: bool) -> list[Segment]:
        """The best match comes last, next to the question. Weak matches would only distract.

        With `neighbours`, a match brings the lines around it unless it is a whole sentence.
        """
        best = passages.ranked(self._question, [source.text for source in sources])[:EXCERPTS]
        chosen: list[Segment] = []
        used: set[int] = set()
        for position, score in best:
            if score < 0.6 * best[0][1] or position in used:
                continue
            reach = neighbours and not prompts.stands_alone(sources[position].text)
            near = range(max(position - reach, 0), min(position + reach + 1, len(sources)))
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
        text = prompts.merge(group, self._question, self.timed)
        note = await self._note([], group[0].start, group[-1].end, text)
        self._attempt.result.usage.output_tokens += note.tokens
        return note.segment

    def _sizes(self, notes: Sequence[Segment]) -> list[int]:
        return [size + LABEL_TOKENS for size in self._model.count([note.text for note in notes])]

    async def _note(self, frames: Sequence[Frame], start: float, end: float, text: str) -> Note:
        request = await self._request(frames, end - start, text, NOTE_SAMPLING, NOTE_TOKENS)
        done = await self._generate(request)
        written = " ".join(self._model.text_of(done.ids).split())
        return Note(Segment(start, end, written), len(done.ids))

    async def _answer(
        self, frames: Sequence[Frame], seconds: float, text: str, evidence: list[Segment]
    ) -> Completion:
        """Left alone, a small model answers a closed question from habit and not from the words.

        So its answer is begun for it, and the words of the evidence are favoured.
        """
        spec = self._attempt.spec
        sampling, opening, favoured = spec.sampling, "", []
        if spec.schema is None and not sampling.has_penalty:
            sampling = msgspec.structs.replace(sampling, no_repeat_ngram=ANSWER_NGRAM)
        if spec.schema is None and evidence and prompts.is_closed(self._question):
            opening = prompts.OPENING
            favoured = self._model.word_ids(" ".join(part.text for part in evidence[::-1]))
            asked = set(self._model.word_ids(self._question))
            favoured = [token for token in favoured if token not in asked][:EVIDENCE_TOKENS]
        limit = sampling.max_tokens or (NOTE_TOKENS if opening else ANSWER_TOKENS)
        request = await self._request(frames, seconds, text, sampling, limit, opening)
        keep_raw = "raw" in spec.artifacts
        request = replace(request, schema=spec.schema, keep_raw=keep_raw, favoured=favoured)
        if opening and not keep_raw:
            request = replace(request, until=self._past_first_sentence)
        done = await self._generate(request)
        self._attempt.result.usage.output_tokens += len(done.ids)
        return self._first_sentence(done) if opening else done

    def _first_sentence(self, done: Completion) -> Completion:
        """What follows the answer to a closed question only repeats the favoured words."""
        for length in range(1, len(done.ids)):
            if self._past_first_sentence(done.ids[: length + 1]):
                return replace(done, ids=done.ids[:length], cut_off=False)
        return done

    def _past_first_sentence(self, ids: list[int]) -> bool:
        return prompts.ends_sentence(self._model.text_of(ids))

    async def _request(
        self,
        frames: Sequence[Frame],
        seconds: float,
        text: str,
        sampling: Sampling,
        limit: int,
        opening: str = "",
    ) -> Request:
        model, length = self._model, seconds if self.timed else None
        prompt = await asyncio.to_thread(model.prompt, frames, length, text, opening)
        if (left := model.window - len(prompt.ids)) < 1:
            message = f"The prompt leaves no room in the model's window of {model.window} tokens."
            raise JobError("prompt_too_long", message)
        return Request(prompt, sampling, min(limit, left), salt=digest(self._attempt.record.tenant))

    async def _generate(self, request: Request) -> Completion:
        with self._attempt.timing("generate"):
            return await self._model.engine.generate(request)


def _as_segments(lines: Sequence[Line]) -> list[Segment]:
    return [Segment(line.start, line.end, line.text) for line in lines]

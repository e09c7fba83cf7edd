"""Gets all the words of one window, by hearing it again where the model went wrong."""

from __future__ import annotations

import difflib
import re
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from reelmill.tasks.result import Segment
from reelmill.worker.media.messages import STEP, STEP_SECONDS, SpeechWindow, clock
from reelmill.worker.media.pauses import best_cut, pauses
from reelmill.worker.models.protocol import Heard, Listening, Phrase, SpeechModel
from reelmill.worker.pipelines.transcribe.segments import LEFT_OUT_SECONDS, segments_of

REDOS = 3  # levels of halving; the parts are then about 4 s long
SHORTEST_TO_HALVE = 4.0  # seconds
FASTEST_SPEECH = 35  # characters a second
AGAINST_LOOPS = {"repetition_penalty": 1.1, "frequency_penalty": 0.2, "no_repeat_ngram": 6}
_REPEATS = re.compile(r"(.{1,150}?)\1{3,}", re.S)


class Passage(msgspec.Struct):
    """What one window said. This is also its checkpoint."""

    segments: list[Segment] = []
    language: str | None = None
    warnings: list[str] = []
    cut_off: bool = False
    tokens: int = 0
    raw: list[Any] = []
    embeds: list[Any] = []


async def hear_whole(
    model: SpeechModel, window: SpeechWindow, how: Listening, keep_embeds: bool = False
) -> Passage:
    hearing = _Hearing(model, how, keep_embeds)
    await hearing.hear(window, REDOS)
    hearing.passage.segments.sort(key=lambda segment: segment.start)
    return hearing.passage


class _Hearing:
    def __init__(self, model: SpeechModel, how: Listening, keep_embeds: bool) -> None:
        self._model, self._how, self._keep_embeds = model, how, keep_embeds
        self.passage = Passage()

    async def hear(self, window: SpeechWindow, redos: int) -> None:
        heard = await self._unechoed(window, await self._ask(window, self._how))
        if looping := _loops(heard, window):
            sampling = msgspec.structs.replace(self._how.sampling, **AGAINST_LOOPS)
            heard = await self._ask(window, replace(self._how, sampling=sampling))
            looping = _loops(heard, window)
        overran = heard.cut_off and self._how.sampling.max_tokens is None  # a job's own cap stands
        if (looping or overran) and redos and window.seconds >= SHORTEST_TO_HALVE:
            for half in _halves(window):
                await self.hear(half, redos - 1)
            return
        if looping or heard.cut_off:
            self._keep(window, heard, looping)
        else:
            await self._keep_with_gaps_filled(window, heard, redos)

    async def _keep_with_gaps_filled(self, window: SpeechWindow, heard: Heard, redos: int) -> None:
        """A model may skip speech, or pass over it with a word or two. That is heard on its own."""
        full = [phrase for phrase in heard.phrases if not (redos and _thin(phrase, heard, window))]
        self._keep(window, replace(heard, phrases=full), looping=False)
        for part in _left_out(window, full):
            if redos and len(part.times) < len(window.times):
                await self.hear(part, redos - 1)
            elif redos and window.seconds >= 2 * SHORTEST_TO_HALVE:
                for half in _halves(window):
                    await self.hear(half, 0)
            else:
                self.passage.warnings.append(f"No words were made out in the speech {_when(part)}.")

    async def _ask(self, window: SpeechWindow, how: Listening) -> Heard:
        heard = await self._model.hear(window.samples, how)
        self.passage.tokens += heard.tokens
        self.passage.language = heard.language
        self._how = replace(self._how, language=heard.language)
        return heard

    async def _unechoed(self, window: SpeechWindow, heard: Heard) -> Heard:
        """Text that reads like the hints is kept only if it is heard much the same without them."""
        if not _echoes(heard.text, self._how):
            return heard
        unhinted = await self._ask(window, replace(self._how, hints=(), instruction=None))
        likeness = difflib.SequenceMatcher(
            None, _letters(heard.text), _letters(unhinted.text), False
        )
        return heard if likeness.ratio() > 0.6 and not _loops(heard, window) else unhinted

    def _keep(self, window: SpeechWindow, heard: Heard, looping: bool) -> None:
        passage, phrases = self.passage, heard.phrases
        if looping:
            phrases = [Phrase(0, window.seconds, _REPEATS.sub(r"\1", heard.text))]
            passage.warnings.append(
                f"The model repeated itself {_when(window)}; words may be lost."
            )
        if heard.cut_off:
            passage.cut_off = True
            passage.warnings.append(f"The text {_when(window)} was cut off at the token limit.")
        passage.segments += segments_of(phrases, window)
        passage.raw += [heard.raw] if heard.raw else []
        passage.embeds += [heard.embeds] if self._keep_embeds else []


def _loops(heard: Heard, window: SpeechWindow) -> bool:
    """People repeat themselves too, but not endlessly and not faster than anyone can speak."""
    text = "".join(phrase.text for phrase in heard.phrases)
    if not heard.cut_off and len(text) < FASTEST_SPEECH * window.voiced.sum() * STEP_SECONDS:
        return False
    # The search is slow. Any run that it would count repeats at least 21 pieces of ten letters.
    pieces = [text[at : at + 10] for at in range(len(text) - 9)]
    if len(pieces) - len(set(pieces)) < 21:
        return False
    return any(len(found[0]) >= 40 for found in _REPEATS.finditer(text))


def _echoes(text: str, how: Listening) -> bool:
    said, given = _letters(text), _letters(" ".join([how.instruction or "", *how.hints]))
    return bool(said and given) and (
        said in given or given * 2 in said or (len(how.hints) > 1 and given in said)
    )


def _letters(text: str) -> str:
    return re.sub(r"\W+", "", text).casefold()


def _halves(window: SpeechWindow) -> list[SpeechWindow]:
    steps = len(window.times)
    loudness = np.resize(window.samples, (steps, STEP)).std(axis=1)
    cut = best_cut(window.voiced, loudness, steps // 3, steps * 2 // 3, ideal=steps // 2)
    return [half for half in (window.part(0, cut), window.part(cut, steps)) if half.voiced.any()]


def _thin(phrase: Phrase, heard: Heard, window: SpeechWindow) -> bool:
    """Whether the phrase has far fewer letters for its speech than the window as a whole."""
    voiced = window.voiced[round(phrase.start / STEP_SECONDS) : round(phrase.end / STEP_SECONDS)]
    if voiced.sum() * STEP_SECONDS < LEFT_OUT_SECONDS + 1:
        return False
    return bool(len(phrase.text) / voiced.sum() < 0.4 * len(heard.text) / window.voiced.sum())


def _left_out(window: SpeechWindow, phrases: list[Phrase]) -> list[SpeechWindow]:
    """Stretches of speech that no phrase covers, with their edges moved into nearby pauses."""
    middles = np.array(
        [sum(pause) // 2 for pause in pauses(window.voiced)] + [0, len(window.times)]
    )

    def step_at(seconds: float) -> int:
        step = min(round(seconds / STEP_SECONDS), len(window.times))
        nearest = int(middles[np.abs(middles - step).argmin()])
        return nearest if abs(nearest - step) * STEP_SECONDS < 0.7 else step

    edges = [0.0, *(time for phrase in phrases for time in phrase[:2]), window.seconds]
    parts = [
        window.part(step_at(a), step_at(b)) for a, b in zip(edges[::2], edges[1::2], strict=True)
    ]
    return [part for part in parts if part.voiced.sum() * STEP_SECONDS >= LEFT_OUT_SECONDS]


def _when(window: SpeechWindow) -> str:
    return f"from {clock(window.times[0])} to {clock(window.times[-1] + 1)}"

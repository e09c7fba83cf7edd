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
from reelmill.worker.models.protocol import DecodeOptions, Hypothesis, Phrase, SpeechModel
from reelmill.worker.pipelines.transcribe.segments import LEFT_OUT_SECONDS, segments_of

REDOS = 3  # levels of halving; the parts are then about 4 s long
SHORTEST_TO_HALVE = 4.0  # seconds
FASTEST_SPEECH = 35  # characters a second
AGAINST_LOOPS = {"repetition_penalty": 1.1, "frequency_penalty": 0.2, "no_repeat_ngram": 6}
_REPEATS = re.compile(r"(.{1,150}?)\1{3,}", re.S)


class WindowTranscript(msgspec.Struct):
    """What one window said. This is also its checkpoint."""

    segments: list[Segment] = []
    language: str | None = None
    warnings: list[str] = []
    cut_off: bool = False
    tokens: int = 0
    raw: list[Any] = []
    embeds: list[Any] = []


async def transcribe_window(
    model: SpeechModel, window: SpeechWindow, options: DecodeOptions, keep_embeds: bool = False
) -> WindowTranscript:
    hearing = _Hearing(model, options, keep_embeds)
    await hearing.transcribe(window, REDOS)
    hearing.window_transcript.segments.sort(key=lambda segment: segment.start)
    return hearing.window_transcript


class _Hearing:
    def __init__(self, model: SpeechModel, options: DecodeOptions, keep_embeds: bool) -> None:
        self._model, self._options, self._keep_embeds = model, options, keep_embeds
        self.window_transcript = WindowTranscript()

    async def transcribe(self, window: SpeechWindow, redos: int) -> None:
        hypothesis = await self._unechoed(window, await self._ask(window, self._options))
        if looping := _loops(hypothesis, window):
            sampling = msgspec.structs.replace(self._options.sampling, **AGAINST_LOOPS)
            hypothesis = await self._ask(window, replace(self._options, sampling=sampling))
            looping = _loops(hypothesis, window)
        overran = (
            hypothesis.cut_off and self._options.sampling.max_tokens is None
        )  # a job's own cap stands
        if (looping or overran) and redos and window.seconds >= SHORTEST_TO_HALVE:
            for half in _halves(window):
                await self.transcribe(half, redos - 1)
            return
        if looping or hypothesis.cut_off:
            self._keep(window, hypothesis, looping)
        else:
            await self._keep_with_gaps_filled(window, hypothesis, redos)

    async def _keep_with_gaps_filled(
        self, window: SpeechWindow, hypothesis: Hypothesis, redos: int
    ) -> None:
        """A model may skip speech, or pass over it with a word or two. That is heard on its own."""
        full = [
            phrase
            for phrase in hypothesis.phrases
            if not (redos and _thin(phrase, hypothesis, window))
        ]
        self._keep(window, replace(hypothesis, phrases=full), looping=False)
        for part in _left_out(window, full):
            if redos and len(part.times) < len(window.times):
                await self.transcribe(part, redos - 1)
            elif redos and window.seconds >= 2 * SHORTEST_TO_HALVE:
                for half in _halves(window):
                    await self.transcribe(half, 0)
            else:
                self.window_transcript.warnings.append(
                    f"No words were made out in the speech {_when(part)}."
                )

    async def _ask(self, window: SpeechWindow, options: DecodeOptions) -> Hypothesis:
        hypothesis = await self._model.transcribe(window.samples, options)
        self.window_transcript.tokens += hypothesis.tokens
        self.window_transcript.language = hypothesis.language
        self._options = replace(self._options, language=hypothesis.language)
        return hypothesis

    async def _unechoed(self, window: SpeechWindow, hypothesis: Hypothesis) -> Hypothesis:
        """Text that reads like the hints is kept only if it is heard much the same without them."""
        if not _echoes(hypothesis.text, self._options):
            return hypothesis
        unhinted = await self._ask(window, replace(self._options, hints=(), instruction=None))
        likeness = difflib.SequenceMatcher(
            None, _letters(hypothesis.text), _letters(unhinted.text), False
        )
        return hypothesis if likeness.ratio() > 0.6 and not _loops(hypothesis, window) else unhinted

    def _keep(self, window: SpeechWindow, hypothesis: Hypothesis, looping: bool) -> None:
        window_transcript, phrases = self.window_transcript, hypothesis.phrases
        if looping:
            phrases = [Phrase(0, window.seconds, _REPEATS.sub(r"\1", hypothesis.text))]
            window_transcript.warnings.append(
                f"The model repeated itself {_when(window)}; words may be lost."
            )
        if hypothesis.cut_off:
            window_transcript.cut_off = True
            window_transcript.warnings.append(
                f"The text {_when(window)} was cut off at the token limit."
            )
        window_transcript.segments += segments_of(phrases, window)
        window_transcript.raw += [hypothesis.raw] if hypothesis.raw else []
        window_transcript.embeds += [hypothesis.embeds] if self._keep_embeds else []


def _loops(hypothesis: Hypothesis, window: SpeechWindow) -> bool:
    """People repeat themselves too, but not endlessly and not faster than anyone can speak."""
    text = "".join(phrase.text for phrase in hypothesis.phrases)
    if not hypothesis.cut_off and len(text) < FASTEST_SPEECH * window.voiced.sum() * STEP_SECONDS:
        return False
    # The search is slow. Any run that it would count repeats at least 21 pieces of ten letters.
    pieces = [text[at : at + 10] for at in range(len(text) - 9)]
    if len(pieces) - len(set(pieces)) < 21:
        return False
    return any(len(found[0]) >= 40 for found in _REPEATS.finditer(text))


def _echoes(text: str, options: DecodeOptions) -> bool:
    said, given = _letters(text), _letters(" ".join([options.instruction or "", *options.hints]))
    return bool(said and given) and (
        said in given or given * 2 in said or (len(options.hints) > 1 and given in said)
    )


def _letters(text: str) -> str:
    return re.sub(r"\W+", "", text).casefold()


def _halves(window: SpeechWindow) -> list[SpeechWindow]:
    steps = len(window.times)
    loudness = np.resize(window.samples, (steps, STEP)).std(axis=1)
    cut = best_cut(window.voiced, loudness, steps // 3, steps * 2 // 3, ideal=steps // 2)
    return [half for half in (window.part(0, cut), window.part(cut, steps)) if half.voiced.any()]


def _thin(phrase: Phrase, hypothesis: Hypothesis, window: SpeechWindow) -> bool:
    """Whether the phrase has far fewer letters for its speech than the window as a whole."""
    voiced = window.voiced[round(phrase.start / STEP_SECONDS) : round(phrase.end / STEP_SECONDS)]
    if voiced.sum() * STEP_SECONDS < LEFT_OUT_SECONDS + 1:
        return False
    return bool(len(phrase.text) / voiced.sum() < 0.4 * len(hypothesis.text) / window.voiced.sum())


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

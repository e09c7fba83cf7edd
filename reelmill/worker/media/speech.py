"""Sound to windows of speech: long silences dropped, windows well filled, cuts in pauses."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from reelmill.tasks.errors import JobError
from reelmill.worker.media.audio import Sound, mixed
from reelmill.worker.media.container import Media
from reelmill.worker.media.messages import STEP, STEP_SECONDS, WINDOW_STEPS, End, SpeechWindow
from reelmill.worker.media.pauses import best_cut
from reelmill.worker.media.voice import VoiceDetector

SURE, LIKELY = 0.5, 0.3  # chances of speech
SURE_STEPS = 3  # so many sure steps in a row are speech; fewer are a click
MARGIN = 25  # steps kept on each side of speech, 0.8 s: soft words at its edges survive
QUIET = 10 ** (-32 / 20)  # a step this far below the window's speech is a pause

_STEP = np.dtype([("samples", "f4", STEP), ("time", "f8"), ("chance", "f4"), ("length", "i4")])


def read_speech(media: Media) -> Iterator[SpeechWindow | End]:
    request, stream = media.request, media.sound()
    if stream is None:
        hint = " To ask about its picture, give a question with --prompt." * bool(media.picture())
        raise JobError("no_audio", f"The file has no sound track.{hint}")
    media.refuse_overlong(stream)
    sound, level = Sound(media, stream), 0.0
    channels: list[_Channel] = []
    for block in sound:
        rows = block if request.split else mixed(block)[None]
        channels = channels or [
            _Channel(media, i if request.split else None) for i in range(len(rows))
        ]
        # One level for all channels, so that one side's echo on the other stays faint.
        level = max(level / 2, float(np.abs(rows).max()))
        for channel, samples in zip(channels, rows, strict=True):
            yield from channel.add(samples, level)
    for channel in channels:
        yield from channel.finish()
    yield media.end("sound", sound.reached)


class _Channel:
    def __init__(self, media: Media, number: int | None) -> None:
        self._media, self._number = media, number
        self._detector = VoiceDetector()
        self._count = 0
        self._before = np.zeros(0, np.float32)  # chances of the steps that precede `_undecided`
        self._undecided = np.zeros(0, _STEP)  # speech may yet follow within the margin
        self._kept = np.zeros(0, _STEP)

    def add(self, samples: np.ndarray, level: float) -> Iterator[SpeechWindow]:
        steps = np.zeros(-(-len(samples) // STEP), _STEP)
        steps["samples"] = np.pad(samples, (0, -len(samples) % STEP)).reshape(-1, STEP)
        steps["length"] = np.minimum(len(samples) - np.arange(len(steps)) * STEP, STEP)
        steps["time"] = (
            self._media.request.start + (self._count + np.arange(len(steps))) * STEP_SECONDS
        )
        steps["chance"] = self._detector.chances(steps["samples"], level)
        self._count += len(steps)
        self._undecided = np.concatenate([self._undecided, steps])
        self._decide(len(self._undecided) - MARGIN - SURE_STEPS)
        yield from self._full_windows()

    def finish(self) -> Iterator[SpeechWindow]:
        self._decide(len(self._undecided))
        yield from self._full_windows()
        yield from self._window(self._kept)

    def _decide(self, count: int) -> None:
        if count <= 0:
            return
        chances = np.concatenate([self._before, self._undecided["chance"]])
        speech = _around(chances >= SURE, SURE_STEPS // 2) == SURE_STEPS
        near_speech = _around(speech, MARGIN)[len(self._before) :][:count] > 0
        self._kept = np.concatenate([self._kept, self._undecided[:count][near_speech]])
        self._before = chances[: len(self._before) + count][-MARGIN - SURE_STEPS :]
        self._undecided = self._undecided[count:]

    def _full_windows(self) -> Iterator[SpeechWindow]:
        while len(self._kept) > WINDOW_STEPS:
            loudness = _loudness(self._kept)
            voiced = _voiced(self._kept, loudness)
            cut = best_cut(voiced, loudness, WINDOW_STEPS // 2, WINDOW_STEPS, ideal=WINDOW_STEPS)
            yield from self._window(self._kept[:cut])
            self._kept = self._kept[cut:]

    def _window(self, steps: np.ndarray) -> Iterator[SpeechWindow]:
        if not (steps["chance"] >= SURE).any():  # only the margin of the last window was left
            return
        samples = steps["samples"].reshape(-1)[: steps["length"].sum()]
        peak = float(np.abs(samples).max())
        if peak and not 0.1 <= peak <= 1.5:  # models expect an ordinary level
            samples = samples * np.float32(0.5 / peak)
        voiced, progress = _voiced(steps, _loudness(steps)), self._media.progress(steps["time"][-1])
        yield SpeechWindow(samples, steps["time"], voiced, self._number, float(progress))


def _around(flags: np.ndarray, reach: int) -> np.ndarray:
    """How many flags are set within `reach` of each place."""
    return np.convolve(flags.astype(np.int32), np.ones(2 * reach + 1, np.int32))[reach:][
        : len(flags)
    ]


def _loudness(steps: np.ndarray) -> np.ndarray:
    return np.asarray(steps["samples"].std(axis=1))


def _voiced(steps: np.ndarray, loudness: np.ndarray) -> np.ndarray:
    """The detector holds on through short pauses, so a near-silent step counts as one too."""
    likely = steps["chance"] >= LIKELY
    floor = QUIET * np.median(loudness[likely]) * 2 if likely.any() else 0
    return np.asarray(likely & (loudness >= floor))

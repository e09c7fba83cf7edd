"""The mean and variance of mel cepstra in each short clip of speech.

They depend on the voice, the room and the microphone, and not on the level.
"""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

import msgspec
import numpy as np

from reelmill.tasks.spec import JobSpec
from reelmill.worker.media.messages import RATE, STEP, STEP_SECONDS, SpeechWindow
from reelmill.worker.pipelines.attempt import Attempt
from reelmill.worker.transfer import to_host_async

CEPSTRA_VERSION = 1  # part of the cache key; raise it when the figures change their meaning
CLIP_STEPS = 48  # voiced steps, 1.5 s
MAX_GAP_SECONDS = 2.0  # no clip spans a longer pause
BANDS = 40
LOWEST_HERTZ = 60
HIGHEST_HERTZ = 7600
COEFFICIENTS = 20  # from the first; the zeroth is the level
FLOOR = 1e-6  # of a clip's mean power, added to every band


class Cepstra(msgspec.Struct):
    """A row for each clip, by channel and time. It is stored, so its fields keep their names."""

    spans: np.ndarray  # [clips, 2] float32: seconds in the recording
    channels: np.ndarray  # [clips] int16
    means: np.ndarray  # [clips, COEFFICIENTS] float16
    variances: np.ndarray  # the same


class CepstraCollector:
    """Takes one recording's windows in any order, and keeps none of their samples."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._parts: list[Cepstra] = []

    async def add(self, window: SpeechWindow) -> None:
        with self._attempt.timing("cepstra"):
            samples = window.samples
            if not isinstance(samples, np.ndarray):
                samples = (await to_host_async(samples)).numpy()
            self._parts.append(await asyncio.to_thread(measure_window, window, samples))

    def cepstra(self) -> Cepstra:
        return concatenated(self._parts)


def cache_key(spec: JobSpec) -> list[object]:
    options = [spec.start, spec.end, spec.audio_track, spec.channels, spec.vad]
    return ["cepstra", CEPSTRA_VERSION, *options]


def measure_window(window: SpeechWindow, samples: np.ndarray) -> Cepstra:
    """`samples` are the window's, on the host."""
    steps = samples[: len(samples) // STEP * STEP].reshape(-1, STEP)
    clips = _clips(window.times, window.voiced[: len(steps)])
    found = _blank(len(clips))
    found.channels[:] = window.channel or 0
    for row, clip in enumerate(clips):
        power = np.abs(np.fft.rfft(steps[clip] * _TAPER)) ** 2 @ _MEL_FILTERS
        cepstra = np.log(power + FLOOR * power.mean() + np.finfo(float).tiny) @ _COSINES
        found.spans[row] = window.times[clip[0]], window.times[clip[-1]] + STEP_SECONDS
        found.means[row] = cepstra.mean(0)
        found.variances[row] = cepstra.var(0)
    return found


def concatenated(parts: Sequence[Cepstra]) -> Cepstra:
    columns = zip(*map(msgspec.structs.astuple, [_blank(0), *parts]), strict=True)
    whole = Cepstra(*map(np.concatenate, columns))
    order = np.lexsort([whole.spans[:, 0], whole.channels])
    return Cepstra(*(column[order] for column in msgspec.structs.astuple(whole)))


def _clips(times: np.ndarray, voiced: np.ndarray) -> list[np.ndarray]:
    """The numbers of each clip's steps. Speech of under half a clip between gaps is left out."""
    steps = voiced.nonzero()[0]
    runs = np.split(steps, (np.diff(times[steps]) > MAX_GAP_SECONDS).nonzero()[0] + 1)
    counts = [round(len(run) / CLIP_STEPS) for run in runs]
    pairs = zip(runs, counts, strict=True)
    return [clip for run, count in pairs if count for clip in np.array_split(run, count)]


def _blank(clips: int) -> Cepstra:
    return Cepstra(
        np.zeros((clips, 2), np.float32),
        np.zeros(clips, np.int16),
        np.zeros((clips, COEFFICIENTS), np.float16),
        np.zeros((clips, COEFFICIENTS), np.float16),
    )


def _mel_filters() -> np.ndarray:
    """`[bins, BANDS]` triangles."""
    lowest, highest = np.log1p(np.array([LOWEST_HERTZ, HIGHEST_HERTZ]) / 700)
    edges = 700 * np.expm1(np.linspace(lowest, highest, BANDS + 2))
    hertz = np.fft.rfftfreq(STEP, 1 / RATE)
    return np.array([np.interp(hertz, edges[n : n + 3], [0, 1, 0]) for n in range(BANDS)]).T


def _cosines() -> np.ndarray:
    """`[BANDS, COEFFICIENTS]` of the orthonormal DCT-II."""
    angles = np.outer(np.arange(BANDS) + 0.5, np.arange(1, COEFFICIENTS + 1)) * np.pi / BANDS
    return np.asarray(np.cos(angles) * np.sqrt(2 / BANDS))


_TAPER = np.hanning(STEP)
_MEL_FILTERS = _mel_filters()
_COSINES = _cosines()

"""What passes between the worker and a decoder child."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

LENGTH = struct.Struct("<I")  # precedes each message
SLOT_TOLERANCE = 1e-3  # seconds; Matroska rounds its stamps to milliseconds
RATE = 16000  # samples a second
STEP = 512  # samples that the voice detector judges at once
STEP_SECONDS = STEP / RATE
WINDOW_STEPS = 30 * RATE // STEP


@dataclass(frozen=True)
class Limits:
    seconds: float
    pixels: int
    streams: int


@dataclass(frozen=True)
class DecodeRequest:
    """A request to a child."""

    what: Literal["contents", "speech", "frames", "count", "text"]
    path: bytes
    limits: Limits
    start: float = 0.0
    end: float = math.inf
    audio_track: int | None = None
    split: bool = False
    fps: float = 1.0
    first_slot: int = 0  # slot k is the time start + k / fps
    side: int = 512
    pictures: bool = False  # also send each frame in its own shape
    threads: int = 2  # for the video's decoder


@dataclass(frozen=True)
class Contents:
    sound: bool = False
    picture: bool = False
    still: bool = False
    text: bool = False
    seconds: float | None = None  # as the header says; good for progress only


@dataclass(frozen=True)
class SpeechWindow:
    """At most 30 s of speech. Long silences are cut out of it, so it has its own clock."""

    samples: np.ndarray  # float32
    times: np.ndarray  # for each step, its time in the recording
    voiced: np.ndarray  # for each step, whether someone is speaking
    channel: int | None
    progress: float  # how much of the recording has been read

    @property
    def seconds(self) -> float:
        return len(self.samples) / RATE

    def part(self, first: int, last: int) -> SpeechWindow:
        samples, steps = self.samples[first * STEP : last * STEP], slice(first, last)
        return SpeechWindow(
            samples, self.times[steps], self.voiced[steps], self.channel, self.progress
        )


@dataclass(frozen=True)
class Frames:
    pixels: np.ndarray  # [frames, side, side, 3] uint8, upright
    times: list[float]
    pictures: list[np.ndarray]


@dataclass(frozen=True)
class Lines:
    lines: list[tuple[float, float, str]]  # start, end, text
    timed: bool


@dataclass(frozen=True)
class End:
    seconds: float | None  # how far the decoded stream reached
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class DecodeFailure:
    code: str
    message: str


def clock(seconds: float) -> str:
    """A time as a player shows it."""
    minutes, rest = divmod(int(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
        if minutes >= 60
        else f"{minutes:02}:{rest:02}"
    )


def slot_after(time: float, start: float, fps: float) -> int:
    """The first sampling slot that a frame at `time` leaves unfilled."""
    return math.floor((time - start + SLOT_TOLERANCE) * fps) + 1

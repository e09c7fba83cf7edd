"""What passes between the worker and a decoder process."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from reelmill.tasks.errors import JobError
from reelmill.tasks.formats.clock import clock

if TYPE_CHECKING:
    import torch

SLOT_TOLERANCE = 1e-3  # seconds; Matroska rounds its timestamps to milliseconds
RATE = 16000  # samples a second
STEP = 512  # samples that the voice detector judges at once
STEP_SECONDS = STEP / RATE
WINDOW_STEPS = 30 * RATE // STEP
MIN_NVDEC_BYTES = 4 << 20  # of video; a CPU decodes less about as fast as NVDEC starts on a file

# float32 sound. It is a tensor on the device where the GPU front end made it.
Samples: TypeAlias = "np.ndarray | torch.Tensor"
Span: TypeAlias = tuple[float, float]  # from and to, in seconds of the recording


@dataclass(frozen=True)
class Limits:
    seconds: float
    pixels: int
    streams: int


@dataclass(frozen=True)
class DecodeRequest:
    """`what` chooses the replies. The last one is an `End`, or for `sound` a `StreamReport`.

    contents: a `Contents`.
    speech: `SpeechWindow`s, found and cut in the decoder process.
    sound: `SoundChunk`s, only decoded.
    parts: the number of processes that could usefully share a `sound` request.
    frames: `Frames`.
    nvdec: whether the frames are worth decoding on the GPU.
    count: the number of frames that would be sampled.
    text: `Lines`.
    """

    what: Literal["contents", "speech", "sound", "parts", "frames", "nvdec", "count", "text"]
    path: bytes
    limits: Limits
    start: float = 0.0  # seconds
    end: float = math.inf
    audio_track: int | None = None
    split: bool = False  # each channel on its own
    part: int = 0  # this process decodes stripes part, part + parts, and so on
    parts: int = 1
    fps: float = 1.0
    first_slot: int = 0  # slot k is the time start + k / fps
    side: int = 512  # of a frame, in pixels
    pictures: bool = False  # also send each frame in its own shape
    skip_repeats: bool = False  # send no pixels for a frame that looks like the last one sent
    threads: int = 2  # for the video's decoder
    nvdec: bool = False  # decode the video on the GPU, and stop at the first damage
    vad: bool = True  # drop what is not near speech

    def check_length(self, time: float) -> None:
        seconds = time - self.start
        if seconds > (limit := self.limits.seconds):
            raise JobError(
                "too_large",
                f"The recording is at least {seconds:.0f} s long; the limit is {limit:.0f} s. "
                "Take a part with `start` and `end`, or raise REELMILL_MAX_INPUT_SECONDS on the "
                "workers.",
            )

    def progress(self, time: float, claimed: float | None) -> float:
        """From 0 to 1. `claimed` is the length in the file's header."""
        length = min(claimed or math.inf, self.end) - self.start
        return min((time - self.start) / length, 1) if length > 0 else 0


@dataclass(frozen=True)
class Contents:
    sound: bool = False
    picture: bool = False
    still: bool = False
    text: bool = False
    seconds: float | None = None  # as the header says; good for progress only
    tracks: int = 0  # of sound


@dataclass(frozen=True)
class SoundChunk:
    """Consecutive samples as they were decoded."""

    samples: Any  # [channels, samples], or a `SharedSound` in a reply; may be empty
    rate: int
    time: float | None  # of the first sample; None where the file has no timestamp
    ends_stripe: bool
    claimed: float | None  # the length in the file's header


@dataclass(frozen=True)
class SpeechWindow:
    """At most 30 s of speech. Long silences are cut out of it, so it has its own clock."""

    samples: Samples
    times: np.ndarray  # for each step, its time in the recording
    voiced: np.ndarray  # for each step, whether someone is speaking
    loudness: np.ndarray  # for each step, the samples' standard deviation
    channel: int | None
    progress: float  # the share of the recording that has been read

    @property
    def seconds(self) -> float:
        return self.samples.shape[0] / RATE

    def part(self, first: int, last: int) -> SpeechWindow:
        """The steps from `first` up to, but without, `last`."""
        steps = slice(first, last)
        return SpeechWindow(
            self.samples[first * STEP : last * STEP],
            self.times[steps],
            self.voiced[steps],
            self.loudness[steps],
            self.channel,
            self.progress,
        )


@dataclass(frozen=True)
class Frames:
    pixels: np.ndarray  # [frames, side, side, 3] uint8, upright; without the repeats
    times: list[float]
    pictures: list[np.ndarray]
    repeats: list[bool]  # for each time, whether its frame looks like the last that has pixels


@dataclass(frozen=True)
class Lines:
    lines: list[tuple[float, float, str]]  # start, end, text
    timed: bool


@dataclass(frozen=True)
class Track:
    number: int  # among the file's sound tracks, from 0
    channels: int
    label: str  # its title and language, where the file has them

    def __str__(self) -> str:
        return f"track {self.number} ({self.label})" if self.label else f"track {self.number}"


@dataclass(frozen=True)
class End:
    seconds: float | None  # how far the decoded stream reached
    warnings: list[str] = field(default_factory=list)
    tracks: list[Track] = field(default_factory=list)  # the one that was read, then the others


@dataclass(frozen=True)
class StreamReport:
    """What a decoder noticed about a stream's damage and length. Times are in seconds."""

    damage: list[float]  # the first and the last packet that could not be decoded
    furthest: float  # the latest timestamp of any stream
    missed_length: float | None  # the header's length, if the file ends well before it
    tracks: list[Track]  # as in `End`

    def end(self, kind: str, start: float, reached: float | None) -> End:
        """`kind` is sound or picture. `reached` is None when nothing could be decoded."""
        if reached is None and self.damage:
            raise JobError(
                "unreadable_media",
                f"The {kind} is damaged or encrypted: none of it can be decoded. "
                "Copy or export the recording again.",
            )
        if start and (reached is None or reached <= start):
            ends_at = reached or self.furthest
            message = f"`start` is {start:g} s, but the {kind} ends at {ends_at:.1f} s."
            raise JobError("unsupported_option", f"{message} Give an earlier `start`.")
        reached = reached or 0.0
        warnings = []
        if self.damage and self.damage[0] < reached - 1:
            places = " and ".join(dict.fromkeys(map(clock, self.damage)))
            warnings.append(
                f"Damaged parts of the {kind} were passed over, first and last at {places}."
            )
        if self.missed_length:
            header = f"though the file's header says {self.missed_length:.1f} s"
            warnings.append(f"The {kind} breaks off at {reached:.1f} s, {header}.")
        elif self.damage and self.damage[-1] >= reached - 1:
            warnings.append(f"The {kind} breaks off at {reached:.1f} s.")
        return End(round(reached, 3), warnings, self.tracks)


@dataclass(frozen=True)
class DecodeFailure:
    code: str
    message: str
    hit_process_limit: bool = False  # memory, threads or descriptors ran out


def spans_in_words(spans: Sequence[Span], channel: int | None) -> str:
    """For a warning. Spans that are close together are named as one."""
    merged: list[list[float]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1] + 1:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    places = ", ".join(f"from {clock(start)} to {clock(math.ceil(end))}" for start, end in merged)
    return places if channel is None else f"{places} on channel {channel}"


def slot_after(time: float, start: float, fps: float) -> int:
    """The first sampling slot that a frame at `time` leaves unfilled."""
    return math.floor((time - start + SLOT_TOLERANCE) * fps) + 1

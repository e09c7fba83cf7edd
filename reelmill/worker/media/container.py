"""Opens a media file by its content, and gives its packets on a player's clock."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import av
from av.stream import Disposition

from reelmill.tasks.errors import JobError
from reelmill.worker.media.messages import DecodeRequest, End, clock

LONGEST_BROADCAST_GAP = 3600.0  # a longer jump in a broadcast format is a new clock, not a gap
ESTIMATED_LENGTH = {"mp3", "aac", "amr", "ac3", "eac3", "gif", "mpeg"}  # guessed from the bit rate
# PyAV 18 would refuse a file whose tags are not UTF-8.
_ANY_TAGS = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}


class _Nameless:
    """FFmpeg must not see the file's name, or the extension would sway its choice of format."""

    def __init__(self, file: BinaryIO) -> None:
        self.read, self.tell, self._file = file.read, file.tell, file

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, OverflowError):
            return -1


@contextlib.contextmanager
def opened(request: DecodeRequest, alive: Callable[[], None]) -> Iterator[Media]:
    limits = request.limits
    options = {
        "protocol_whitelist": "none",  # so a playlist or concat list can open no file or URL
        "max_streams": str(limits.streams + 1),
        "max_pixels": str(limits.pixels),
    }
    with open(request.path, "rb") as file:  # noqa: PTH123 - the path is bytes
        try:
            with _complaints() as complaints:
                container = av.open(_Nameless(file), "r", options=options, **_ANY_TAGS)  # type: ignore[call-overload]
        except (av.FFmpegError, ValueError) as error:
            _refuse_excess(complaints, request)
            reason = "it is empty" if not file.seek(0, 2) else getattr(error, "strerror", error)
            advice = (
                " A text file needs a prompt." if request.what == "speech" and file.tell() else ""
            )
            message = f"This is not a media file that can be read: {reason}.{advice}"
            raise JobError("unreadable_media", message) from None
        with container:
            _refuse_excess(complaints, request, len(container.streams))
            yield Media(container, request, alive, complaints)


@contextlib.contextmanager
def _complaints() -> Iterator[list[Any]]:
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as lines:
            yield lines
    finally:
        av.logging.set_level(None)


def _refuse_excess(complaints: list[Any], request: DecodeRequest, streams: int = 0) -> None:
    if streams > request.limits.streams or any("max_streams" in line[2] for line in complaints):
        raise JobError(
            "too_large", f"The file has more than the limit of {request.limits.streams} streams."
        )


class Media:
    def __init__(
        self,
        container: Any,
        request: DecodeRequest,
        alive: Callable[[], None],
        complaints: list[Any],
    ) -> None:
        self.container, self.request, self._alive = container, request, alive
        self.oversize = any("Picture size" in line[2] for line in complaints)
        self.origin = (container.start_time or 0) / av.time_base
        self.claimed = container.duration / av.time_base if container.duration else None
        self._furthest = 0.0  # of any stream
        self._damage: list[float] = []
        self._read_to_the_end = False

    @property
    def still(self) -> bool:
        name = self.container.format.name
        return name.endswith("_pipe") or name == "image2"

    def sound(self) -> Any:
        """The job's sound track, else the one that a player would choose, else None."""
        tracks, wanted = self.container.streams.audio, self.request.audio_track
        if wanted is None:
            return max(tracks, key=_preference, default=None)
        if wanted >= len(tracks):
            message = (
                f"There is no sound track {wanted}: the file has {len(tracks)}, counted from 0."
            )
            raise JobError("no_audio", message)
        return tracks[wanted]

    def picture(self) -> Any:
        not_video = Disposition.attached_pic | Disposition.timed_thumbnails
        videos = [s for s in self.container.streams.video if not s.disposition & not_video]
        return max(videos, key=_preference, default=None)

    def packets(self, stream: Any) -> Iterator[tuple[float | None, Any]]:
        """The stream's packets with their times, which are None where the file has no stamp.

        Where a broadcast format restarts its clock, the stamps are shifted to run on.
        """
        if stream.codec_context is None:
            raise JobError(
                "unreadable_media", f"The {stream.type} stream's codec is not supported."
            )
        may_restart = bool(self.container.format.flags & av.format.Flags.ts_discont.value)
        tick, shift, expected = float(stream.time_base), 0, None
        ticks = {s.index: float(s.time_base or 0) for s in self.container.streams}
        for packet in self._demuxed():
            pts, index = packet.pts, packet.stream_index
            if pts is not None:
                reach = (pts + (packet.duration or 0)) * ticks.get(index, 0) - self.origin
                self._furthest = max(self._furthest, reach)
            if index != stream.index or not packet.size:
                continue
            if may_restart and pts is not None:
                dts = pts if packet.dts is None else packet.dts
                if (
                    expected is not None
                    and not -1 < (dts + shift - expected) * tick < LONGEST_BROADCAST_GAP
                ):
                    shift = expected - dts
                packet.pts = pts = pts + shift
                packet.dts = dts + shift
                expected = packet.dts + (packet.duration or 0)
            yield None if pts is None else pts * tick - self.origin, packet
        self._read_to_the_end = True

    def _demuxed(self) -> Iterator[Any]:
        try:
            for packet in self.container.demux():
                self._alive()
                yield packet
        except av.FFmpegError:
            self._note_damage(self._furthest)
        except IndexError:  # PyAV, while flushing a stream that appeared after the header
            pass

    def _note_damage(self, time: float) -> None:
        self._damage = [*self._damage[:1], time]  # the first and the last

    def decoded(self, stream: Any, packet: Any, time: float) -> list[Any]:
        """A packet that cannot be decoded is noted and passed over. None drains the decoder."""
        try:
            frames = stream.codec_context.decode(packet)
        except av.error.MemoryError:
            raise MemoryError from None
        except av.FFmpegError:
            frames = None
        if frames is None or (packet is not None and packet.is_corrupt):
            self._note_damage(time)
        return frames or []

    def check_length(self, time: float) -> None:
        seconds, limit = time - self.request.start, self.request.limits.seconds
        if seconds > limit:
            message = f"The recording is at least {seconds:.0f} s long; the limit is {limit:.0f} s."
            raise JobError("too_large", message)

    def refuse_overlong(self, stream: Any) -> None:
        """If the header says too long, or nothing, the packets' stamps decide. Decodes nothing."""
        if (
            min(self.claimed or math.inf, self.request.end) - self.request.start
            > self.request.limits.seconds
        ):
            with opened(self.request, self._alive) as again:
                for time, _ in again.packets(again.container.streams[stream.index]):
                    self.check_length(min(time or 0, self.request.end))

    def progress(self, time: float) -> float:
        length = min(self.claimed or math.inf, self.request.end) - self.request.start
        return min((time - self.request.start) / length, 1) if length > 0 else 0

    def end(self, kind: str, reached: float | None) -> End:
        """`reached` is None when nothing could be decoded."""
        start = self.request.start
        if reached is None and self._damage:
            raise JobError("unreadable_media", f"The {kind} is damaged: none of it can be decoded.")
        if start and (reached is None or reached <= start):
            message = (
                f"`start` is {start:g} s, but the {kind} ends at {reached or self._furthest:.1f} s."
            )
            raise JobError("unsupported_option", message)
        reached = reached or 0.0
        trusted = self._read_to_the_end and self.container.format.name not in ESTIMATED_LENGTH
        short = trusted and self.claimed and self.claimed - self._furthest > 0.5 + abs(self.origin)
        warnings = []
        if self._damage and self._damage[0] < reached - 1:
            places = " and ".join(dict.fromkeys(map(clock, self._damage)))
            warnings.append(
                f"Damaged parts of the {kind} were passed over, first and last at {places}."
            )
        if short or (self._damage and self._damage[-1] >= reached - 1):
            said = f", though the file's header says {self.claimed:.1f} s" if short else ""
            warnings.append(f"The {kind} breaks off at {reached:.1f} s{said}.")
        return End(round(reached, 3), warnings)


def _preference(stream: Any) -> tuple[bool, bool]:
    return stream.codec_context is not None, bool(stream.disposition & Disposition.default)

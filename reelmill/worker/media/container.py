"""Opens a media file by its content, and gives its packets with playback times."""

from __future__ import annotations

import collections
import contextlib
import errno
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

import av
from av.stream import Disposition

from reelmill.tasks.errors import JobError
from reelmill.worker.media.messages import DecodeRequest, End, StreamReport

LONGEST_BROADCAST_GAP = 3600.0  # a longer jump in a broadcast format is a clock reset, not a gap
BATCH_PACKETS = 32  # for a file without video, whose packets are small
ESTIMATED_LENGTH = {"mp3", "aac", "amr", "ac3", "eac3", "gif", "mpeg"}  # guessed from the bit rate
# PyAV 18 would refuse a file whose tags are not UTF-8.
_ANY_TAGS = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}


def is_out_of_resources(error: Exception) -> bool:
    """Whether the process has no more memory, threads or descriptors."""
    exhausted = (errno.ENOMEM, errno.EAGAIN, errno.EMFILE)
    return isinstance(error, MemoryError) or getattr(error, "errno", None) in exhausted


class _UnnamedFile:
    """FFmpeg must not see the file's name, or the extension would affect its choice of format."""

    def __init__(self, file: BinaryIO) -> None:
        self.read = file.read
        self.tell = file.tell
        self._file = file

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, OverflowError):
            return -1


@contextlib.contextmanager
def opened(request: DecodeRequest, heartbeat: Callable[[], None]) -> Iterator[Media]:
    limits = request.limits
    options = {
        "protocol_whitelist": "none",  # so a playlist or concat list can open no file or URL
        "max_streams": str(limits.streams + 1),
        "max_pixels": str(limits.pixels),
    }
    with open(request.path, "rb") as file:  # noqa: PTH123 - the path is bytes
        try:
            with _captured_log() as log_lines:
                container = av.open(_UnnamedFile(file), "r", options=options, **_ANY_TAGS)  # type: ignore[call-overload]
        except (av.FFmpegError, ValueError) as error:
            if is_out_of_resources(error):
                raise
            _refuse_excess(log_lines, request)
            reason = "it is empty" if not file.seek(0, 2) else getattr(error, "strerror", error)
            advice = (
                " A text file needs a prompt." if request.what == "speech" and file.tell() else ""
            )
            message = f"This is not a media file that can be read: {reason}.{advice}"
            raise JobError("unreadable_media", message) from None
        with container:
            _refuse_excess(log_lines, request, len(container.streams))
            yield Media(container, request, heartbeat, log_lines)


@contextlib.contextmanager
def _captured_log() -> Iterator[list[Any]]:
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as lines:
            yield lines
    finally:
        av.logging.set_level(None)


def _refuse_excess(log_lines: list[Any], request: DecodeRequest, streams: int = 0) -> None:
    if streams > request.limits.streams or any("max_streams" in line[2] for line in log_lines):
        raise JobError(
            "too_large", f"The file has more than the limit of {request.limits.streams} streams."
        )


class Media:
    def __init__(
        self,
        container: Any,
        request: DecodeRequest,
        heartbeat: Callable[[], None],
        log_lines: list[Any],
    ) -> None:
        self.container = container
        self.request = request
        self._heartbeat = heartbeat
        self.oversize = any("Picture size" in line[2] for line in log_lines)
        self.origin = (container.start_time or 0) / av.time_base
        # The duration in the header, in seconds. It may be wrong.
        self.claimed = container.duration / av.time_base if container.duration else None
        self._furthest = 0.0  # the latest packet end of any stream, in seconds
        self._damage: list[float] = []  # the times of the first and the last damaged packet
        self._read_to_the_end = False

    @property
    def still(self) -> bool:
        name = self.container.format.name
        return name.endswith("_pipe") or name == "image2"

    def sound(self) -> Any:
        """The job's sound track, else the one that a player would choose, else None."""
        tracks = self.container.streams.audio
        wanted = self.request.audio_track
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
        """The stream's packets with their times, which are None where the file has no timestamp.

        Where a broadcast format restarts its clock, the timestamps are shifted to continue.
        """
        if stream.codec_context is None:
            raise JobError(
                "unreadable_media", f"The {stream.type} stream's codec is not supported."
            )
        return itertools.chain.from_iterable(self._timed_batches(stream))

    def _timed_batches(self, stream: Any) -> Iterator[list[tuple[float | None, Any]]]:
        """In batches, since Python's work for a packet of sound rivals that of decoding it."""
        may_restart = bool(self.container.format.flags & av.format.Flags.ts_discont.value)
        ticks = collections.defaultdict(
            float, {each.index: float(each.time_base or 0) for each in self.container.streams}
        )
        index = stream.index
        tick = ticks[index]
        origin = self.origin
        clock = _ContinuousClock(tick)
        for batch in self._demuxed(1 if self.picture() else BATCH_PACKETS):
            self._heartbeat()
            ends = [
                (pts + (packet.duration or 0)) * ticks[packet.stream_index]
                for packet in batch
                if (pts := packet.pts) is not None
            ]
            self._furthest = max(self._furthest, max(ends, default=origin) - origin)
            own = [packet for packet in batch if packet.stream_index == index and packet.size]
            for packet in own if may_restart else ():
                clock.shift(packet)
            yield [(None if (pts := p.pts) is None else pts * tick - origin, p) for p in own]
        self._read_to_the_end = True

    def _demuxed(self, count: int) -> Iterator[list[Any]]:
        packets = self.container.demux()
        while True:
            batch: list[Any] = []
            try:
                batch.extend(itertools.islice(packets, count))
            except av.FFmpegError as error:
                yield batch
                self._note_damage(error, self._furthest)
                return
            except IndexError:  # PyAV, while flushing a stream that appeared after the header
                pass
            if not batch:
                return
            yield batch

    def decoded(self, stream: Any, packet: Any, time: float) -> list[Any]:
        return self.decoded_batch(stream, [(time, packet)])

    def decoded_batch(self, stream: Any, packets: Iterable[tuple[float | None, Any]]) -> list[Any]:
        """The frames. A packet that cannot be decoded is noted as damage, and skipped.

        None for a packet drains the decoder.
        """
        decode = stream.codec_context.decode
        frames: list[Any] = []
        for time, packet in packets:
            try:
                frames += decode(packet)
            except av.FFmpegError as error:
                self._note_damage(error, time)
            else:
                if packet is not None and packet.is_corrupt:
                    self._note_damage(None, time)
        return frames

    def warm_up(self, stream: Any, packets: Iterable[tuple[float | None, Any]]) -> None:
        """Decodes packets only to restore the decoder's state. Their errors are not damage."""
        damage = self._damage
        self.decoded_batch(stream, packets)
        self._damage = damage

    def _note_damage(self, error: Exception | None, time: float | None) -> None:
        if error and is_out_of_resources(error):
            raise error
        self._damage = [*self._damage[:1], self._furthest if time is None else time]

    def check_length(self, time: float) -> None:
        self.request.check_length(time)

    def refuse_overlong(self, stream: Any) -> None:
        """If the header's duration is too long or missing, checks the packets' timestamps."""
        if (
            min(self.claimed or math.inf, self.request.end) - self.request.start
            > self.request.limits.seconds
        ):
            with opened(self.request, self._heartbeat) as again:
                for time, _ in again.packets(again.container.streams[stream.index]):
                    self.check_length(min(time or 0, self.request.end))

    def report(self) -> StreamReport:
        trusted = self._read_to_the_end and self.container.format.name not in ESTIMATED_LENGTH
        short = trusted and self.claimed and self.claimed - self._furthest > 0.5 + abs(self.origin)
        return StreamReport(self._damage, self._furthest, self.claimed if short else None)

    def end(self, kind: str, reached: float | None) -> End:
        return self.report().end(kind, self.request.start, reached)


class _ContinuousClock:
    """Shifts a stream's timestamps to continue where a broadcast format restarts them."""

    def __init__(self, tick: float) -> None:
        self._tick = tick  # seconds
        self._shift = 0
        self._expected: int | None = None

    def shift(self, packet: Any) -> None:
        if packet.pts is None:
            return
        dts = packet.pts if packet.dts is None else packet.dts
        if self._expected is not None:
            jump = (dts + self._shift - self._expected) * self._tick
            if not -1 < jump < LONGEST_BROADCAST_GAP:
                self._shift = self._expected - dts
        packet.pts += self._shift
        packet.dts = dts + self._shift
        self._expected = packet.dts + (packet.duration or 0)


def _preference(stream: Any) -> tuple[bool, bool]:
    return stream.codec_context is not None, bool(stream.disposition & Disposition.default)

"""Opens a media file by its content, and gives its packets with playback times."""

from __future__ import annotations

import collections
import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import av
from av.stream import Disposition

from reelmill.tasks.errors import JobError
from reelmill.worker.media import unreadable
from reelmill.worker.media.byte_range import ByteRange
from reelmill.worker.media.joins import BROADCAST_FORMATS, LONGEST_BROADCAST_GAP, JoinFinder
from reelmill.worker.media.messages import DecodeRequest, End, StreamReport, Track
from reelmill.worker.media.recording import Recording, is_out_of_resources, open_recording
from reelmill.worker.media.tags import BARE_FORMATS, TagFinder

BATCH_PACKETS = 32  # for a file without video, whose packets are small
BATCH_PACKETS_WITH_VIDEO = 8
ESTIMATED_LENGTH = {"mp3", "aac", "amr", "ac3", "eac3", "gif", "mpeg"}  # guessed from the bit rate
MAX_LABEL = 40  # characters of a track's title or language


@contextlib.contextmanager
def opened(request: DecodeRequest, heartbeat: Callable[[], None]) -> Iterator[Media]:
    with open(request.path, "rb") as file:  # noqa: PTH123 - the path is bytes
        recording = open_recording(request, ByteRange(file.fileno()))
        if recording is None or unreadable.is_misread(recording.container, recording.data):
            raise unreadable.explain(request.path)
        with contextlib.closing(Media(recording, request, heartbeat)) as media:
            yield media


class Media:
    """A file, read once from its start. Of joined recordings, one is open at a time."""

    def __init__(
        self, recording: Recording, request: DecodeRequest, heartbeat: Callable[[], None]
    ) -> None:
        self.request = request
        self.heartbeat = heartbeat
        self._furthest = 0.0  # the latest packet end of any stream, in seconds
        self._damage: list[float] = []  # the times of the first and the last damaged packet
        self._tracks: list[Track] = []
        self._begin(recording, 0.0)

    def _begin(self, recording: Recording, time: float) -> None:
        self.container, self.data, self.oversize = recording
        self.format = self.container.format.name.partition(",")[0]
        self.origin = (self.container.start_time or 0) / av.time_base - time
        duration = self.container.duration
        # The duration in the header, in seconds. It may be wrong.
        self.claimed = time + duration / av.time_base if duration else None
        self._tags = TagFinder(self.data)
        self._demuxer: Iterator[Any] = self.container.demux()
        self._joins: JoinFinder | None = None  # set once the recording has been read to its end
        self._first_offsets: dict[int, int] = {}  # of each stream, by index, in a broadcast format

    def reopened(self) -> contextlib.AbstractContextManager[Media]:
        """The same file, to be read from its start."""
        return opened(self.request, self.heartbeat)

    def close(self) -> None:
        self._demuxer = iter(())
        self.container.close()

    def sound(self) -> Any:
        """The job's sound track, else the one that a player would choose, else None."""
        tracks = self.container.streams.audio
        wanted = self.request.audio_track
        if wanted is None:
            return max(tracks, key=_preference, default=None)
        if not tracks:
            raise JobError(
                "no_audio",
                "The file has no sound track. "
                "To ask about its picture, give a `prompt` and leave `audio_track` out.",
            )
        if wanted >= len(tracks):
            raise JobError(
                "no_audio",
                f"There is no sound track {wanted}: the file has {len(tracks)}, counted from 0. "
                "Give a lower `audio_track`, or leave it out.",
            )
        return tracks[wanted]

    def picture(self) -> Any:
        not_video = Disposition.attached_pic | Disposition.timed_thumbnails
        videos = [s for s in self.container.streams.video if not s.disposition & not_video]
        return max(videos, key=_preference, default=None)

    def recordings(self, stream: Any) -> Iterator[Any]:
        """The stream, and then its successor in each later recording.

        Read each one's `packets` before asking for the next. Stopping early ends the iteration.
        """
        number = _number(stream)
        while stream is not None:
            yield stream
            if stream.type == "audio" and not self._tracks:
                self._tracks = [_track(each) for each in (stream, *self._others_beside(stream))]
            stream = self._open_next(stream, number)

    def listed_tracks(self) -> list[Track]:
        """The job's sound track and then the others, as the header lists them."""
        chosen = self.sound()
        streams = sorted(self.container.streams.audio, key=lambda each: each.index != chosen.index)
        return list(map(_track, streams))

    def _others_beside(self, stream: Any) -> list[Any]:
        """The other streams of its type, without those of a broadcast that begin after its end."""
        others = [each for each in _of_type(stream) if each.index != stream.index]
        if self.format not in BROADCAST_FORMATS:
            return others
        end = (self._joins and self._joins.position) or math.inf
        return [each for each in others if self._first_offsets.get(each.index, math.inf) < end]

    def _open_next(self, stream: Any, number: int) -> Any:
        """Where more follows but cannot be read, the stream is said to break off."""
        joins = self._joins
        if not joins or joins.join is None:
            return None
        data = ByteRange(self.data.descriptor, self.data.start + joins.join)
        recording = open_recording(self.request, data, self.format)
        is_broadcast = self.format in BROADCAST_FORMATS
        if recording is None:
            successor = None
        elif is_broadcast:
            successor = self._continue_broadcast(recording, stream, number, joins)
        else:
            successor = self._continue_file(recording, stream.type, number)
        if successor is None and not (is_broadcast and joins.at_end):
            self._note_damage()
        return successor

    def _continue_file(self, recording: Recording, kind: str, number: int) -> Any:
        streams = getattr(recording.container.streams, kind)
        if number >= len(streams):
            return None
        self.close()
        self._begin(recording, self._furthest)
        return streams[number]

    def _continue_broadcast(
        self, recording: Recording, stream: Any, number: int, joins: JoinFinder
    ) -> Any:
        """A lone stream goes on in whichever has a packet first. One of several keeps its place."""
        beside = {each.id for each in self._others_beside(stream)}
        streams = getattr(recording.container.streams, stream.type)
        if joins.at_end:
            streams = [each for each in streams if each.id not in {stream.id, *beside}]
            streams = streams[number : number + 1] if beside else streams
        elif beside:
            streams = [each for each in streams if each.id == stream.id]
        if not (wanted := {each.index for each in streams}):
            return None
        demuxer = recording.container.demux()
        found, _ = _take((p for p in demuxer if p.stream_index in wanted and p.pts is not None), 1)
        if not found:
            return None
        (first,) = found
        end = _seconds(joins.last.pts + (joins.last.duration or 0), stream) - self.origin
        time = _seconds(first.pts, first.stream)
        gap = time - self.origin - end
        origin = self.origin if -1 < gap < LONGEST_BROADCAST_GAP else time - end
        self.close()
        self._begin(recording, end)
        self.origin = origin
        self.claimed = None  # FFmpeg estimates it from timestamps, which have jumped
        self._furthest = end
        self._demuxer = itertools.chain([first], demuxer)
        return first.stream

    def packets(self, stream: Any) -> Iterator[tuple[float | None, Any]]:
        """The stream's packets in this recording, with their times or None where it has none."""
        if stream.codec_context is None:
            raise JobError(
                "unreadable_media",
                f"The file's {stream.type} is encrypted, or in a codec that cannot be decoded. "
                "Export it again, for example as MP4 with H.264 and AAC.",
            )
        return itertools.chain.from_iterable(self._timed_batches(stream))

    def _timed_batches(self, stream: Any) -> Iterator[list[tuple[float | None, Any]]]:
        """In batches, since Python's work for a packet of sound rivals that of decoding it."""
        ticks = collections.defaultdict(
            float, {each.index: float(each.time_base or 0) for each in self.container.streams}
        )
        index = stream.index
        tick = ticks[index]
        origin = self.origin
        joins = JoinFinder(self.data, self.format, tick)
        has_rivals = self.format in BROADCAST_FORMATS and len(_of_type(stream)) > 1
        is_lone_sound = stream.type == "audio" and len(ticks) == 1  # so its packets are in order
        count = BATCH_PACKETS
        if self.picture():
            count = BATCH_PACKETS_WITH_VIDEO if stream.type == "audio" else 1
        offset = 0  # of a recent packet of any stream
        failed = False
        while joins.join is None and not failed:
            batch, failed = _take(self._demuxer, count)
            if not batch:
                break
            self.heartbeat()
            offset = batch[0].pos or offset
            own = [packet for packet in batch if packet.stream_index == index and packet.size]
            own = own and joins.before_join(own)
            latest = own[-1:] if is_lone_sound else batch if joins.join is None else own
            ends = [
                (pts + (packet.duration or 0)) * ticks[packet.stream_index]
                for packet in latest
                if (pts := packet.pts) is not None
            ]
            self._furthest = max(self._furthest, max(ends, default=origin) - origin)
            for packet in batch if has_rivals else ():
                if packet.pos is not None:
                    self._first_offsets.setdefault(packet.stream_index, packet.pos)
            if own:
                yield [(None if (pts := p.pts) is None else pts * tick - origin, p) for p in own]
        if joins.join is None:
            joins.finish(offset)
        if failed and (joins.join is None or self.format in BROADCAST_FORMATS):
            self._note_damage()
        self._joins = joins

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
                if is_out_of_resources(error) or self.request.nvdec:
                    raise
                if not self._is_tag(packet):
                    self._note_damage(time)
            else:
                # FFmpeg marks the last packet of a WAV that is too long for its header's sizes.
                if packet is not None and packet.is_corrupt and not self.data.header:
                    self._note_damage(time)
        return frames

    def _is_tag(self, packet: Any) -> bool:
        has_offset = packet is not None and packet.pos is not None
        return self.format in BARE_FORMATS and has_offset and self._tags.is_tag(packet)

    def warm_up(self, stream: Any, packets: Iterable[tuple[float | None, Any]]) -> None:
        """Decodes packets only to restore the decoder's state. Their errors are not damage."""
        damage = self._damage
        self.decoded_batch(stream, packets)
        self._damage = damage

    def _note_damage(self, time: float | None = None) -> None:
        self._damage = [*self._damage[:1], self._furthest if time is None else time]

    def check_length(self, time: float) -> None:
        self.request.check_length(time)

    def refuse_overlong(self, stream: Any) -> None:
        """If the header's duration is too long or missing, checks the packets' timestamps."""
        if (
            min(self.claimed or math.inf, self.request.end) - self.request.start
            > self.request.limits.seconds
        ):
            with self.reopened() as again:
                for time, _ in again.packets(again.container.streams[stream.index]):
                    self.check_length(min(time or 0, self.request.end))

    def report(self) -> StreamReport:
        trusted = self._joins is not None and self.format not in ESTIMATED_LENGTH
        start = abs(self.container.start_time or 0) / av.time_base
        short = trusted and self.claimed and self.claimed - self._furthest > 0.5 + start
        missed_length = self.claimed if short else None
        return StreamReport(self._damage, self._furthest, missed_length, self._tracks)

    def end(self, kind: str, reached: float | None) -> End:
        return self.report().end(kind, self.request.start, reached)


def _take(packets: Iterator[Any], count: int) -> tuple[list[Any], bool]:
    """Up to `count` packets, and whether the demuxer then failed."""
    batch: list[Any] = []
    try:
        batch.extend(itertools.islice(packets, count))
    except av.FFmpegError as error:
        if is_out_of_resources(error):
            raise
        return batch, True
    except IndexError:  # PyAV, while flushing a stream that appeared after the header
        pass
    return batch, False


def _seconds(ticks: int, stream: Any) -> float:
    return float(ticks * stream.time_base)


def _of_type(stream: Any) -> Any:
    return getattr(stream.container.streams, stream.type)


def _number(stream: Any) -> int:
    """Among the streams of its type."""
    return [each.index for each in _of_type(stream)].index(stream.index)


def _track(stream: Any) -> Track:
    tags = [stream.metadata.get("title"), stream.language != "und" and stream.language]
    label = ", ".join(" ".join(tag.split())[:MAX_LABEL] for tag in tags if tag)
    channels = stream.codec_context.layout.nb_channels if stream.codec_context else 0
    return Track(_number(stream), channels, label)


def _preference(stream: Any) -> tuple[bool, bool]:
    return stream.codec_context is not None, bool(stream.disposition & Disposition.default)

"""Opens one recording with FFmpeg, within the worker's limits."""

from __future__ import annotations

import contextlib
import errno
from collections.abc import Iterator
from typing import Any, NamedTuple

import av

from reelmill.tasks.errors import JobError
from reelmill.worker.media import nvdec
from reelmill.worker.media.byte_range import ByteRange
from reelmill.worker.media.messages import DecodeRequest

MAX_TILES = 4096  # of a HEIF photo; FFmpeg counts each as a stream
# PyAV 18 would refuse a file whose tags are not UTF-8.
_ANY_TAGS = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}


def is_out_of_resources(error: Exception) -> bool:
    """Whether the process has no more memory, threads or descriptors."""
    exhausted = (errno.ENOMEM, errno.EAGAIN, errno.EMFILE)
    return isinstance(error, MemoryError) or getattr(error, "errno", None) in exhausted


class Recording(NamedTuple):
    """A whole file, unless several were joined."""

    container: Any
    data: ByteRange
    oversize: bool  # FFmpeg refused the size of its picture


def open_recording(
    request: DecodeRequest, data: ByteRange, format: str | None = None
) -> Recording | None:
    """None if FFmpeg cannot read it."""
    max_streams = MAX_TILES if data.is_heif_photo else request.limits.streams
    options = {
        "protocol_whitelist": "none",  # so a playlist or concat list can open no file or URL
        "max_streams": str(max_streams + 1),
        "max_pixels": str(request.limits.pixels),
    }
    keywords = _ANY_TAGS | (nvdec.open_options() if request.nvdec else {})
    try:
        with _captured_log() as log_lines:
            container = av.open(data, "r", format, options, **keywords)  # type: ignore[call-overload]
    except (av.FFmpegError, ValueError) as error:
        if is_out_of_resources(error):
            raise
        _refuse_excess(log_lines, max_streams)
        return None
    _refuse_excess(log_lines, max_streams, len(container.streams))
    return Recording(container, data, any("Picture size" in line[2] for line in log_lines))


@contextlib.contextmanager
def _captured_log() -> Iterator[list[Any]]:
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as lines:
            yield lines
    finally:
        av.logging.set_level(None)


def _refuse_excess(log_lines: list[Any], limit: int, streams: int = 0) -> None:
    if streams > limit or any("max_streams" in line[2] for line in log_lines):
        raise JobError(
            "too_large",
            f"The file has more than the limit of {limit} streams. "
            "Remove those that are not needed, or raise REELMILL_MAX_STREAMS on the workers.",
        )

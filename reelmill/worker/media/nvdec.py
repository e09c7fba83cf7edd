"""Which videos are worth decoding on the GPU, and FFmpeg's settings for that."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

import av
from av.codec.hwaccel import HWAccel

from reelmill.worker.media.messages import MIN_NVDEC_BYTES

if TYPE_CHECKING:
    from reelmill.worker.media.container import Media

CODECS = {"h264", "hevc"}
PIXEL_FORMATS = {"yuv420p", "yuvj420p"}  # for which the result equals the CPU's
SIDES = range(144, 2561)  # pixels; this bounds a stream's GPU memory
MIN_FRAME_BYTES = 8000  # a CPU decodes smaller frames about as fast as it hands them to the GPU
READ_BYTES = 1 << 20  # at once, since each read takes Python's global lock


def is_worthwhile(media: Media) -> bool:
    """From the header alone."""
    stream = media.picture()
    decoder = stream and stream.codec_context
    if not (decoder and decoder.format and media.claimed and stream.guessed_rate):
        return False
    bytes_per_second = media.data.size / media.claimed
    seconds = min(media.claimed, media.request.end) - media.request.start
    return (
        decoder.name in CODECS
        and decoder.format.name in PIXEL_FORMATS
        and decoder.width in SIDES
        and decoder.height in SIDES
        and bytes_per_second / stream.guessed_rate >= MIN_FRAME_BYTES
        and bytes_per_second * seconds >= MIN_NVDEC_BYTES
    )


def open_options() -> dict[str, Any]:
    """For `av.open`. Frames stay on the GPU, so that only the sampled ones are copied."""
    return {"hwaccel": _hwaccel(), "buffer_size": READ_BYTES}


def to_host(frame: Any) -> Any:
    return frame.reformat(format="nv12") if frame.format.name == "cuda" else frame


def hold_context() -> Any:
    """While the result lives, so does the CUDA context, which takes 0.4 s to create."""
    ctypes.CDLL("libnvcuvid.so.1")  # a container may have CUDA without it
    return av.CodecContext.create("h264", "r", _hwaccel())


def _hwaccel() -> HWAccel:
    return HWAccel("cuda", allow_software_fallback=False, is_hw_owned=True)

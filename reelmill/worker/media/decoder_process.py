"""A decoder process. It serves one request at a time, so a bad file fails only its own job.

Requests come on standard input. Each reply is put in the shared buffer, and its number of frames
sent on standard output; the worker answers with one byte once the buffer may be overwritten. A
number of 0 is a heartbeat.
"""

from __future__ import annotations

import contextlib
import gc
import mmap
import os
import resource
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import av

from reelmill import codec
from reelmill.tasks.errors import JobError
from reelmill.worker.media import container, cpu_front_end, frames, nvdec, sound, text, unreadable
from reelmill.worker.media.messages import Contents, DecodeFailure, DecodeRequest, End, SoundChunk
from reelmill.worker.media.recording import is_out_of_resources
from reelmill.worker.media.shared_buffer import LENGTH, sound_area, write_reply

MEMORY_CAP = 4 << 30
HEARTBEAT_SECONDS = 0.4


def read(request: DecodeRequest, buffer: mmap.mmap, heartbeat: Callable[[], None]) -> Iterator[Any]:
    """The replies that `DecodeRequest` lists."""
    if request.what == "text":
        yield from text.read_text(request)
    elif request.what == "contents" and text.is_text(request.path):
        unreadable.refuse_playlist(request.path)
        yield from (Contents(text=True), End(None))
    else:
        with container.opened(request, heartbeat) as media:
            yield from _read_media(media, buffer)


def _read_media(media: container.Media, buffer: mmap.mmap) -> Iterator[Any]:
    match media.request.what:
        case "speech":
            yield from cpu_front_end.read_speech(media)
        case "sound":
            yield from sound.read_chunks(media, sound_area(buffer))
            yield media.report()
        case "parts":
            yield from (sound.useful_parts(media), End(None))
        case "frames":
            yield from frames.read_frames(media)
        case "nvdec":
            yield from (nvdec.is_worthwhile(media), End(None))
        case "count":
            yield from (frames.count_frames(media), End(None))
        case "contents":
            has_sound = media.sound() is not None
            has_picture = media.picture() is not None
            still = has_picture and frames.is_still(media)
            tracks = len(media.container.streams.audio)
            yield Contents(has_sound, has_picture, still, seconds=media.claimed, tracks=tracks)
            yield End(None, tracks=media.listed_tracks())


def replies(
    request: DecodeRequest, buffer: mmap.mmap, heartbeat: Callable[[], None]
) -> Iterator[Any]:
    """As `read`, but an error becomes the last reply."""
    try:
        yield from read(request, buffer, heartbeat)
    except Exception as error:
        yield _failure(error)


def _failure(error: Exception) -> DecodeFailure:
    if isinstance(error, JobError):
        return DecodeFailure(error.code, error.message)
    if is_out_of_resources(error):
        message = (
            f"Decoding needs more than the limit of {MEMORY_CAP >> 30} GiB of memory. "
            "Export the file again, with a smaller picture or fewer channels."
        )
        return DecodeFailure("too_large", message, hit_process_limit=True)
    if isinstance(error, FileNotFoundError):
        return DecodeFailure("not_found", "The file was removed while its job ran. Send it again.")
    *_, (raising_frame, _) = traceback.walk_tb(error.__traceback__)
    library = raising_frame.f_globals.get("__name__", "").partition(".")[0]
    if isinstance(error, av.FFmpegError | OSError) or library in ("av", "PIL"):
        reason = getattr(error, "strerror", None) or error
        message = f"The file cannot be decoded: {reason}. Copy or export it again."
        return DecodeFailure("unreadable_media", message)
    traceback.print_exception(error)
    message = f"The decoder failed with {type(error).__name__}; see the worker's log."
    return DecodeFailure("internal_error", message)


def serve(buffer_descriptor: int, parent: int) -> None:
    os.nice(5)  # the threads that feed the GPU come first
    to_worker = set_up(parent)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    buffer = mmap.mmap(buffer_descriptor, 0)
    os.write(to_worker, b"\0")  # started
    answer_requests(sys.stdin.buffer, to_worker, buffer)


def set_up(parent: int) -> int:
    """Gives the descriptor that was standard output."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    to_worker = os.dup(1)
    os.dup2(2, 1)  # a library's stray print must not reach the worker
    gc.freeze()  # so that the collection after each file skips the modules
    return to_worker


def answer_requests(requests: BinaryIO, to_worker: int, buffer: mmap.mmap) -> None:
    next_heartbeat = 0.0

    def heartbeat() -> None:
        nonlocal next_heartbeat
        if (now := time.monotonic()) > next_heartbeat:
            next_heartbeat = now + HEARTBEAT_SECONDS
            os.write(to_worker, LENGTH.pack(0))

    def answer(request: DecodeRequest) -> None:
        in_use = False  # the buffer, by the worker
        for reply in replies(request, buffer, heartbeat):
            if in_use:  # a reply is made while the worker reads the one before
                requests.read(1)
            os.write(to_worker, LENGTH.pack(write_reply(buffer, reply)))
            in_use = not isinstance(reply, SoundChunk)
            if not in_use:  # sound is made in the buffer itself, so it must wait now
                requests.read(1)

    while header := requests.read(LENGTH.size):
        answer(codec.decode(requests.read(LENGTH.unpack(header)[0])))
        # PyAV's filter graphs are reference cycles, and each holds a thread for every core.
        gc.collect()
        requests.read(1)


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.25)
    os._exit(1)

"""A decoder process. It serves one reading at a time, so a bad file takes down only its own job.

Requests come on standard input. Each reply is put in the shared buffer and its length sent on
standard output; the worker answers with one byte once it has copied it. A length of 0 says "alive".
"""

from __future__ import annotations

import contextlib
import mmap
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import av

from reelmill import codec
from reelmill.tasks.errors import JobError
from reelmill.worker.media import container, frames, speech, text
from reelmill.worker.media.messages import LENGTH, Contents, DecodeFailure, DecodeRequest, End

MEMORY_CAP = 4 << 30


def read(request: DecodeRequest, alive: Callable[[], None] = lambda: None) -> Iterator[Any]:
    """Messages of the kind that was asked for, then an `End`."""
    if request.what == "text":
        yield from text.read_text(request)
    elif request.what == "contents" and text.is_text(request.path):
        yield from (Contents(text=True), End(None))
    else:
        with container.opened(request, alive) as media:
            if request.what == "speech":
                yield from speech.read_speech(media)
            elif request.what == "frames":
                yield from frames.read_frames(media)
            elif request.what == "count":
                yield from (frames.count_frames(media), End(None))
            else:
                sound, picture = media.sound() is not None, media.picture() is not None
                yield from (Contents(sound, picture, media.still, seconds=media.claimed), End(None))


def _replies(request: DecodeRequest, alive: Callable[[], None]) -> Iterator[Any]:
    try:
        yield from read(request, alive)
    except JobError as error:
        yield DecodeFailure(error.code, error.message)
    except MemoryError:
        yield DecodeFailure(
            "too_large", f"Decoding needs more than the limit of {MEMORY_CAP >> 30} GiB."
        )
    except FileNotFoundError:
        yield DecodeFailure("not_found", "The file has gone.")
    except (av.FFmpegError, OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        yield DecodeFailure("unreadable_media", f"The file cannot be decoded: {reason}.")


def serve(buffer_descriptor: int, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(5)  # the threads that feed the GPU come first
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    buffer, requests, replies = mmap.mmap(buffer_descriptor, 0), sys.stdin.buffer, os.dup(1)
    os.dup2(2, 1)  # a library's stray print must not reach the worker as a length
    os.write(replies, b"\0")  # started
    last_sign = 0.0

    def alive() -> None:
        nonlocal last_sign
        if time.monotonic() - last_sign > 0.25:
            last_sign = time.monotonic()
            os.write(replies, LENGTH.pack(0))

    while header := requests.read(LENGTH.size):
        request = codec.decode(requests.read(LENGTH.unpack(header)[0]))
        for number, reply in enumerate(_replies(request, alive)):
            message = codec.encode(reply)
            if number:
                requests.read(1)
            buffer[: len(message)] = message
            os.write(replies, LENGTH.pack(len(message)))
        requests.read(1)


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.25)
    os._exit(1)

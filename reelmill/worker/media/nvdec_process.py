"""A process whose threads decode on the GPU, each as a decoder process would.

Its first line on standard output is empty, or says why it cannot work. Then the worker sends a
socket and a shared buffer for each file.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import socket
import threading

import av

from reelmill.worker.media import decoder_process, nvdec


def serve(control_descriptor: int, parent: int) -> None:
    to_worker = decoder_process.set_up(parent)
    try:
        _context = nvdec.hold_context()
    except (OSError, av.FFmpegError, ValueError, NotImplementedError) as error:
        os.write(to_worker, f"{type(error).__name__}: {error}\n".encode())
        return
    os.write(to_worker, b"\n")
    control = socket.socket(fileno=control_descriptor)
    while descriptors := socket.recv_fds(control, 1, 2)[1]:
        threading.Thread(target=_serve_file, args=descriptors, daemon=True).start()


def _serve_file(connection: int, buffer_descriptor: int) -> None:
    with (
        contextlib.suppress(ConnectionError),  # the job no longer wants the frames
        os.fdopen(connection, "rb") as requests,
        os.fdopen(buffer_descriptor, "r+b"),
        mmap.mmap(buffer_descriptor, 0) as buffer,
    ):
        decoder_process.answer_requests(requests, connection, buffer)

"""Runs a decoder process's work in the test's own process."""

import os

import numpy as np

from reelmill.worker.media import container, decoder_process
from reelmill.worker.media.cpu_front_end import HostBackend, read_blocks
from reelmill.worker.media.messages import DecodeRequest, Limits
from reelmill.worker.media.timeline import Timeline

LIMITS = Limits(seconds=172800, pixels=2**27, streams=256)


def read(what, path, limits=LIMITS, **options):
    """The messages, and the `End`."""
    *messages, end = decoder_process.read(
        DecodeRequest(what, os.fsencode(path), limits, **options), None, lambda: None
    )
    return messages, end


def samples_of(path, **options):
    with container.opened(
        DecodeRequest("speech", os.fsencode(path), LIMITS, **options), lambda: None
    ) as media:
        return np.concatenate(
            list(read_blocks(media, Timeline(media.request, HostBackend()))), axis=1
        )


def frames_of(path, **options):
    """The times, and the pictures in their own shape."""
    chunks, _ = read("frames", path, side=64, pictures=True, **options)
    return [t for c in chunks for t in c.times], [p for c in chunks for p in c.pictures]


def voiced_times(windows):
    return np.concatenate([window.times[window.voiced] for window in windows])

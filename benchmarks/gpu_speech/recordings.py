"""Long recordings made of public clips, with their texts, and what the cores can decode of them."""

import concurrent.futures
import functools
import multiprocessing
import os
import time
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from tests.recordings import RATE, public_speech, read_sound, sound_packets, write_sound

PAUSE_SECONDS = 0.3  # between clips, on top of their own silence
FORMATS = {"mono": (16000, 48_000), "stereo": (44100, 128_000)}  # sample rate and bit rate


class Recording(NamedTuple):
    path: Path
    seconds: float
    text: str


@functools.cache
def clips(rate=RATE):
    """The LibriSpeech clips' samples and texts."""
    return [(read_sound(row["path"], rate), row["text"]) for row in public_speech("librispeech")]


def joined(order, rate=RATE):
    """The samples and the text of these clips, with faint noise between them."""
    pause = np.random.default_rng(0).normal(0, 1e-3, int(PAUSE_SECONDS * rate)).astype(np.float32)
    chosen = [clips(rate)[number] for number in order]
    sound = np.concatenate([piece for samples, _ in chosen for piece in (samples, pause)])
    return sound, " ".join(text for _, text in chosen)


def clip_orders():
    """The clips, rotated to several starts, since word errors vary with where the cuts fall."""
    return [np.roll(range(len(clips())), -first) for first in range(0, len(clips()), 11)]


def write_joined(folder):
    """One WAV file of all clips for each of `clip_orders`. Gives their paths and their texts."""
    sounds, texts = zip(*map(joined, clip_orders()), strict=True)
    paths = [
        write_sound(folder / f"{n}.wav", each, codec="pcm_f32le") for n, each in enumerate(sounds)
    ]
    return paths, texts


def write_mp3(folder, layout, seconds, seed):
    """Whole clips, from a seeded place on, for at least so long."""
    rate, bit_rate = FORMATS[layout]
    order = (np.arange(1000) + 7 * seed) % len(clips(rate))
    lengths = np.cumsum([len(clips(rate)[number][0]) / rate + PAUSE_SECONDS for number in order])
    sound, text = joined(order[: lengths.searchsorted(seconds) + 1], rate)
    channels = np.stack([sound, 0.7 * np.roll(sound, 3)]) if layout == "stereo" else sound[None]
    path = folder / f"{layout}-{seed}.mp3"
    # Without headers, so that files can be joined end to end.
    with av.open(str(path), "w", options={"write_xing": "0", "id3v2_version": "0"}) as file:
        stream = file.add_stream("libmp3lame", rate=rate, layout=layout)
        stream.bit_rate = bit_rate
        starts = range(0, len(sound), 10 * rate)
        pieces = ((start / rate, channels[:, start : start + 10 * rate]) for start in starts)
        file.mux(list(sound_packets(stream, pieces)))
    return Recording(path, len(sound) / rate, text)


def concatenated(path, parts):
    path.write_bytes(b"".join(part.path.read_bytes() for part in parts))
    return Recording(path, sum(p.seconds for p in parts), " ".join(p.text for p in parts))


def mixed_windows(count):
    """Speech of every length from 2 to 30 s."""
    sound, _ = joined(range(len(clips())))
    random = np.random.default_rng(0)
    lengths = random.integers(2 * RATE, 30 * RATE, count)
    return [sound[random.integers(len(sound) - length) :][:length] for length in lengths]


def process_pool():
    return concurrent.futures.ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"))


def decode_ceiling(pool, recordings, seconds=3):
    """Audio seconds a second with every core doing nothing but PyAV's decoding."""
    paths = [recordings[core % len(recordings)].path for core in range(os.cpu_count())]
    list(pool.map(_decode_rate, paths, [0.5] * len(paths)))  # starts every process
    return sum(pool.map(_decode_rate, paths, [seconds] * len(paths)))


def _decode_rate(path, seconds):
    decoded = 0.0
    started = time.perf_counter()
    while time.perf_counter() - started < seconds:
        with av.open(str(path)) as file:
            decoded += (
                sum(frame.samples for frame in file.decode(audio=0))
                / file.streams[0].codec_context.sample_rate
            )
    return decoded / (time.perf_counter() - started)

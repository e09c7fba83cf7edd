"""Whether Reelmill's cuts cost Parakeet words: `python -m benchmarks.window_cuts`, on a CPU.

The peer is transformers on the same joined clips, cut only where a clip truly ends.
"""

import os
import statistics
import tempfile
from pathlib import Path

import torch

from benchmarks.gpu_speech import peers, recordings
from benchmarks.rig import serving
from benchmarks.table import print_table
from reelmill.worker.models.defaults import ENGLISH_MODEL
from tests.needs import need_model
from tests.recordings import RATE, word_error_rate, write_sound

WINDOW_SECONDS = 30


def true_windows(order):
    """Windows of as many whole clips as fit."""
    groups = [[]]
    for number in order:
        if groups[-1] and len(recordings.joined([*groups[-1], number])[0]) > WINDOW_SECONDS * RATE:
            groups.append([])
        groups[-1].append(number)
    return [recordings.joined(group)[0] for group in groups]


def transformers_texts(window_lists):
    peer = peers.TransformersParakeet(need_model(ENGLISH_MODEL), "cpu", torch.float32)
    return [" ".join(peer.transcribe([each])[0] for each in windows) for windows in window_lists]


def reelmill_texts(sounds):
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(tasks="transcribe", speech_model=ENGLISH_MODEL) as (client, _),
    ):
        paths = [
            write_sound(Path(folder, f"{number}.wav"), sound, codec="pcm_f32le")
            for number, sound in enumerate(sounds)
        ]
        return [result.text for result in client.submit_many(paths, language="en").results()]


def row(name, truths, texts):
    pairs = zip(truths, texts, strict=True)
    errors = [100 * word_error_rate([truth], [text]) for truth, text in pairs]
    return [name, statistics.mean(errors), min(errors), max(errors)]


def main():
    clips, clip_truths = zip(*recordings.clips(), strict=True)
    orders = recordings.clip_orders()
    sounds, truths = zip(*map(recordings.joined, orders), strict=True)
    singly, *at_true_ends = transformers_texts([clips, *map(true_windows, orders)])
    rows = [
        row("transformers, clip by clip", [" ".join(clip_truths)], [singly]),
        row("transformers, joined and cut at true ends", truths, at_true_ends),
        row("Reelmill, joined", truths, reelmill_texts(sounds)),
    ]
    print_table(f"Word errors in %, {os.cpu_count()} cores", ["", "mean", "least", "most"], rows)


if __name__ == "__main__":
    main()

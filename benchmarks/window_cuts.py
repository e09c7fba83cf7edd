"""Whether Reelmill's cuts cost Parakeet words: `python -m benchmarks.window_cuts`, on a CPU.

The peer is transformers on the same joined clips, cut only between clips.
"""

import os
import statistics
import tempfile
from pathlib import Path

import torch

from benchmarks.gpu_speech import peers, recordings
from benchmarks.rig import serving
from benchmarks.table import print_table
from reelmill.worker.media.messages import STEP, WINDOW_STEPS
from reelmill.worker.models.defaults import ENGLISH_MODEL
from tests.needs import need_model
from tests.recordings import word_error_rate

WINDOW_SAMPLES = WINDOW_STEPS * STEP


def whole_clip_windows(order):
    """Windows of as many whole clips as fit."""
    groups = [[]]
    for number in order:
        if groups[-1] and len(recordings.joined([*groups[-1], number])[0]) > WINDOW_SAMPLES:
            groups.append([])
        groups[-1].append(number)
    return [recordings.joined(group)[0] for group in groups]


def transformers_texts(window_lists):
    peer = peers.TransformersParakeet(need_model(ENGLISH_MODEL), "cpu", torch.float32)
    return [" ".join(peer.transcribe([each])[0] for each in windows) for windows in window_lists]


def reelmill_texts(paths):
    with serving(tasks="transcribe", speech_model=ENGLISH_MODEL) as (client, _):
        return [result.text for result in client.submit_many(paths, language="en").results()]


def word_error_row(name, truths, texts):
    pairs = zip(truths, texts, strict=True)
    errors = [100 * word_error_rate([truth], [text]) for truth, text in pairs]
    return [name, statistics.mean(errors), min(errors), max(errors)]


def main():
    clips, clip_truths = zip(*recordings.clips(), strict=True)
    windows = map(whole_clip_windows, recordings.clip_orders())
    singly, *cut_between_clips = transformers_texts([clips, *windows])
    with tempfile.TemporaryDirectory() as folder:
        paths, truths = recordings.write_joined(Path(folder))
        ours = reelmill_texts(paths)
    rows = [
        word_error_row("transformers, clip by clip", [" ".join(clip_truths)], [singly]),
        word_error_row("transformers, joined and cut between clips", truths, cut_between_clips),
        word_error_row("Reelmill, joined", truths, ours),
    ]
    print_table(f"Word errors in %, {os.cpu_count()} cores", ["", "mean", "least", "most"], rows)


if __name__ == "__main__":
    main()

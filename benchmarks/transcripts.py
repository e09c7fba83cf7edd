"""Word errors, timing and speed on the CPU, beside faster-whisper with the same weights.

`python -m benchmarks.transcripts` needs the public recordings and `faster-whisper`.
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.rig import serving
from benchmarks.table import print_table
from tests.needs import need_model
from tests.recordings import RATE, public_speech, read_sound, word_error_rate, write_sound

MODEL = "openai/whisper-base"
ENGINES = ["ctranslate2", "transformers"]
PAUSE_SECONDS, PAUSE_DECIBELS = 0.15, 30  # a true pause: so long, and so far below the speech


def join(rows, path):
    """Gives the time at which each clip starts."""
    clips = [read_sound(row["path"]) for row in rows]
    write_sound(path, np.concatenate(clips), codec="flac")
    return np.cumsum([0, *map(len, clips[:-1])]) / RATE


def share_well_timed(starts, path, clip_starts):
    """Pauses are found by level alone, so the voice detector does not mark its own work."""
    sound = read_sound(path)
    level = sound[: len(sound) // 160 * 160].reshape(-1, 160).std(1)
    quiet = level < np.percentile(level, 90) * 10 ** (-PAUSE_DECIBELS / 20)
    edges = np.flatnonzero(np.diff(np.concatenate([[0], quiet, [0]]))).reshape(-1, 2) / 100
    truths = [(at, at) for at in clip_starts] + [e for e in edges if e[1] - e[0] >= PAUSE_SECONDS]
    first, last = np.array(truths).T
    return np.mean([((first - 0.5 <= start) & (start <= last + 0.5)).any() for start in starts])


def peers(folder):
    """Greedy and int8, one window after another, and in its batched mode with voice detection."""
    from ctranslate2.converters import TransformersConverter
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    files = ["tokenizer.json", "preprocessor_config.json"]
    TransformersConverter(str(need_model(MODEL).folder), copy_files=files).convert(
        str(folder / "ct2")
    )
    model = WhisperModel(
        str(folder / "ct2"), device="cpu", compute_type="int8", cpu_threads=os.cpu_count()
    )

    def with_method(method, **options):
        def transcribe(paths):
            found = [list(method(str(path), beam_size=1, **options)[0]) for path in paths]
            return [("".join(s.text for s in each), [s.start for s in each]) for each in found]

        return transcribe

    batched = BatchedInferencePipeline(model).transcribe
    return {
        "faster-whisper": with_method(model.transcribe),
        "faster-whisper, batched": with_method(batched, batch_size=8, without_timestamps=False),
    }


def measure(transcribe, folder):
    clips, chapter = public_speech("librispeech"), public_speech("ljspeech")
    join(clips, folder / "joined.flac")
    clip_starts = join(chapter, folder / "chapter.flac")
    seconds, references = sum(row["seconds"] for row in clips), [row["text"] for row in clips]
    ((_, starts),) = transcribe([folder / "chapter.flac"])  # also the warm-up
    row = []
    for paths, truth in (
        ([r["path"] for r in clips], references),
        ([folder / "joined.flac"], [" ".join(references)]),
    ):
        began = time.perf_counter()
        texts = [text for text, _ in transcribe(paths)]
        speed = seconds / (time.perf_counter() - began)
        row += [100 * word_error_rate(truth, texts), speed]
    return [*row, 100 * share_well_timed(starts, folder / "chapter.flac", clip_starts)]


def ours(engine, folder):
    """Through the queue."""
    with serving(tasks="transcribe", speech_model=MODEL, engine=engine) as (client, _):

        def transcribe(paths):
            results = client.submit_many(paths).results()
            return [(result.text, [s.start for s in result.segments]) for result in results]

        return measure(transcribe, folder)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = [[f"Reelmill, {engine}", *ours(engine, folder)] for engine in ENGINES]
        rows += [[label, *measure(peer, folder)] for label, peer in peers(folder).items()]
    print_table(
        "whisper-base on the CPU: 60 LibriSpeech clips, the same joined, and an LJSpeech chapter",
        [
            "",
            "clips: errors %",
            "audio s/s",
            "joined: errors %",
            "audio s/s",
            "starts on a pause %",
        ],
        rows,
    )


if __name__ == "__main__":
    main()

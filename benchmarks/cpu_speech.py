"""Which speech model to pick without a GPU: `python -m benchmarks.cpu_speech`.

Each runs through the queue with its default engine, and is not told the language.
"""

import os
import tempfile
import time
from pathlib import Path

import jiwer
import numpy as np

from benchmarks.rig import peak_memory, serving
from benchmarks.table import print_table
from tests.recordings import (
    RATE,
    SAMPLES,
    public_speech,
    read_sound,
    word_error_rate,
    words,
    write_sound,
)

MODELS = ["openai/whisper-base", "openai/whisper-small", "nvidia/parakeet-tdt-0.6b-v3"]


def measure(model, english, joined, seconds):
    others = public_speech("fleurs")
    with serving(tasks="transcribe", speech_model=model) as (client, worker):
        client.submit(SAMPLES / "meeting.opus").result()
        with peak_memory(worker) as memory:
            started = time.perf_counter()
            text = client.submit(joined).result().text
            rate = seconds / (time.perf_counter() - started)
        results = client.submit_many([row["path"] for row in others]).results()
    english_errors = word_error_rate([" ".join(row["text"] for row in english)], [text])
    other_errors = jiwer.wer(
        [" ".join(words(row["text"])) for row in others],
        [" ".join(words(result.text)) for result in results],
    )
    return [model, rate, 100 * english_errors, 100 * other_errors, memory[0] / 1024]


def main():
    english = public_speech("librispeech")
    sound = np.concatenate([read_sound(row["path"]) for row in english])
    with tempfile.TemporaryDirectory() as folder:
        joined = write_sound(Path(folder, "joined.flac"), sound, codec="flac")
        rows = [measure(model, english, joined, len(sound) / RATE) for model in MODELS]
    headings = ["", "audio s/s", "English errors %", "German and Spanish errors %", "peak GiB"]
    print_table(f"{os.cpu_count()} cores", headings, rows)


if __name__ == "__main__":
    main()

"""Moments in two hours: six events in an empty room, and six facts among other sentences.

`python -m benchmarks.answers.long --help` has the options. Seeds below 100 are for tuning.
"""

import argparse
import collections
import functools
import itertools
import random as random_module
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.answers import cases, footage, speech
from benchmarks.answers.grading import is_right, share
from benchmarks.rig import serving
from benchmarks.table import print_table
from tests.recordings import RATE, join_videos, silence, write_sound, write_video


def empty_room(folder, minutes, random):
    """A clip of 1 to 8 s interrupts it for each event."""
    write = functools.partial(write_video, fps=1, bf="0")  # B-frames would overlap at the joins
    room = footage.with_grain([footage.background(random)] * 60, random)
    parts = [(write(folder / "still.mp4", room), 60, None)] * minutes
    for subject in random.sample(footage.SUBJECTS, 6):
        seconds = random.randint(1, 8)
        frames = footage.filmed(subject, seconds, random)
        part = write(folder / f"{subject.name}.mp4", frames), seconds, subject.event
        parts.insert(random.randrange(len(parts)), part)
    path = join_videos(folder / "room.mp4", [path for path, _, _ in parts])
    return path, questions_about(parts, "seen", random)


def talk(folder, minutes, random):
    sentences = speech.filler(20, random)
    count = round(60 * minutes / (np.mean(list(map(len, sentences))) / RATE + 0.7))
    sounds = [(sound, None) for sound in random.choices(sentences, k=count)]
    for statement, _, event, values in speech.FACTS:
        sound = speech.spoken(statement.format(random.choice(values)), random)
        sounds.insert(random.randrange(len(sounds)), (sound, event))
    parts = []
    for sound, event in sounds:
        parts += [(sound, len(sound) / RATE, event), (silence(0.7), 0.7, None)]
    path = write_sound(folder / "talk.wav", np.concatenate([sound for sound, _, _ in parts]))
    return path, questions_about(parts, "spoken", random)


MAKERS = {maker.__name__: maker for maker in (empty_room, talk)}


def questions_about(parts, kind, random):
    ends = itertools.accumulate(seconds for _, seconds, _ in parts)
    questions = [
        cases.when(kind, event, (end - seconds, end))
        for (_, seconds, event), end in zip(parts, ends, strict=True)
        if event
    ]
    return [*questions, cases.when("never", random.choice(cases.ABSENT), None)]


def ask(client, maker, seed, minutes):
    with tempfile.TemporaryDirectory() as folder:
        path, questions = maker(Path(folder), minutes, random_module.Random(seed))
        results = [
            client.submit(path, prompt=each.text, max_tokens=32).result() for each in questions
        ]
    for question, result in zip(questions, results, strict=True):
        right = is_right(question, result)
        print(seed, right, question.text, question.truth, result.moments[:2], file=sys.stderr)
        yield question.kind, right


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=[200, 205], metavar=("FROM", "UNTIL"))
    parser.add_argument("--minutes", type=int, default=120)
    parser.add_argument("--recordings", nargs="+", choices=MAKERS, default=list(MAKERS))
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM2-256M-Video-Instruct")
    options = parser.parse_args()
    outcomes = collections.defaultdict(list)
    with (
        serving(vision_model=options.model, speech_model="openai/whisper-base") as (client, _),
        ThreadPoolExecutor(4) as pool,
    ):
        recordings = itertools.product(range(*options.seeds), map(MAKERS.get, options.recordings))
        answers = [ask(client, maker, seed, options.minutes) for seed, maker in recordings]
        for kind, right in itertools.chain.from_iterable(pool.map(list, answers)):
            outcomes[kind].append(right)
    rows = [[kind, share(right)] for kind, right in outcomes.items()]
    print_table(f"Right first moments in {options.minutes} minutes", ["events", "right"], rows)

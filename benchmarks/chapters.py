"""Chapter boundaries in recordings that are joined from different sources, with real weights.

`python -m benchmarks.chapters [FROM UNTIL] [--kind KIND]...` needs the public recordings. Each seed
gives one recording of each kind: the sound of `joined_speech.py`, a silent film of four clips and a
silent deck. `hour` runs only if it is chosen. Seeds below 100 are for tuning.
"""

import argparse
import functools
import itertools
import random as random_module
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import joined_speech
from benchmarks.answers import footage
from benchmarks.answers.grading import share
from benchmarks.rig import serving
from benchmarks.table import print_table
from tests.recordings import write_sound, write_video

TOLERANCE = 10  # seconds
PARTS = 4
VIDEO_FPS = 0.25  # so that a CPU gets through it
TOPICS = {
    "Budget": ["Costs rose by a tenth", "Travel is frozen"],
    "Hiring": ["Two engineers start in May", "Interviews go on"],
    "Security": ["Rotate all keys", "Audit in June", "No shared logins"],
    "Roadmap": ["Search comes first"],
    "Customers": ["Churn fell again", "Three new accounts"],
    "Questions": [],
}


def sound(maker, path, random):
    sources = maker(random)
    samples = joined_speech.samples_of(itertools.chain(*sources))
    lengths = list(map(joined_speech.seconds_of, sources))
    return write_sound(path.with_suffix(".flac"), samples, codec="flac"), lengths


def film(path, random):
    lengths = [random.randint(25, 50) for _ in range(PARTS)]
    subjects = random.sample(footage.SUBJECTS, PARTS)
    parts = [footage.filmed(*each, random) for each in zip(subjects, lengths, strict=True)]
    return write_video(path.with_suffix(".mp4"), itertools.chain(*parts), 1), lengths


def deck(path, random):
    """A slide's lines appear one by one, which is no new chapter."""
    parts = []
    for title in random.sample(list(TOPICS), PARTS):
        steps = [TOPICS[title][:count] for count in range(len(TOPICS[title]) + 1)]
        seconds = random.randint(40, 90) // len(steps)
        parts.append([footage.slide(title, step) for step in steps for _ in range(seconds)])
    return write_video(path.with_suffix(".mp4"), itertools.chain(*parts), 1), list(map(len, parts))


JOINED_SOUND = [joined_speech.talk, joined_speech.conversations, joined_speech.mixed]
ONE_SOURCE = [joined_speech.reader, joined_speech.turns, joined_speech.meeting, joined_speech.hour]
SOUND = {maker.__name__: functools.partial(sound, maker) for maker in JOINED_SOUND + ONE_SOURCE}
KINDS = SOUND | {"film": film, "deck": deck}


def near(times, others):
    return [any(abs(time - other) <= TOLERANCE for other in others) for time in times]


def submit(client, folder, kind, seed):
    """The recording's name, its sources' lengths and its job."""
    name = f"{kind}-{seed}"
    path, lengths = KINDS[kind](folder / name, random_module.Random(name))
    options = {} if kind in SOUND else {"fps": VIDEO_FPS}
    return name, lengths, client.submit(path, chapters=True, **options)


def measure(kind, submitted):
    right = []
    found = []
    undivided = []
    for name, lengths, job in submitted:
        result = job.result()
        joins = np.cumsum(lengths)[:-1].round().tolist()
        boundaries = [chapter.start for chapter in result.chapters[1:]]
        right += near(boundaries, joins)
        found += near(joins, boundaries)
        undivided.append(not boundaries)
        print(name, joins, result.text, sep="\n", file=sys.stderr)
    if found:
        return [kind, share(right), share(found)]
    minutes = sum(sum(lengths) for _, lengths, _ in submitted) / 60
    return [kind, share(undivided), f"{len(right)} in {minutes:.0f} min"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", metavar="FROM", type=int, nargs="?", default=100)
    parser.add_argument("until", metavar="UNTIL", type=int, nargs="?")
    parser.add_argument("--kind", choices=KINDS, action="append")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.until or arguments.first + 5)
    kinds = arguments.kind or [kind for kind in KINDS if kind != "hour"]
    with (
        tempfile.TemporaryDirectory() as name,
        serving(speech_model="openai/whisper-base") as (client, _),
    ):
        jobs = {kind: [submit(client, Path(name), kind, seed) for seed in seeds] for kind in kinds}
        rows = [measure(kind, submitted) for kind, submitted in jobs.items()]
    one_source = {maker.__name__ for maker in ONE_SOURCE}
    if joined := [row for row in rows if row[0] not in one_source]:
        headings = ["recordings", "boundaries near a join", "joins near a boundary"]
        print_table(f"Within {TOLERANCE} s, with 95% intervals", headings, joined)
    if single := [row for row in rows if row[0] in one_source]:
        headings = ["recordings", "left as one chapter", "boundaries"]
        print_table("Of one source, with 95% intervals", headings, single)


if __name__ == "__main__":
    main()

"""Sound for the chapters benchmark. Each maker gives a recording's sources, as lists of clips.

A clip is a row of a public manifest. A recording of one source should get no boundary.
"""

import collections
import functools
import json

import numpy as np

from tests.needs import public_media
from tests.recordings import RATE, public_speech, read_sound, silence

PARTS = 4
PAUSE_SECONDS = 0.3  # after every clip, so a join's pause is like that between sentences


def talk(random):
    """Four readers, one after another."""
    return random.sample(_readers(), PARTS)


def conversations(random):
    """Two or three groups of readers, one after another. Within a group they take turns."""
    readers = random.sample(_readers(), 6)
    size = random.choice([2, 3])
    return [_in_turns(readers[first : first + size], random) for first in range(0, 6, size)]


def mixed(random):
    """Four of: two meetings, a reader, a studio recording, a speech, unscripted talk, FLEURS."""
    long_meeting, *short_meetings = _meetings()
    language = random.choice(["de", "es"])
    first = random.randrange(20)
    sources = [
        [long_meeting],
        [random.choice(short_meetings)],
        random.choice(_readers()),
        public_speech("ljspeech")[first : first + 12],
        public_speech("longform"),
        [random.choice(public_speech("spontaneous"))],  # its two clips were recorded apart
        [row for row in public_speech("fleurs") if row["language"] == language],  # many voices
    ]
    return random.sample(sources, PARTS)


def reader(random):
    return [random.choice([*_readers(), public_speech("ljspeech"), public_speech("longform")])]


def turns(random):
    """Two to four readers who take turns."""
    return [_in_turns(random.sample(_readers(), random.randint(2, 4)), random)]


def meeting(random):
    """An AMI excerpt. Half of the seeds take the only one that is longer than 30 s."""
    long_meeting, *short_meetings = _meetings()
    return [[random.choice([long_meeting, random.choice(short_meetings)])]]


def hour(random):
    """Four readers who take turns of up to ten clips. Each clip comes about ten times."""
    readers = random.sample(_readers(), 4)
    clips = []
    while sum(clip["seconds"] for clip in clips) < 3600:
        clips += random.sample(random.choice(readers), random.choice([1, 1, 1, 2, 2, 4, 10]))
    return [clips]


def samples_of(clips):
    pause = silence(PAUSE_SECONDS)
    return np.concatenate([each for clip in clips for each in (_read(clip["path"]), pause)])


def seconds_of(clips):
    return sum(len(_read(clip["path"])) / RATE + PAUSE_SECONDS for clip in clips)


_read = functools.cache(read_sound)


def _readers():
    """Each LibriSpeech reader's passage."""
    passages = collections.defaultdict(list)
    for row in public_speech("librispeech"):
        passages[row["chapter"]].append(row)
    return [rows for rows in passages.values() if sum(row["seconds"] for row in rows) > 40]


def _meetings():
    """The longest first."""
    manifest = public_media("meetings/manifest.jsonl")
    rows = map(json.loads, manifest.read_text().splitlines())
    rows = [row | {"path": manifest.parent / row["file"]} for row in rows]
    return sorted(rows, key=lambda row: -row["seconds"])


def _in_turns(passages, random):
    """A turn is one or two clips. It ends when the next reader has nothing left."""
    left = [list(passage) for passage in passages]
    clips = []
    speaker = 0
    while left[speaker]:
        count = random.randint(1, 2)
        clips += left[speaker][:count]
        del left[speaker][:count]
        speaker = random.choice([other for other in range(len(left)) if other != speaker])
    return clips

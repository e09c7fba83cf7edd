"""The cases as files in a folder: a video, and its questions beside it."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.answers import cases
from tests.recordings import write_video


class Recording(NamedTuple):
    name: str
    seed: int
    hold: int
    folder: Path

    @property
    def video(self):
        return self.folder / f"{self.name}-{self.seed}-{self.hold}.mp4"

    @property
    def questions_file(self):
        return self.video.with_suffix(".json")

    def questions(self):
        return [cases.Question(*each) for each in json.loads(self.questions_file.read_text())]

    def write(self):
        case = cases.make(self.name, self.seed, self.hold)
        write_video(self.video, case.frames, 1, sound=case.sound is not None and [(0, case.sound)])
        self.questions_file.write_text(json.dumps(case.questions))


def write_missing(recordings):
    missing = [each for each in recordings if not each.questions_file.exists()]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        list(pool.map(Recording.write, missing))

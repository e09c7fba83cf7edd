"""Right answers under each way of pruning, through the queue, with real weights.

`python -m benchmarks.answers --help` has the options. It needs the public recordings and piper-tts.
Each seed gives 7 recordings and 22 questions. Seeds below 100 are for tuning.
"""

import argparse
import functools
import itertools
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.answers import cases, random_mask
from benchmarks.answers.grading import is_right, names_the_time
from benchmarks.answers.recordings import Recording, write_missing
from benchmarks.answers.report import report
from benchmarks.rig import serving
from tests.needs import has_cuda
from tests.workers import Worker

MODES = {
    "none": {"prune": 0},
    "auto": {"prune": "auto"},
    "embeddings": {"prune": 0.75, "prune_by": "embeddings"},
    "pixels": {"prune": 0.75, "prune_by": "pixels"},
    "fps": {"prune": 0, "fps": 0.25},
    "random": {"prune": random_mask.RATE, "prune_by": "embeddings"},
}
ANSWER_TOKENS = 40
RECORDINGS_AT_ONCE = 64  # on a GPU


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=[200, 214], metavar=("FROM", "UNTIL"))
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--recordings", nargs="+", choices=cases.MAKERS, default=list(cases.MAKERS))
    parser.add_argument("--hold", type=int, default=20, help="seconds that a slide stays")
    parser.add_argument("--when", action="store_true", help="ask only the questions of when")
    parser.add_argument("--quick", action="store_true", help="2 seeds and --hold 4, for a CPU")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM2-256M-Video-Instruct")
    parser.add_argument("--folder", type=Path, help="keeps the recordings for later runs")
    parser.add_argument("--log", type=Path, help="a line for each answer; a later run goes on")
    options = parser.parse_args()
    if options.quick:
        options.seeds[1] = options.seeds[0] + 2
        options.hold = 4
    return options


def ask(client, only_when, mode, recording):
    """The first question fills the media cache, so that the rest encode nothing."""
    questions = [each for each in recording.questions() if not (only_when and each.right)]
    if not questions:
        return []
    options = {"input": recording.video, "max_tokens": ANSWER_TOKENS, **MODES[mode]}
    jobs = [options | {"prompt": question.text} for question in questions]
    results = [client.submit(jobs[0]).wait(), *client.submit_many(jobs[1:]).results()]
    for error in filter(None, (result.error for result in results)):
        print(f"{recording.video.name} failed, which counts as wrong: {error}", file=sys.stderr)
    return [
        {
            "mode": mode,
            "seed": recording.seed,
            "recording": recording.name,
            "kind": question.kind,
            "right": not result.error and is_right(question, result),
            "names_time": names_the_time(question, result),
            "tokens": result.usage.visual_tokens,
            "kept": result.usage.visual_tokens_kept,
            "question": question,
            "answer": result.text,
            "moments": [[each.start, each.end, each.text] for each in result.moments],
        }
        for question, result in zip(questions, results, strict=True)
    ]


def measure(options, recordings, log):
    done = {(row["mode"], row["recording"], row["seed"]) for row in read(log)}
    wanted = itertools.product(recordings, options.modes)
    wanted = [(mode, each) for each, mode in wanted if (mode, each.name, each.seed) not in done]
    if not wanted:
        return
    worker = functools.partial(Worker, command=(random_mask.__name__, "worker"))
    models = {"vision_model": options.model, "speech_model": "openai/whisper-base"}
    with (
        serving(worker, **models) as (client, _),
        ThreadPoolExecutor(RECORDINGS_AT_ONCE if has_cuda() else 1) as pool,
    ):
        for rows in pool.map(lambda pair: ask(client, options.when, *pair), wanted):
            with log.open("a") as file:
                file.writelines(f"{json.dumps(row)}\n" for row in rows)


def read(log):
    return list(map(json.loads, log.read_text().splitlines())) if log.exists() else []


def main(options, temporary):
    folder = options.folder or temporary
    folder.mkdir(parents=True, exist_ok=True)
    log = options.log or temporary / "log"
    seeds = range(*options.seeds)
    recordings = [
        Recording(name, seed, options.hold, folder) for seed in seeds for name in options.recordings
    ]
    write_missing(recordings)
    measure(options, recordings, log)
    rows = [
        row for row in read(log) if row["seed"] in seeds and row["recording"] in options.recordings
    ]
    report(rows, {mode: MODES[mode] for mode in options.modes})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(arguments(), Path(name))

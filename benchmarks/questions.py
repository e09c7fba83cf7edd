"""Questions about long inputs, with SmolVLM2-256M's real weights.

`python -m benchmarks.questions [facts] [clip] [again]` needs the public recordings. On a CPU,
`facts` is quickest with REELMILL_ENGINE=vllm, whose prefix cache then reads each window once.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from PIL import Image

from benchmarks.rig import serving
from benchmarks.table import print_table
from tests.needs import public_media
from tests.recordings import join_videos, read_frames, still_scene, write_video

MODELS = {
    "speech_model": "openai/whisper-base",
    "vision_model": "HuggingFaceTB/SmolVLM2-256M-Video-Instruct",
}
FACTS = [
    ("The code of the harbour vault is 4821.", "What is the code of the harbour vault?", "4821"),
    ("Greta keeps the spare key under the piano.", "Where does Greta keep the spare key?", "piano"),
    ("The ferry to Orsk leaves on Thursday.", "On which day does the ferry leave?", "thursday"),
    (
        "The lighthouse was painted purple last spring.",
        "What colour was the lighthouse painted?",
        "purple",
    ),
    ("Our oldest tortoise is called Bartholomew.", "What is the tortoise called?", "bartholomew"),
    ("The bakery sold 317 loaves at the festival.", "How many loaves did the bakery sell?", "317"),
    ("Doctor Okafor moved to Lisbon after retiring.", "Where did Doctor Okafor move?", "lisbon"),
    ("The trophy is made of walnut.", "What is the trophy made of?", "walnut"),
    ("The choir rehearses in the greenhouse.", "Where does the choir rehearse?", "greenhouse"),
    ("The password for the attic is marmalade.", "What is the attic password?", "marmalade"),
]


def facts(client, folder):
    """Ten facts at ten depths of Python's own manual, and a question about each."""
    lines = " ".join(" ".join(topics.values()).split())[:135_000].replace(". ", ".\n").splitlines()
    for number, (fact, _, _) in enumerate(FACTS):
        lines.insert(int((number + 0.5) / len(FACTS) * len(lines)), fact)
    (folder / "manual.txt").write_text("\n".join(lines))
    jobs = [
        {"input": folder / "manual.txt", "prompt": question, "max_tokens": 48}
        for _, question, _ in FACTS
    ]
    results = [client.submit(jobs[0]).result(), *client.submit_many(jobs[1:]).results()]
    rows = [
        [
            f"{10 * number + 5}%",
            result.usage.windows,
            answer in result.text.lower(),
            repr(result.text[:70]),
        ]
        for number, ((_, _, answer), result) in enumerate(zip(FACTS, results, strict=True))
    ]
    print_table(
        f"Facts found: {sum(row[2] for row in rows)} of 10",
        ["depth", "windows", "found", "answer"],
        rows,
    )


def clip(client, folder):
    """Ten seconds of a dog, 96 minutes into two hours of an empty room."""
    dog = read_frames(public_media("video/dog-fetch.mp4"))[::30]
    room = Image.fromarray(read_frames(public_media("video/people-one-by-one.mp4"), 1)[0])
    room = np.asarray(room.resize(dog[0].shape[1::-1]))
    still = write_video(folder / "still.mp4", still_scene(60, room), 1)
    parts = [still] * 96 + [write_video(folder / "dog.mp4", dog, 1)] + [still] * 24
    path = join_videos(folder / "long.mp4", parts)
    result = client.submit(
        path, prompt="What animal appears in the video, and when?", max_tokens=64
    ).result()
    rows = [[note.start, note.end, note.text[:300]] for note in result.segments]
    print_table(
        f"The dog is there from 1:36:00. Answer: {result.text!r}", ["start", "end", "note"], rows
    )


def again(client, folder):
    """The second question finds the transcript and embeddings in the media cache."""
    path = public_media("video/webb-telescope.mp4")
    rows = []
    for question in ("What shape are the mirror segments?", "Which state does the narrator name?"):
        began = time.perf_counter()
        result = client.submit(path, prompt=question, max_tokens=48).result()
        seconds = time.perf_counter() - began
        rows.append(
            [question, seconds, (rows[0][1] if rows else seconds) / seconds, result.text[:70]]
        )
    print_table(
        "Two questions about one video", ["question", "seconds", "speed-up", "answer"], rows
    )


if __name__ == "__main__":
    cache_for_five_windows = json.dumps({"kv_cache_memory_bytes": 3 * 2**30})
    with (
        tempfile.TemporaryDirectory() as name,
        serving(vllm_args=cache_for_five_windows, **MODELS) as (client, _),
    ):
        for part in sys.argv[1:] or ["again", "clip", "facts"]:
            {"facts": facts, "clip": clip, "again": again}[part](client, Path(name))

"""Questions about long inputs, with SmolVLM2-256M's real weights.

`python -m benchmarks.questions [facts] [again]` needs the public recordings. On a CPU,
`facts` is quickest with REELMILL_ENGINE=vllm, whose prefix cache then reads each window once.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

from benchmarks.rig import serving
from benchmarks.table import print_table
from reelmill.tasks.settings import Settings
from tests.needs import public_media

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


def again(client, folder):
    """The second question finds the transcript and embeddings in the media cache."""
    path = public_media("video/webb-telescope.mp4")
    rows = []
    for question in ("What shape are the mirror segments?", "Where is the space flight center?"):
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
    cache_for_five_windows = {"kv_cache_memory_bytes": 3 * 2**30}
    vllm_args = json.dumps(cache_for_five_windows | Settings.read().vllm_overrides)
    with (
        tempfile.TemporaryDirectory() as name,
        serving(vllm_args=vllm_args, **MODELS) as (client, _),
    ):
        for part in sys.argv[1:] or ["again", "facts"]:
            {"facts": facts, "again": again}[part](client, Path(name))

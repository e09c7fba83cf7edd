"""Judges a chaos run from Redis's append-only file and the bucket. It uses no code of Reelmill.

The file holds every write that any script made, in order, so it shows a second commit even when
the last state looks right.
"""

import collections
import dataclasses
import re
from concurrent.futures import ThreadPoolExecutor

import msgspec

FINAL = ("succeeded", "failed", "cancelled")


@dataclasses.dataclass
class Promise:
    """What the producer was told, and what it expects."""

    metadata: dict
    text: str | None  # None for a file that is no recording
    copy: str | None  # the key of its copy in `output`
    cancelled: bool = False


@dataclasses.dataclass
class Story:
    attempts: int = 0
    endings: list = dataclasses.field(default_factory=list)
    commits: list = dataclasses.field(default_factory=list)  # (key, the attempt that held the job)
    status: str | None = None


def commands(folder):
    for path in sorted(folder.glob("appendonlydir/*.incr.aof")):
        with path.open("rb") as file:
            while header := file.readline():
                words = []
                for _ in range(int(header[1:])):
                    words.append(file.read(int(file.readline()[1:]) + 2)[:-2].decode("latin-1"))
                yield words


def stories_in(folder):
    stories = collections.defaultdict(Story)
    for name, *words in commands(folder):
        if not words or not (job := re.fullmatch(r"[^:]+:job:(\w+)", words[0])):
            continue
        story, fields = stories[job[1]], dict(zip(words[1::2], words[2::2], strict=False))
        if name == "HINCRBY" and "attempt" in fields:
            story.attempts += 1
        elif name == "HSET":
            if "result" in fields:
                story.commits.append((fields["result"], story.attempts))
            story.status = fields.get("status", story.status)
            if fields.get("status") in FINAL:
                story.endings.append(fields["status"])
    return stories


def check(promises, stories, read):
    """Gives the job ids of each kind of violation. `read` gives an object's bytes, or None."""

    def judge(job_id):
        return list(_violations(job_id, promises[job_id], stories.get(job_id, Story()), read))

    found = collections.defaultdict(list)
    with ThreadPoolExecutor(4) as threads:
        for job_id, kinds in zip(promises, threads.map(judge, promises), strict=True):
            for kind in kinds:
                found[kind].append(job_id)
    for job_id in stories.keys() - promises.keys():
        found["never submitted"].append(job_id)
    return dict(found)


def _violations(job_id, promise, story, read):
    if story.status not in FINAL:
        yield "lost"
        return
    if len(story.endings) > 1 or len(story.commits) > 1:
        yield "committed twice"
    if any(f"/result-{holder}." not in key for key, holder in story.commits):
        yield "committed by a stale attempt"
    if story.status == "cancelled":
        if not promise.cancelled or story.commits:
            yield "wrong ending"
        return
    if story.status != ("failed" if promise.text is None else "succeeded") or not story.commits:
        yield "wrong ending"
        return
    result = _decoded(read(f"store/{story.commits[-1][0]}"))
    expected = {"id": job_id, "status": story.status, "text": promise.text or ""}
    expected["metadata"] = promise.metadata
    if {name: result.get(name) for name in expected} != expected:
        yield "torn result"
    elif promise.copy and promise.text and _decoded(read(promise.copy)) != result:
        yield "wrong copy"


def _decoded(data):
    try:
        return dict(msgspec.msgpack.decode(data))
    except (ValueError, TypeError):
        return {}

"""Files that a release wrote must open whole for ever. Add golden files; never change one."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import numpy as np
import torch

from reelmill import Result, Segment, Word, codec
from reelmill.cli.out_folder import MANIFEST, OutFolder
from reelmill.tasks.result import Chapter, Moment
from reelmill.tasks.settings import Settings
from reelmill.tasks.storage.store import open_store
from reelmill.tasks.storage.stream_parts import StreamPart, read_part
from reelmill.worker.pipelines.ask.cepstra import Cepstra
from reelmill.worker.pipelines.ask.frame_spans import FrameSpan
from reelmill.worker.pipelines.ask.notes import Note
from reelmill.worker.pipelines.transcribe.transcriber import Transcript
from reelmill.worker.pipelines.transcribe.transcript import WindowTranscript
from reelmill.worker.stored_items import unpack_item

GOLDEN = Path(__file__).parent / "golden"
SEGMENT = Segment(0.5, 2.0, "Grüße.", 1)
WORDS = [Word(0.5, 1.0, "Guten", 0.875), Word(1.25, 2.0, "Tag.")]
FULL_SEGMENT = Segment(0.5, 2.0, "Guten Tag.", 1, "de", 0.75, "customer", WORDS)


def test_a_version_1_message_opens():
    value = codec.decode((GOLDEN / "codec_v1.msgpack").read_bytes())
    assert torch.equal(value.pop("tensor"), torch.tensor([[1.5, -2]], dtype=torch.bfloat16))
    assert value.pop("array").tolist() == [1, 2]
    assert value.pop("image").convert("RGB").getpixel((1, 0)) == (10, 20, 30)
    assert value.pop("output").outputs[0].text == "hi"
    assert value == {
        "scalar": np.float32(0.5),
        "record": SEGMENT,
        "rest": [
            (1, slice(2, 3)),
            {4},
            frozenset([5]),
            1j,
            2**70,
            datetime(2030, 1, 2, tzinfo=UTC),
        ],
    }


def test_a_version_1_result_opens_and_unknown_fields_are_tolerated():
    stored = (GOLDEN / "result_v1.msgpack").read_bytes()
    result = Result.from_msgpack(stored)
    assert (result.version, result.segments, result.metadata) == (
        1,
        [SEGMENT],
        {"__tensor__": True},
    )
    assert result.artifacts["mask"].tolist() == [[True, False]]
    as_json = msgspec.json.decode((GOLDEN / "result_v1.json").read_bytes())
    today = result.to_dict()
    for segment, stored_segment in zip(today.pop("segments"), as_json.pop("segments"), strict=True):
        assert segment.items() >= stored_segment.items()
    assert today.pop("models").items() >= as_json.pop("models").items()
    assert today.items() >= as_json.items()
    assert Result.from_msgpack(codec.encode(codec.decode(stored) | {"new": 1})).text == "Grüße."


def test_a_version_1_result_with_speakers_and_words_opens():
    result = Result.from_msgpack((GOLDEN / "result_v1_speakers.msgpack").read_bytes())
    assert result.segments == [FULL_SEGMENT]
    as_json = (GOLDEN / "result_v1_speakers.json").read_bytes()
    assert msgspec.json.decode(as_json, type=Result) == result


def test_a_version_1_result_with_moments_and_chapters_opens():
    result = Result.from_msgpack((GOLDEN / "result_v1_moments.msgpack").read_bytes())
    assert result.moments == [Moment(1.5, 2.5, "A dog.")]
    assert result.chapters == [Chapter(0, 2.5, "Dogs", "A dog runs.")]
    assert result.models.text == "chat"


def test_a_version_1_part_of_a_stream_opens(tmp_path):
    store = open_store(str(tmp_path))
    store.put_file("jobs/1/stream-1/250.json", GOLDEN / "stream_part_v1.json")
    assert read_part(store, "1", 0.25) == StreamPart(2.5, [FULL_SEGMENT])


def test_version_1_memory_and_checkpoints_open():
    def item(name, kind):
        return unpack_item((GOLDEN / "kept_v1" / name).read_bytes(), kind)

    assert item("transcript", Transcript) == Transcript([SEGMENT], "de", 2.5, ["w"])
    assert item("passage", WindowTranscript) == WindowTranscript([SEGMENT], "de", ["w"], True, 7)
    assert item("note", Note) == Note(SEGMENT, 7)
    assert item("contents", dict)["picture"] is True
    span = item("span", FrameSpan)
    assert (span.times, span.embeds.tolist(), span.mask.tolist()) == ([0.0], [[1.5]], [[True]])
    assert (span.last, span.seconds) == (True, 1.0)
    assert span.thumbnails is None
    assert item("span_with_thumbnails", FrameSpan).thumbnails.tolist() == [[[[1, 2, 3]]]]
    cepstra = item("cepstra", Cepstra)
    assert (cepstra.spans.tolist(), cepstra.channels.tolist()) == ([[0.5, 2.0]], [1])
    assert (cepstra.means.tolist(), cepstra.variances.tolist()) == ([[-1.5] * 20], [[0.25] * 20])


def test_a_version_1_out_record_keeps_its_names(tmp_path):
    shutil.copy(GOLDEN / "out_record_v1.jsonl", tmp_path / MANIFEST)
    folder = OutFolder(tmp_path, "text", Settings())
    assert folder.assign_file({"input": "/recordings/b/talk.wav"}).stem == "talk_1"
    assert folder.assign_file({"input": "/recordings/c/talk.wav"}).stem == "talk_2"

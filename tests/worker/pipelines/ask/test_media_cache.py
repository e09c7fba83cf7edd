import os
import shutil

import pytest
import torch

from tests.recordings import SAMPLES
from tests.worker.pipelines.ask.test_windows import busy_with_a_still_corner

GARDEN = SAMPLES / "garden.mp4"


def recordings(bench):
    return sorted((bench.settings.home_folder / "store" / "memory").iterdir())


def test_a_second_question_decodes_and_encodes_nothing_even_under_another_name(bench, tmp_path):
    first, (request,) = bench.ask(GARDEN), bench.requests
    assert bench.readings == ["contents", "speech", "frames"]
    second = bench.ask(shutil.copy(GARDEN, tmp_path / "copy"))
    assert (bench.readings, second.usage.visual_tokens_encoded) == ([], 0)
    assert bench.requests[0].prompt.ids == request.prompt.ids
    assert torch.equal(bench.requests[0].prompt.media, request.prompt.media)
    assert (second.text, second.duration) == (first.text, first.duration)


def test_other_options_redo_only_what_they_change(bench):
    bench.ask(GARDEN)
    bench.ask(GARDEN, fps=0.5)
    assert bench.readings == ["frames"]
    bench.ask(GARDEN, hints=["pumpkin"])
    assert bench.readings == ["speech"]


def test_tenants_share_neither_memory_nor_a_cache_salt(bench):
    bench.ask(GARDEN, tenant="a")
    salt = bench.requests[0].salt
    bench.ask(GARDEN, tenant="b")
    assert bench.readings == ["contents", "speech", "frames"]
    assert salt and bench.requests[0].salt not in (salt, None)


@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_a_damaged_span_is_rebuilt_from_where_it_began(bench, tmp_path, damage):
    path = busy_with_a_still_corner(tmp_path / "a.mp4", 150)
    first = bench.ask(path, prune=0, artifacts=["embeddings"])
    (span,) = recordings(bench)[0].glob("*/2")
    data = bytearray(span.read_bytes())
    data[len(data) // 2] ^= 1
    span.unlink() if damage == "remove" else span.write_bytes(
        data if damage == "flip" else data[:99]
    )
    second = bench.ask(path, prune=0, artifacts=["embeddings"])
    assert second.usage.visual_tokens_encoded == (150 - 128) * 9
    torch.testing.assert_close(second.artifacts["embeddings"], first.artifacts["embeddings"])
    assert bench.ask(path, prune=0).usage.visual_tokens_encoded == 0


def test_the_longest_unused_recording_goes_when_memory_is_full_and_all_go_in_time(bench):
    for tenant in "abc":
        bench.ask(GARDEN, tenant=tenant)
    size = sum(path.stat().st_size for path in recordings(bench)[0].glob("*/*"))
    bench.ask(GARDEN, tenant="a", settings={"memory_bytes": int(2.5 * size)})
    bench.pipeline.cache.sweep()
    for tenant, kept in (("a", True), ("c", True), ("b", False)):
        bench.ask(GARDEN, tenant=tenant)
        assert (not bench.readings) == kept

    for path in recordings(bench)[0].rglob("*"):
        os.utime(path, (0, 0))
    bench.pipeline.cache.sweep()
    assert len(recordings(bench)) == 2

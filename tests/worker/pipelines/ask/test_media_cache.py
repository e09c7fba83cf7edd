import os
import shutil

import pytest
import torch

from reelmill.worker.media.pool import DecoderPool
from reelmill.worker.stored_items import pack_item, unpack_item
from tests.recordings import SAMPLES
from tests.rewriting import rewrite_in_place
from tests.worker.pipelines.ask.test_windows import noise_with_a_still_corner

GARDEN = SAMPLES / "garden.mp4"


def cache_folders(asker):
    return sorted((asker.settings.home_folder / "store" / "memory").iterdir())


def test_a_second_question_decodes_and_encodes_nothing_even_under_another_name(asker, tmp_path):
    first = asker.ask(GARDEN)
    (request,) = asker.requests
    assert asker.decodes == ["contents", "speech", "frames"]
    second = asker.ask(shutil.copy(GARDEN, tmp_path / "copy"))
    assert (asker.decodes, second.usage.visual_tokens_encoded) == ([], 0)
    assert asker.requests[0].prompt.ids == request.prompt.ids
    assert torch.equal(asker.requests[0].prompt.media, request.prompt.media)
    assert (second.text, second.duration) == (first.text, first.duration)


def test_nothing_read_from_a_rewritten_file_is_cached_under_its_old_hash(asker, tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("stop")
    read = DecoderPool.read

    def rewrite_and_read(pool, attempt, what, **options):
        if what == "contents":
            rewrite_in_place(path)
        return read(pool, attempt, what, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DecoderPool, "read", rewrite_and_read)
        assert asker.ask(path).error.code == "input_changed"
    assert [file.name for file in cache_folders(asker)[0].rglob("*")] == ["used"]


def test_other_options_redo_only_what_they_change(asker):
    asker.ask(GARDEN)
    asker.ask(GARDEN, fps=0.5)
    assert asker.decodes == ["frames"]
    asker.ask(GARDEN, hints=["pumpkin"])
    assert asker.decodes == ["speech"]
    asker.ask(GARDEN, vad=False)
    assert asker.decodes == ["speech"]


def test_tenants_share_neither_cached_media_nor_a_prefix_salt(asker):
    asker.ask(GARDEN, tenant="a")
    salt = asker.requests[0].salt
    asker.ask(GARDEN, tenant="b")
    assert asker.decodes == ["contents", "speech", "frames"]
    assert salt and asker.requests[0].salt not in (salt, None)


@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_a_damaged_span_is_rebuilt_from_where_it_began(asker, tmp_path, damage):
    path = noise_with_a_still_corner(tmp_path / "a.mp4", 150)
    first = asker.ask(path, prune=0, artifacts=["embeddings"])
    (span,) = cache_folders(asker)[0].glob("*/2")
    data = bytearray(span.read_bytes())
    data[len(data) // 2] ^= 1
    if damage == "remove":
        span.unlink()
    else:
        span.write_bytes(data if damage == "flip" else data[:99])
    second = asker.ask(path, prune=0, artifacts=["embeddings"])
    assert second.usage.visual_tokens_encoded == (150 - 128) * 9
    torch.testing.assert_close(second.artifacts["embeddings"], first.artifacts["embeddings"])
    assert asker.ask(path, prune=0).usage.visual_tokens_encoded == 0


def test_the_longest_unused_recording_goes_when_the_cache_is_full_and_all_go_in_time(asker):
    for tenant in "abc":
        asker.ask(GARDEN, tenant=tenant)
    size = sum(path.stat().st_size for path in cache_folders(asker)[0].glob("*/*"))
    asker.ask(GARDEN, tenant="a", settings={"memory_bytes": int(2.5 * size)})
    asker.pipeline.cache.sweep()
    for tenant, kept in (("a", True), ("c", True), ("b", False)):
        asker.ask(GARDEN, tenant=tenant)
        assert (not asker.decodes) == kept

    for path in cache_folders(asker)[0].rglob("*"):
        os.utime(path, (0, 0))
    asker.pipeline.cache.sweep()
    assert len(cache_folders(asker)) == 2


def test_a_span_without_thumbnails_serves_a_question_and_is_encoded_again_for_chapters(asker):
    first = asker.ask(GARDEN, prune=0.5)
    (path,) = cache_folders(asker)[0].glob("*/0")
    fields = unpack_item(path.read_bytes(), dict)
    del fields["thumbnails"]
    path.write_bytes(pack_item(fields))
    assert asker.ask(GARDEN, prune=0.5).text == first.text
    assert asker.decodes == []
    assert asker.ask(GARDEN, prune=0.5, chapters=True).chapters
    assert asker.decodes == ["speech", "frames"]
    asker.ask(GARDEN, prune=0.5, chapters=True)
    assert asker.decodes == []

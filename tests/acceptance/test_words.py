"""Word times, confidence and translation through the queue, with real weights."""

import json

import numpy as np
import pytest

from tests.needs import public_media
from tests.recordings import SAMPLES, public_speech, words
from tests.word_checks import assert_well_formed, time_errors

pytestmark = pytest.mark.models


def words_of(result):
    return [word for segment in result.segments for word in segment.words]


def test_words_change_no_text_and_come_only_on_request(client):
    jobs = [client.submit(SAMPLES / "meeting.opus", words=wanted) for wanted in (False, True)]
    plain, timed = (job.result(300) for job in jobs)
    assert_well_formed(timed.segments)
    assert [(each.text, each.confidence) for each in timed.segments] == [
        (each.text, each.confidence) for each in plain.segments
    ]
    assert [word.text for word in words_of(timed)] == plain.text.split()
    assert not words_of(plain) and "align" not in plain.timings


@pytest.mark.slow
def test_words_are_within_100_ms_of_their_reference_times(client):
    labels = public_media("speech/word-times.jsonl")
    rows = [json.loads(line) for line in labels.read_text().splitlines()]
    batch = client.submit_many((labels.parent / row["file"] for row in rows), words=True)
    errors = []
    for row, result in zip(rows, batch.results(300), strict=True):
        errors += time_errors(row["words"], words_of(result))
    assert len(errors) > 150 and np.mean(errors) <= 100


def test_japanese_words_spell_the_text_and_follow_the_speech(client):
    (row,) = public_speech("commonvoice")
    result = client.submit(row["path"], words=True).result(300)
    assert_well_formed(result.segments)
    found = words_of(result)
    assert result.language == "ja" and len(found) > 8
    assert all(word.end - word.start < 1.5 and 0 < word.confidence <= 1 for word in found)


def test_a_translation_has_english_words_and_keeps_the_spoken_language(client):
    spanish = public_media("speech/fleurs/fleurs-es-002.ogg")
    result = client.submit(spanish, translate=True, words=True).result(300)
    assert_well_formed(result.segments)
    assert result.language == "es" and {"people", "funeral"} <= set(words(result.text))

import io
import itertools

import numpy as np
import pytest
import torch

from reelmill import codec
from tests.recordings import (
    RATE,
    SAMPLES,
    public_speech,
    read_sound,
    silence,
    speech,
    words,
    write_sound,
    write_tracks,
)

pytestmark = pytest.mark.models

SECONDS = len(speech()) / RATE


@pytest.fixture(scope="module")
def plain(client):
    return client.submit(SAMPLES / "meeting.opus").result(300)


def same_words(text, expected):
    """But for articles, which the model mixes up in this synthetic voice."""
    return [w for w in words(text) if w not in ("a", "the")] == [
        w for w in words(expected) if w not in ("a", "the")
    ]


def test_the_sample_gives_three_timed_sentences_stored_as_msgpack(plain, worker):
    assert [words(segment.text)[-1] for segment in plain.segments] == ["meeting", "friday", "noon"]
    assert (plain.language, plain.finish_reason, plain.warnings) == ("en", "stop", [])
    assert plain.duration == pytest.approx(SECONDS, abs=0.02)
    (stored,) = (worker.settings.home_folder / "store" / "jobs" / plain.id).glob("*.msgpack")
    assert codec.decode(stored.read_bytes())["text"] == plain.text


def test_any_rate_layout_level_or_form_gives_the_same_words(client, plain, tmp_path):
    surround = np.zeros((6, len(speech(48000))), np.float32)
    surround[2] = speech(48000)
    inputs = [
        write_sound(tmp_path / "cancelling.wav", np.stack([speech(), -speech()])),
        write_sound(tmp_path / "phone.wav", speech(8000), 8000, codec="pcm_mulaw"),
        write_sound(tmp_path / "surround.flac", surround, 48000, codec="flac"),
        write_sound(tmp_path / "no-extension", speech(), codec="aac", format="ipod").read_bytes(),
        io.BytesIO(
            write_sound(tmp_path / "faint.wav", speech() / 1000, codec="pcm_s24le").read_bytes()
        ),
        ((speech(44100) * 32767).astype(np.int16), 44100),
        (torch.from_numpy(speech() * 30000)[None], RATE),
    ]
    for result in client.submit_many(inputs).results(300):
        assert same_words(result.text, plain.text), result


@pytest.mark.parametrize("hints", [[], ["Reelmill"]])
def test_split_channels_keep_the_sides_of_a_call_apart(client, tmp_path, hints):
    left, right = speech().copy(), speech().copy()
    left[int(3.4 * RATE) : int(6.2 * RATE)] = 0
    right -= left
    path = write_sound(tmp_path / "call.wav", np.stack([left, right]))
    segments = client.submit(path, channels="split", hints=hints).result(300).segments
    assert [(s.channel, words(s.text)[-1]) for s in segments] == [
        (0, "meeting"),
        (1, "friday"),
        (0, "noon"),
    ]


def test_a_span_keeps_the_times_of_the_whole_recording(client, plain):
    (segment,) = client.submit(SAMPLES / "meeting.opus", start=3.4, end=6.2).result(300).segments
    assert segment.start == pytest.approx(plain.segments[1].start, abs=0.1)
    assert words(segment.text)[-1] == "friday"


def test_ten_minutes_are_all_there_and_on_time(client, plain, tmp_path):
    sound = np.concatenate(
        [speech(), silence(60 - SECONDS)] * 9 + [silence(60 - SECONDS), speech()]
    )
    result = client.submit(write_sound(tmp_path / "long.flac", sound, codec="flac")).result(300)
    assert same_words(result.text, " ".join([plain.text] * 10))
    assert result.segments[-1].end == pytest.approx(600 - SECONDS + plain.segments[-1].end, abs=0.5)
    assert max(segment.end - segment.start for segment in result.segments) < 10


def test_silence_and_noise_succeed_with_no_text(client):
    noise = np.random.default_rng(0).normal(0, 0.05, 20 * RATE)
    for result in client.submit_many(
        [(silence(20), RATE), (noise, RATE)], hints=["Reelmill"]
    ).results(60):
        assert (result.status, result.text, result.segments) == ("succeeded", "", [])


def test_the_language_is_detected(client):
    rows = [*public_speech("fleurs")[::5], *public_speech("commonvoice")]
    results = client.submit_many(row["path"] for row in rows).results(300)
    assert [result.language for result in results] == ["de", "es", "ja"]


@pytest.fixture
def three_languages(tmp_path):
    rows = [public_speech("ljspeech")[0], *public_speech("fleurs")[::5]]
    parts = [speech(), *(read_sound(row["path"]) for row in rows[1:]), read_sound(rows[0]["path"])]
    path = write_sound(tmp_path / "a.wav", np.concatenate([x / np.abs(x).max() / 2 for x in parts]))
    return path, rows


def test_each_language_of_a_recording_is_written_in_its_own_and_named(client, three_languages):
    path, rows = three_languages
    free = client.submit(path).result(300)
    spoken = [code for code, _ in itertools.groupby(each.language for each in free.segments)]
    assert (spoken, free.language) == (["en", "de", "es", "en"], "en")
    for row in rows:
        written = " ".join(each.text for each in free.segments if each.language == row["language"])
        expected = set(words(row["text"]))
        assert len(expected & set(words(written))) > len(expected) / 2


@pytest.mark.slow
def test_speech_in_another_language_than_the_given_one_is_warned_of(client, three_languages):
    path, _ = three_languages
    told = client.submit(path, language="en").result(300)
    assert all(any(f"in `{code}`" in text for text in told.warnings) for code in ("de", "es"))


def test_the_last_words_of_a_full_window_are_there(client, tmp_path):
    rows = public_speech("ljspeech")[:5:2]
    pieces = [piece for row in rows for piece in (read_sound(row["path"]), silence(1))]
    result = client.submit(write_sound(tmp_path / "a.wav", np.concatenate(pieces))).result(300)
    assert (result.usage.windows, words(result.text)[-4:]) == (1, ["the", "art", "of", "printing"])


def test_a_far_speaker_beside_a_near_one_is_transcribed(client, plain, tmp_path):
    sound = speech().copy()
    sound[int(3.4 * RATE) : int(6.2 * RATE)] *= 10 ** (-45 / 20)
    result = client.submit(write_sound(tmp_path / "a.wav", sound, codec="pcm_s24le")).result(300)
    assert same_words(result.text, plain.text), result


def test_a_token_limit_is_reported(client):
    result = client.submit(SAMPLES / "meeting.opus", max_tokens=5, language="English").result(300)
    assert (result.finish_reason, "token limit" in result.warnings[0]) == ("length", True)


def test_all_tracks_are_merged_by_time(client, plain, tmp_path):
    first, second, third = (
        speech()[int(s.start * RATE) : int(s.end * RATE)] for s in plain.segments
    )
    host = np.concatenate([first, silence(8), third])
    path = write_tracks(tmp_path / "a.mkv", host, np.concatenate([silence(5), second]))
    result = client.submit(path, audio_track="all").result(300)
    heard = [(segment.channel, words(segment.text)[-1]) for segment in result.segments]
    assert (heard, result.warnings) == ([(0, "meeting"), (1, "friday"), (0, "noon")], [])


def test_bad_input_fails_its_own_job_with_a_code_and_a_sentence(client, tmp_path):
    good = SAMPLES / "meeting.opus"
    cases = [
        ({"input": tmp_path / "missing.wav"}, "not_found", "missing.wav"),
        ({"input": tmp_path}, "unreadable_media", "not a regular file"),
        ({"input": b"\x00\x01" * 999}, "unreadable_media", "has no header"),
        ({"input": good, "language": "klingon"}, "unsupported_option", "klingon"),
        ({"input": good, "prune": 0.5}, "unsupported_option", "prune"),
        ({"input": good, "artifacts": ["embeddings"]}, "unsupported_option", "embeddings"),
        (
            {"input": good, "hints": [f"term{n}" for n in range(200)]},
            "unsupported_option",
            "tokens",
        ),
    ]
    *failed, survivor = client.submit_many([case[0] for case in cases] + [good]).results(300)
    for result, (_, code, cause) in zip(failed, cases, strict=True):
        assert (result.error.code, cause in result.error.message) == (code, True), result.error
        assert client.job(result.id).info().attempts == 1
    assert "Friday" in survivor.text

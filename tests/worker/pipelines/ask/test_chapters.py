import itertools
import random

import numpy as np
import pytest
from PIL import Image

from reelmill.worker.pipelines.ask.chapters import _title_in
from tests.recordings import silence, write_sound, write_tracks, write_video
from tests.worker.pipelines.ask.test_sound_changes import muffled, plain
from tests.worker.pipelines.ask.test_spoken_moments import subtitles

TOPICS = [
    "bridge steel river crane concrete traffic engineer cable pier lane",
    "garden tomato soil seed water compost harvest weed shade frost",
    "budget invoice tax salary refund audit account profit loan bank",
]


def talk(path, lines_per_topic):
    choose = random.Random(0)
    lines = [
        "So the {} and the {} need a {}.".format(*choose.sample(topic.split(), 3))
        for topic, count in zip(TOPICS, lines_per_topic, strict=True)
        for _ in range(count)
    ]
    return subtitles(path, lines, 4)


def edges(result):
    assert not result.error
    assert all(one.end == other.start for one, other in itertools.pairwise(result.chapters))
    return [result.chapters[0].start, *(chapter.end for chapter in result.chapters)]


def test_chapters_begin_where_the_topic_changes_and_need_no_prompt(asker, tmp_path):
    result = asker.ask(talk(tmp_path / "a.srt", [20, 35, 15]), prompt=None, chapters=True)
    assert edges(result) == [0, 80, 220, 280]
    assert [line[:6] for line in result.text.split("\n")] == ["00:00 ", "01:20 ", "03:40 "]
    assert [each.text for each in result.segments] == [each.title for each in result.chapters]
    summarised = [text for text in asker.prompt_texts() if "Transcript:" in text]
    assert [("steel" in text, "soil" in text) for text in summarised] == [
        (True, False),
        (False, True),
        (False, False),
    ]


def test_words_that_never_come_again_are_no_change_of_topic(asker, tmp_path):
    words = map("".join, itertools.product("bdgkmpt", "aiou", "bdgkmpt", "aou"))
    lines = [f"The {' and the '.join(itertools.islice(words, 8))}." for _ in range(30)]
    result = asker.ask(subtitles(tmp_path / "a.srt", lines, 4), prompt=None, chapters=True)
    assert edges(result) == [0, 120]


def test_all_of_a_chapter_longer_than_a_window_is_read(asker, tmp_path):
    result = asker.ask(talk(tmp_path / "a.srt", [200, 10, 0]), prompt=None, chapters=True)
    assert edges(result) == [0, 800, 840]
    assert sum(text.count("So the") for text in asker.prompt_texts()) == 210
    assert any("Notes:" in text for text in asker.prompt_texts())


def scenes(path):
    frames = np.zeros((120, 64, 64, 3), np.uint8)
    frames[:40] = [200, 30, 30]
    frames[20:22] = 255  # a cutaway
    frames[40:] = [30, 30, 200]
    frames[40:90, 10:12, 5:60] = 255
    frames[60:90, 20:22, 5:60] = 255  # a new bullet
    frames[90:, 30:32, 5:60] = 255  # a new slide
    frames[40::2, 50:, 50:] = 255  # a speaker who moves
    return write_video(path, frames, 1)


def test_a_new_scene_or_slide_begins_a_chapter_and_a_cutaway_or_bullet_does_not(asker, tmp_path):
    result = asker.ask(scenes(tmp_path / "a.mp4"), prompt=None, chapters=True)
    assert edges(result) == [0, 40, 90, 120]
    assert sum("Frame from" in text for text in asker.prompt_texts()) == 3


def test_chapters_come_beside_an_answer_and_keep_within_start_and_end(asker, tmp_path):
    path = scenes(tmp_path / "a.mp4")
    result = asker.ask(path, chapters=True, start=25, end=70)
    assert edges(result) == [25, 40, 70]
    assert result.text == asker.ask(path, start=25, end=70).text


@pytest.mark.parametrize("name, cause", [("a.txt", "plain text"), ("a.png", "a still image")])
def test_input_without_times_is_refused(asker, tmp_path, name, cause):
    (tmp_path / "a.txt").write_text("Words without times.")
    Image.new("RGB", (40, 30), "red").save(tmp_path / "a.png")
    error = asker.ask(tmp_path / name, prompt=None, chapters=True).error
    assert error.code == "unsupported_option" and cause in error.message


def test_silence_has_no_chapters_and_says_why(asker, tmp_path):
    path = write_sound(tmp_path / "a.wav", silence(3))
    result = asker.ask(path, prompt=None, chapters=True)
    assert result.chapters == [] and "no words and no picture" in result.warnings[-1]
    assert asker.ask(path, prompt=None, chapters=True).chapters == [] and asker.decodes == []


def two_microphones():
    """The second begins at 30 s."""
    return np.concatenate([plain(30), muffled(30)])


def test_a_change_of_sound_begins_a_chapter_and_only_chapters_measure_it_once(asker, tmp_path):
    path = write_sound(tmp_path / "a.wav", two_microphones())
    assert {"encode", "cepstra"} & asker.ask(path).timings.keys() == {"encode"}
    first = asker.ask(path, prompt=None, chapters=True)
    assert edges(first) == pytest.approx([0, 30, 60], abs=3)
    assert asker.decodes == ["speech"] and "cepstra" in first.timings
    assert "encode" not in first.timings  # the question's transcript was reused
    second = asker.ask(path, prompt=None, chapters=True)
    assert asker.decodes == [] and edges(second) == edges(first)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["part", "split", "track", "all tracks", "video", "no cache"])
def test_a_change_of_sound_is_found_with_other_options(asker, tmp_path, kind):
    sound = two_microphones()
    path = write_sound(tmp_path / "a.wav", sound)
    expected = [0, 30, 60]
    options = {}
    if kind == "part":
        assert len(asker.ask(path, prompt=None, chapters=True, end=28).chapters) == 1
        options = {"start": 8, "end": 55}
        expected = [8, 30, 55]
    elif kind == "split":
        write_sound(path, np.stack([silence(60), sound]))
        options = {"channels": "split"}
    elif kind == "track":
        path = write_tracks(tmp_path / "a.mka", plain(60), sound)
        assert len(asker.ask(path, prompt=None, chapters=True).chapters) == 1
        options = {"audio_track": 1}
    elif kind == "all tracks":
        path = write_tracks(tmp_path / "a.mka", silence(60), sound)
        options = {"audio_track": "all"}
    elif kind == "video":
        frames = np.zeros((60, 64, 64, 3), np.uint8)
        path = write_video(tmp_path / "a.mp4", frames, 1, sound=[(0, sound)])
    else:
        options = {"settings": {"memory_bytes": 0}}
    result = asker.ask(path, prompt=None, chapters=True, **options)
    assert edges(result) == pytest.approx(expected, abs=3)
    assert asker.decodes.count("speech") == (2 if kind == "all tracks" else 1)


@pytest.mark.parametrize(
    ("reply", "title"),
    [
        ('Here is a title:\n\n"Costs."', "Costs"),
        ("**Title:** Costs", "Costs"),
        ('1. "Costs"\n2. "Budget"', "Costs"),
        ('1. **"Costs"** - This title suggests a focus on', "Costs"),
        ("[00:00-01:20] Costs", "Costs"),
        ("Costs and the\u2026", "Costs and the\u2026"),
        ("Here is a title:\n\u2026", ""),
        ("2.5 Million - A Record", "2.5 Million - A Record"),
    ],
)
def test_a_title_is_taken_from_what_the_model_writes_around_it(reply, title):
    assert _title_in(reply) == title

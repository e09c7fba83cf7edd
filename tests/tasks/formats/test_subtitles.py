import html

import pytest
import srt
import webvtt
from hypothesis import given
from hypothesis import strategies as st

from reelmill.tasks.formats import subtitles
from reelmill.tasks.result import Segment

awkward = st.sampled_from(["-->", "\n\n", "<i>", "&amp;", "{\\an8}", "会議は" * 12, "NOTE", "7"])
texts = st.lists(awkward | st.text("abcé", min_size=1, max_size=60), min_size=1, max_size=30).map(
    " ".join
)


@given(st.lists(st.tuples(st.floats(0, 40000), st.floats(0, 20), texts), max_size=4))
def test_independent_parsers_read_back_every_word_in_short_lines(rows):
    segments = [
        Segment(41000 * n + at, 41000 * n + at + length, text)
        for n, (at, length, text) in enumerate(rows)
    ]
    letters = "".join("".join(segment.text.split()) for segment in segments)
    cues = list(srt.parse(subtitles.srt(segments)))
    assert "".join("".join(cue.content.split()) for cue in cues) == letters.translate(
        str.maketrans("<>{}", "‹›｛｝")
    )
    assert all(cue.start < cue.end and len(cue.content.splitlines()) <= 2 for cue in cues)
    assert all(len(line) <= 42 for cue in cues for line in cue.content.splitlines())

    captions = webvtt.from_string(
        subtitles.vtt(segments[:2])
    ).captions  # it reads two digits of hours
    expected = "".join("".join(segment.text.split()) for segment in segments[:2])
    assert "".join("".join(html.unescape(caption.text).split()) for caption in captions) == expected


def test_times_and_channels_are_written_as_each_format_wants():
    segments = [Segment(3599.9996, 3601.25, "Hello.", 1)]
    assert subtitles.srt(segments) == "1\n01:00:00,000 --> 01:00:01,250\n[1] Hello.\n\n"
    assert (
        subtitles.vtt(segments)
        == "WEBVTT\n\n01:00:00.000 --> 01:00:01.250\n<v Channel 1>Hello.\n\n"
    )


@pytest.mark.parametrize("segments", [[], [Segment(0, 1, " ")]])
def test_no_speech_gives_valid_empty_files(segments):
    assert list(srt.parse(subtitles.srt(segments))) == []
    assert webvtt.from_string(subtitles.vtt(segments)).captions == []

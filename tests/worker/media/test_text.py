import subprocess
import sys

import pytest

from reelmill.tasks.errors import JobError
from tests.worker.media.reading import read

WESTERN = "Zoë’s café opens at noon. It costs 5 €, señor.\r\n" * 3
FRENCH = "La réunion commence à dix heures, près de l'entrée. Merci d'être à l'heure.\n" * 3
RUSSIAN = "Совещание начнётся завтра в десять часов утра, в большом зале на втором этаже.\n" * 3
JAPANESE = (
    "会議は明日の午前十時から、二階の大きな部屋で始まります。資料を持ってきてください。\n" * 3
)


def lines_of(tmp_path, data, **options):
    (tmp_path / "file").write_bytes(data)
    assert read("contents", tmp_path / "file")[0][0].text
    return [line for chunk in read("text", tmp_path / "file", **options)[0] for line in chunk.lines]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [(WESTERN, name) for name in ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]]
    + [(RUSSIAN, "cp1251"), (RUSSIAN, "utf-16"), (JAPANESE, "shift_jis"), (JAPANESE, "utf-8")]
    + [(FRENCH, "cp1252"), (WESTERN, "utf-16-le")],
    ids=lambda value: value[:9],
)
def test_the_usual_encodings_give_the_same_text(tmp_path, text, encoding):
    assert [line[2] for line in lines_of(tmp_path, text.encode(encoding))] == text.splitlines()


@pytest.mark.parametrize(
    "subtitles",
    [
        "1\r\n00:00:01,500 --> 00:00:03,000\r\n<i>Tom & Ann</i>\r\n42\r\n\r\n"
        "2\r\n01:00:00,000 --> 01:00:02,250\r\nBye\r\n",
        "WEBVTT\n\n00:01.500 --> 00:03.000 line:0\nTom &amp; Ann\n42\n\n"
        "1:00:00.000 --> 1:00:02.250\nBye",
        "[Script Info]\nScriptType: v4.00+\n\n[Events]\n"
        "Dialogue: 0,0:00:01.50,0:00:03.00,Default,,0,0,0,,{\\i1}Tom & Ann{\\i0}\\N42\n"
        "Comment: 0,0:00:04.00,0:00:05.00,Default,,0,0,0,,Check this\n"
        "Dialogue: 0,1:00:00.00,1:00:02.25,Default,,0,0,0,,Bye\n",
        '<?xml version="1.0"?>\n<tt xmlns="http://www.w3.org/ns/ttml"><body><div>'
        '<p begin="1.5s" end="3s">Tom &amp; Ann<br/>42</p>'
        '<p begin="01:00:00.000" end="01:00:02.250">Bye</p></div></body></tt>',
    ],
    ids=["srt", "vtt", "ass", "ttml"],
)
def test_subtitles_keep_their_times(tmp_path, subtitles):
    assert lines_of(tmp_path, subtitles.encode()) == [
        (1.5, 3, "Tom & Ann 42"),
        (3600, 3602.25, "Bye"),
    ]
    assert lines_of(tmp_path, subtitles.encode(), start=10) == [(3600, 3602.25, "Bye")]


def test_webvtt_keeps_speakers_and_loses_word_times(tmp_path):
    subtitles = (
        "WEBVTT\n\n00:01.000 --> 00:03.000\n"
        "<v Ann>Good<00:00:01.500><c> morning</c><00:00:02.000><c> all</c></v>\n"
    )
    assert lines_of(tmp_path, subtitles.encode()) == [(1, 3, "Ann: Good morning all")]


@pytest.mark.parametrize(
    "text",
    [
        "backup ran from 02:00:00.000 to 02:10:00.000",
        '<tt xmlns="http://www.w3.org/ns/ttml"><body><div><p begin="1s">Cut off',
        '<tt xmlns="http://www.w3.org/ns/ttml"><body><div><p begin="1s">Hi</p></div></body></tt>',
    ],
    ids=["log", "broken ttml", "unsupported ttml"],
)
def test_what_is_not_readable_as_subtitles_is_plain_text(tmp_path, text):
    assert lines_of(tmp_path, text.encode()) == [(0, 0, text)]


def test_text_in_no_known_encoding_is_refused(tmp_path):
    with pytest.raises(JobError, match="save the file as UTF-8") as refusal:
        lines_of(tmp_path, bytes(range(128, 256)) * 20)
    assert refusal.value.code == "unreadable_media"


def test_a_decoder_process_starts_without_the_text_libraries():
    script = (
        "import sys; sys.modules.update(pysubs2=None, charset_normalizer=None);"
        "import reelmill.worker.media.text"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_one_endless_line_is_cut_up_without_loss(tmp_path):
    text = "One more sentence here. " * 500 + "x" * 2000
    lines = [line[2] for line in lines_of(tmp_path, text.encode())]
    assert max(map(len, lines)) <= 300
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")

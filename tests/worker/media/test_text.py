import pytest

from tests.worker.media.reading import read

WESTERN = "Zoë’s café opens at noon. It costs 5 €, señor.\r\n" * 3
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
    + [(RUSSIAN, "cp1251"), (RUSSIAN, "utf-16"), (JAPANESE, "shift_jis"), (JAPANESE, "utf-8")],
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
    ],
)
def test_subtitles_keep_their_times(tmp_path, subtitles):
    assert lines_of(tmp_path, subtitles.encode()) == [
        (1.5, 3, "Tom & Ann 42"),
        (3600, 3602.25, "Bye"),
    ]
    assert lines_of(tmp_path, subtitles.encode(), start=10) == [(3600, 3602.25, "Bye")]


def test_one_endless_line_is_cut_up_without_loss(tmp_path):
    text = "One more sentence here. " * 500 + "x" * 2000
    lines = [line[2] for line in lines_of(tmp_path, text.encode())]
    assert max(map(len, lines)) <= 300
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")

import contextlib
import gc
import struct
import zlib
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageOps

from reelmill.tasks.errors import JobError
from reelmill.worker.media.container import Media
from reelmill.worker.media.messages import Limits
from reelmill.worker.media.picture import FrameRenderer
from tests.recordings import write_video
from tests.worker.media.reading import frames_of, read

CORNERS = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 255]]], np.uint8)
TEST_PATTERN = CORNERS.repeat(32, 0).repeat(48, 1)


def distance(picture, expected):
    assert picture.shape == np.shape(expected)
    return np.abs(picture.astype(int) - expected).mean()


def moving_frames(count):
    texture = (
        np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    )
    return [np.roll(texture, number, 1) for number in range(count)]


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_rotation_flag_is_obeyed(tmp_path, turns):
    path = write_video(
        tmp_path / "a.mp4", [TEST_PATTERN] * 2, prepare=lambda s: s.set_display_rotation(90 * turns)
    )
    assert distance(frames_of(path)[1][0], np.rot90(TEST_PATTERN, turns)) < 8


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_exif_orientation_is_obeyed(tmp_path, orientation, format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(TEST_PATTERN).save(tmp_path / "photo", format, exif=exif)
    assert read("contents", tmp_path / "photo")[0][0].still
    with Image.open(tmp_path / "photo") as stored:
        assert distance(frames_of(tmp_path / "photo")[1][0], ImageOps.exif_transpose(stored)) < 8


def test_black_writing_on_a_transparent_picture_can_be_seen(tmp_path):
    pixels = np.zeros((8, 8, 4), np.uint8)
    pixels[:4, :, 3] = 255
    Image.fromarray(pixels).save(tmp_path / "a.png")
    assert frames_of(tmp_path / "a.png")[1][0][[0, 7], 0, 0].tolist() == [0, 255]


def test_pixels_that_are_not_square_give_the_shape_that_a_player_shows(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    assert frames_of(write_video(tmp_path / "a.mp4", [TEST_PATTERN], prepare=widen))[1][
        0
    ].shape == (
        64,
        192,
        3,
    )


@pytest.mark.parametrize(("transfer", "white", "grey"), [(16, 0.58, 0.38), (18, 0.75, 0.38)])
def test_hdr_white_is_near_white_and_its_grey_is_mid_grey(tmp_path, transfer, white, grey):
    """The signal levels are the reference ones of ITU-R BT.2408 for PQ and HLG."""
    levels = np.array([0, grey, white, 1]).repeat(32)[None, :, None].repeat(32, 0).repeat(3, 2)
    frame = av.VideoFrame.from_ndarray((levels * 65535).astype(np.uint16), "rgb48le")

    def hdr(stream):
        context = stream.codec_context
        context.pix_fmt = "yuv420p10le"
        context.color_trc = transfer
        context.color_primaries = context.colorspace = 9  # BT.2020

    path = write_video(
        tmp_path / "a.mkv", [frame.reformat(format="yuv420p10le")], codec="ffv1", prepare=hdr
    )
    black, mid, paper, highlight = frames_of(path)[1][0][16, 16::32, 1].tolist()
    assert black < 5 and 90 < mid < 125 and 230 < paper < highlight


def test_a_variable_frame_rate_gives_times_from_the_timestamps(tmp_path):
    timestamps = [0, 0.1, 0.2, 0.9, 1.3, 1.4, 7.25, 7.5, 8.0]
    path = write_video(tmp_path / "a.mp4", moving_frames(9), times=timestamps, bf="0")
    assert frames_of(path)[0] == [0, 1.3, 7.25, 8.0]
    assert read("count", path)[0] == [4]


def test_a_time_range_inside_one_long_frame_gets_that_frame(tmp_path):
    frames = moving_frames(3)
    path = write_video(tmp_path / "a.mkv", frames, times=[0, 1, 60], crf="5")
    (time,), (picture,) = frames_of(path, start=20, end=30)
    assert time == 20
    assert distance(picture, frames[1]) < distance(picture, frames[0])


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"g": "12", "bf": "3"}),
        ("a.ts", "libx264", {"x264-params": "keyint=12:open-gop=1:bframes=3:b-adapt=0"}),
        ("a.mkv", "libx265", {"x265-params": "keyint=12:log-level=none:pools=1"}),
        ("a.webm", "libvpx-vp9", {"g": "12", "cpu-used": "8"}),
    ],
)
@pytest.mark.parametrize("sampling", [{}, {"start": 4.25, "end": 17}, {"first_slot": 3}])
def test_skipping_frames_changes_none_that_is_sampled(
    tmp_path, monkeypatch, name, codec, options, sampling
):
    path = write_video(tmp_path / name, moving_frames(200), codec=codec, **options)
    with av.open(str(path)) as file:
        every = [
            frame.to_ndarray(format="rgb24", interpolation="BICUBIC")
            for frame in file.decode(video=0)
        ]
    calls = []
    decoded = Media.decoded
    monkeypatch.setattr(Media, "decoded", lambda *given: calls.append(1) or decoded(*given))

    times, pictures = frames_of(path, fps=0.4, **sampling)

    slots = np.arange(sampling.get("start", 0), sampling.get("end", 20), 2.5)[
        sampling.get("first_slot", 0) :
    ]
    late = np.array(times) - slots  # the frames that lead up to an open GOP's keyframe are skipped
    assert late.min() > -0.001 and late.max() < 0.4
    assert all(
        np.array_equal(p, every[round(t * 10)]) for t, p in zip(times, pictures, strict=True)
    )
    assert len(calls) < 150


@pytest.mark.parametrize(
    "options",
    [{}, {"end": 2}, {"start": 99}, {"limits": Limits(100, 1000, 8)}],
    ids=["whole", "stopped early", "refused at the end", "refused at the start"],
)
@pytest.mark.parametrize("damaged", [False, True], ids=["intact", "damaged"])
def test_a_read_frees_its_decoder_without_the_garbage_collector(tmp_path, options, damaged):
    """A decoder that only a reference cycle holds keeps its threads."""
    path = write_video(
        tmp_path / "a.mp4", moving_frames(50), prepare=lambda s: s.set_display_rotation(90)
    )
    if damaged:
        data = bytearray(path.read_bytes())
        middle = data.index(b"mdat") + 1500
        data[middle : middle + 300] = b"\xff" * 300
        path.write_bytes(data)

    def count_pyav_objects():
        kinds = (av.container.Container, av.CodecContext, av.VideoFrame, FrameRenderer)
        return sum(issubclass(type(each), kinds) for each in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = count_pyav_objects()
        with contextlib.suppress(JobError):
            frames_of(path, **options)
        assert count_pyav_objects() == before
    finally:
        gc.enable()


def test_8k_is_read_and_a_larger_claim_is_refused(tmp_path):
    Image.new("L", (8192, 4320)).save(tmp_path / "a.png")
    assert frames_of(tmp_path / "a.png")[1][0].shape == (540, 1024, 3)
    data = bytearray((tmp_path / "a.png").read_bytes())
    for side in (15000, 100_000):
        data[16:24] = struct.pack(">II", side, side)
        data[29:33] = zlib.crc32(data[12:29]).to_bytes(4)
        (tmp_path / "b.png").write_bytes(data)
        with pytest.raises(JobError, match="more than the limit") as refusal:
            frames_of(tmp_path / "b.png")
        assert refusal.value.code == "too_large"


def test_a_video_past_the_pixel_limit_is_refused(tmp_path):
    with pytest.raises(JobError, match="limit of 1000 pixels"):
        read("frames", write_video(tmp_path / "a.mp4", [TEST_PATTERN] * 2), Limits(100, 1000, 8))

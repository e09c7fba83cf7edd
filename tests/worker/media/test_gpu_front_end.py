"""The GPU front end against the CPU's. Without a GPU its kernels run in Triton's interpreter."""

import asyncio
import contextlib

import av
import numpy as np
import pytest
import torch

from reelmill.tasks.errors import JobError
from reelmill.worker.media.cpu_front_end import HostBackend, measure, mixed
from reelmill.worker.media.messages import STEP
from reelmill.worker.media.timeline import BLOCK
from reelmill.worker.media.voice import VoiceDetector
from tests.recordings import RATE, add_sound, silence, sound_packets, speech, write_sound
from tests.worker.media.jobs import Job, collect, decoder_pool

SAMPLE_TOLERANCE = 1e-4  # of full scale; docs/transcripts.md states both
PROBABILITY_TOLERANCE = 5e-3


@pytest.fixture(autouse=True)
def few_large_programs(device, monkeypatch):
    """The interpreter's time goes by the number of programs."""
    if device.type == "cpu":
        monkeypatch.setattr("reelmill.kernels.resample.BLOCK", 2**16)


@pytest.fixture(scope="module")
def decoders(device):
    with decoder_pool(4, device.type) as pool:
        yield pool


@pytest.mark.parametrize("rate", [8000, 11025, 22050, 44100, 48000, 96000])
def test_resampling_equals_libswresample_however_the_input_is_cut(device, rate):
    from reelmill.worker.media.gpu.resampler import DeviceBackend

    sound = np.random.default_rng(rate).uniform(-1, 1, (2, rate // 2 + 17)).astype(np.float32)
    host = HostBackend().resampler(rate, 2)
    expected = np.concatenate([host.push(sound), host.flush()], 1)
    ours = DeviceBackend(device).resampler(rate, 2)
    pieces = torch.from_numpy(sound).to(device).tensor_split([3, 1000, 1001], 1)
    got = torch.cat([*map(ours.push, pieces), ours.flush()], 1)
    np.testing.assert_allclose(got.cpu(), expected, atol=SAMPLE_TOLERANCE)


@pytest.mark.parametrize("rate", [1, 1_000_003, 2_000_000_000])
def test_an_absurd_sample_rate_is_refused_before_its_filter_is_built(device, rate):
    from reelmill.worker.media.gpu.resampler import DeviceBackend

    with pytest.raises(JobError, match=f"sample rate is {rate} Hz"):
        DeviceBackend(device).resampler(rate, 1)


def test_mixing_levels_and_probabilities_equal_the_cpus_across_jobs_and_excerpts(device):
    from reelmill.worker.media.gpu.voice import Excerpt, VoiceAnalyser

    talk = speech()[: BLOCK + 40 * STEP]
    quiet_after_silence = np.concatenate([talk[:BLOCK], silence(BLOCK / RATE), talk[:30000] / 100])
    jobs = [np.stack([talk, -0.8 * talk]), np.stack([quiet_after_silence] * 2)]
    analyser = VoiceAnalyser(device)
    tensors = [torch.from_numpy(job).to(device) for job in jobs]
    first = asyncio.run(analyser([Excerpt(each[:, :BLOCK], False, None) for each in tensors]))
    rest = [Excerpt(t[:, BLOCK:], False, a.state) for t, a in zip(tensors, first, strict=True)]
    for job, *analyses in zip(jobs, first, asyncio.run(analyser(rest)), strict=True):
        detector = VoiceDetector()
        blocks = [mixed(job[:, at : at + BLOCK]) for at in range(0, job.shape[1], BLOCK)]
        expected = [measure(block[None], [detector])[0] for block in blocks]
        samples = torch.cat([each.samples[0] for each in analyses]).cpu()
        np.testing.assert_allclose(samples, np.concatenate(blocks), atol=SAMPLE_TOLERANCE)
        measured = np.concatenate([each.measured[0] for each in analyses])
        np.testing.assert_allclose(measured, np.concatenate(expected), atol=PROBABILITY_TOLERANCE)
        assert measured[:, 0].max() > 0.9


@pytest.mark.slow
def test_files_give_the_same_windows_as_on_the_cpu(decoders, tmp_path, monkeypatch):
    from reelmill.worker.media.gpu import front_end

    monkeypatch.setattr(front_end, "EXCERPT_BLOCKS", 1)
    talk = speech(44100)[: 4 * 44100]
    call = np.stack([speech(8000)[:32000], speech(8000)[32000:64000]])
    near_and_far = np.concatenate([speech()[: 2 * RATE], silence(1), speech()[: 3 * RATE] / 100])
    with av.open(str(tmp_path / "gap.mkv"), "w") as file:
        for packet in sound_packets(add_sound(file, "flac"), [(0, speech()[: 6 * RATE])]):
            if packet.pts * packet.time_base >= 3:
                packet.pts = packet.dts = packet.pts + round(20 / packet.time_base)
            file.mux(packet)
    stereo = write_sound(tmp_path / "a.mp3", np.stack([talk, talk / 2]), 44100, "libmp3lame")
    jobs = [
        Job.of(stereo, start=0.5, end=3.5),
        Job.of(write_sound(tmp_path / "call.wav", call, 8000, "pcm_mulaw"), channels="split"),
        Job.of(tmp_path / "gap.mkv"),
        Job.of(write_sound(tmp_path / "far.wav", near_and_far), vad=False),
    ]
    run, pool, hardware = decoders

    async def both_ways():
        gpu = front_end.GpuFrontEnd(pool, hardware)
        try:
            with pytest.raises(JobError, match="ends at"):
                await collect(gpu.read(Job.of(stereo, start=99)))
            ours = await asyncio.gather(*(collect(gpu.read(job)) for job in jobs))
            return ours, [await collect(pool.read(job, "speech")) for job in jobs]
        finally:
            await gpu.close()

    for (*windows, end), (*expected, expected_end) in zip(*run(both_ways()), strict=True):
        assert end == expected_end and windows
        for window, other in zip(windows, expected, strict=True):
            assert (window.channel, window.progress) == (other.channel, other.progress)
            np.testing.assert_array_equal(window.times, other.times)
            np.testing.assert_array_equal(window.voiced, other.voiced)
            np.testing.assert_allclose(window.samples.cpu(), other.samples, atol=SAMPLE_TOLERANCE)


@pytest.mark.parametrize(
    ("name", "codec", "rate", "tolerance"),
    [
        ("a.mp3", "libmp3lame", 44100, 0),
        ("a.flac", "flac", 48000, 0),
        ("a.mkv", "libmp3lame", 44100, 0),  # its timestamps are rounded to milliseconds
        ("a.m4a", "aac", 48000, 0.05),  # AAC fills some bands with random noise
        ("a.opus", "libopus", 48000, 1e-3),
    ],
)
def test_a_file_decoded_by_several_processes_loses_and_doubles_no_sample(
    device, decoders, tmp_path, monkeypatch, name, codec, rate, tolerance
):
    from reelmill.worker.media.gpu.chunks import ChunkReader

    repeats = 36 if codec == "flac" else 10  # more than three stripes
    path = write_sound(tmp_path / name, np.tile(speech(rate), repeats), rate, codec)
    run, pool, _ = decoders

    def decoded(parts):
        monkeypatch.setattr(ChunkReader, "_choose_parts", lambda *_: asyncio.sleep(0, parts))
        with contextlib.closing(ChunkReader(pool, device)) as reader:
            *chunks, report = run(collect(reader.read(Job.of(path))))
        assert parts == 1 or sum(chunk.ends_stripe for chunk in chunks) > 3
        return torch.cat([chunk.samples for chunk in chunks], 1), report

    alone, alone_report = decoded(1)
    shared, report = decoded(3)
    assert shared.shape == alone.shape
    assert (shared - alone).norm() <= tolerance * alone.norm()
    assert report == alone_report and not report.damage


def test_only_a_long_compressed_file_is_shared_and_only_among_idle_processes(
    device, decoders, tmp_path
):
    from reelmill.worker.media.gpu.chunks import ChunkReader

    run, pool, _ = decoders
    sound = np.resize(speech(8000), 800 * 8000)
    long = write_sound(tmp_path / "a.flac", sound, 8000, "flac")
    plain = write_sound(tmp_path / "a.wav", sound, 8000)
    jobs = [Job.of(long), Job.of(long, start=500), Job.of(long, end=100), Job.of(plain)]
    assert [run(ChunkReader(pool, device)._choose_parts(job)) for job in jobs] == [4, 2, 1, 1]

import asyncio
import contextlib
import random
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from msgspec.structs import astuple

from benchmarks import joined_speech
from reelmill.worker.media.cpu_front_end import HostBackend, measure
from reelmill.worker.media.messages import RATE, DecodeRequest, Limits
from reelmill.worker.media.voice import VoiceDetector
from reelmill.worker.media.windows import WindowCutter
from reelmill.worker.pipelines.ask.boundaries import BOUNDARY_COST, find_boundaries
from reelmill.worker.pipelines.ask.cepstra import COEFFICIENTS, Cepstra, CepstraCollector
from reelmill.worker.pipelines.ask.media_context import TextLine
from reelmill.worker.pipelines.ask.sound_changes import sound_evidence
from tests.recordings import silence, speech

CLIP_SECONDS = 1.5


def plain(seconds):
    return np.resize(speech(), seconds * RATE)


def muffled(seconds):
    """The same voice through a microphone with little treble."""
    return np.convolve(plain(seconds), np.hanning(12) / 5, "same").astype(np.float32)


def windows_of(samples):
    request = DecodeRequest("speech", b"", Limits(3600, 1, 1))
    cutter = WindowCutter(request, HostBackend(), None, None)
    return [*cutter.add(samples, measure(samples[None], [VoiceDetector()])[0]), *cutter.finish()]


def cepstra_of(windows):
    collector = CepstraCollector(SimpleNamespace(timing=contextlib.nullcontext))
    for window in windows:
        asyncio.run(collector.add(window))
    return collector.cepstra()


def changes(cepstra):
    return [time for time, nats in sound_evidence(cepstra).items() if nats > BOUNDARY_COST]


def voices(turns, seconds, channels=None):
    """Cepstra of made-up voices, one for each letter of `turns`."""
    generator = np.random.default_rng(0)
    letters = [letter for letter in turns for _ in range(round(seconds / CLIP_SECONDS))]
    centres = {letter: generator.normal(0, 0.7, COEFFICIENTS) for letter in sorted(set(turns))}
    means = generator.normal([centres[letter] for letter in letters], 0.4)
    spans = CLIP_SECONDS * (np.arange(len(letters))[:, None] + [0, 1])
    sides = np.array([(channels or {}).get(letter, 0) for letter in letters])
    order = sides.argsort(kind="stable")
    return Cepstra(spans[order], sides[order], means[order], np.ones_like(means))


@pytest.mark.parametrize(
    "turns, expected",
    [
        ("aaaaaaaaaaaa", []),
        ("abcdbadcabdc", []),
        ("aaaaabbaaaaa", []),  # a guest
        ("ababacacacac", []),  # the host stays
        ("aaaabbbbcccc", [60, 120]),
        ("abababcdcdcd", [90]),
    ],
)
def test_sound_changes_only_where_no_voice_comes_back(turns, expected):
    assert changes(voices(turns, 15)) == expected


def test_the_sides_of_a_call_are_one_conversation():
    assert changes(voices("abababcdcdcd", 15, channels={"b": 1, "d": 1})) == [90]


def test_long_turns_are_no_change_in_an_hour_but_a_second_meeting_is():
    assert changes(voices("abcabcabcabcabcdefdefdefdefdef", 120)) == [1800]


@pytest.mark.parametrize("clips", [1, 2, 3, 17])
def test_too_little_speech_has_no_change(clips):
    assert sound_evidence(voices("a" * (clips // 2) + "b" * (clips - clips // 2), 1.5)) == {}


def test_hours_of_cepstra_are_compared_in_little_memory():
    cepstra = voices("ab" * 180, 30)
    tracemalloc.start()
    try:
        assert changes(cepstra) == []
        assert tracemalloc.get_traced_memory()[1] < 30e6  # one matrix of all pairs has 200 MB
    finally:
        tracemalloc.stop()


def test_another_microphone_is_a_change_after_the_pause_and_another_level_is_none():
    samples = np.concatenate([plain(25), plain(25) / 4, silence(20), muffled(25)])
    assert changes(cepstra_of(windows_of(samples))) == pytest.approx([70], abs=2)


def test_windows_may_be_tensors_and_come_in_any_order():
    windows = windows_of(plain(40))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tensors = [replace(each, samples=torch.tensor(each.samples, device=device)) for each in windows]
    expected = cepstra_of(windows)
    assert len(windows) > 1 and len(expected.spans) > 15
    np.testing.assert_equal(astuple(cepstra_of(tensors[::-1])), astuple(expected))


def test_a_change_of_sound_moves_to_a_line_or_a_cut_nearby():
    lines = [TextLine(start, start + 10, "", 1) for start in range(0, 100, 10)]
    sound = {21.5: 40, 45: 40, 74: 10}
    assert find_boundaries(lines, {75: 10}, sound, 0, 100) == [0, 20, 45, 75, 100]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["talk", "conversations", "reader", "turns", "meeting"])
def test_real_voices_change_where_their_sources_are_joined(kind):
    sources = getattr(joined_speech, kind)(random.Random(f"{kind}-0"))
    joins = np.cumsum(list(map(joined_speech.seconds_of, sources)))[:-1].tolist()
    samples = np.concatenate(list(map(joined_speech.samples_of, sources)))
    assert changes(cepstra_of(windows_of(samples))) == pytest.approx(joins, abs=5)

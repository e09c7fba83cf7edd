"""What is done when a model goes wrong in a window. The faults are scripted; the window is real."""

import asyncio
import contextlib
import itertools

import numpy as np
import pytest

from reelmill.tasks.spec import Sampling
from reelmill.worker.models.protocol import DecodeOptions, Hypothesis, Phrase
from reelmill.worker.pipelines.transcribe.retries import transcribe_with_retries
from reelmill.worker.pipelines.transcribe.segments import joined, segments_of_phrases
from tests.recordings import RATE, silence, speech, write_sound
from tests.worker.media.reading import read

SENTENCES = [
    " Good morning, and welcome to the weekly meeting.",
    " The new bridge will open on Friday.",
    " Please send your questions to the office before noon.",
]


@pytest.fixture(scope="module")
def window(tmp_path_factory):
    return read("speech", write_sound(tmp_path_factory.mktemp("w") / "a.wav", speech()))[0][0]


def transcribe(window, script, hints=(), **sampling):
    """`script(seconds, options)` gives phrases or a text, and whether they were cut off."""
    calls = []

    class Model:
        name = "scripted"
        has_language_model = True

        async def transcribe(self, samples, options):
            calls.append((len(samples) / RATE, options))
            said, cut_off = script(*calls[-1])
            phrases = [Phrase(0, calls[-1][0], said)] if isinstance(said, str) else said
            return Hypothesis(phrases, "en", cut_off, 1)

    options = DecodeOptions("en", hints, None, Sampling(**sampling), False, contextlib.nullcontext)
    return asyncio.run(transcribe_with_retries(Model(), window, options)), calls


def test_a_loop_is_retried_under_penalties(window):
    transcript, calls = transcribe(
        window,
        lambda _, options: (
            ("Fine.", False) if options.sampling.no_repeat_ngram else ("and so on " * 40, True)
        ),
    )
    assert (joined(transcript.segments), transcript.warnings, len(calls)) == ("Fine.", [], 2)


def test_a_persistent_loop_is_truncated_with_a_warning(window):
    transcript, _ = transcribe(window, lambda *_: ("and so on " * 40, True))
    assert joined(transcript.segments).count("so on") <= 8
    assert "repeated itself" in transcript.warnings[0]


def test_real_repetition_is_not_taken_for_a_loop(window):
    transcript, calls = transcribe(window, lambda *_: ("No, not that. " * 5, False))
    assert (joined(transcript.segments).count("not that"), len(calls)) == (5, 1)


def test_a_window_that_hits_the_token_limit_is_retried_in_halves(window):
    transcript, calls = transcribe(window, lambda seconds, _: ("Part.", seconds > 8))
    assert calls[1][0] + calls[2][0] == pytest.approx(window.seconds)
    assert (joined(transcript.segments), transcript.cut_off, transcript.warnings) == (
        "Part. Part.",
        False,
        [],
    )
    assert transcript.segments[0].end < transcript.segments[1].start


def test_a_jobs_own_token_limit_is_kept_and_is_reported(window):
    transcript, calls = transcribe(window, lambda *_: ("Part", True), max_tokens=3)
    assert (len(calls), transcript.cut_off, "token limit" in transcript.warnings[0]) == (
        1,
        True,
        True,
    )


@pytest.mark.parametrize("last", [[], [Phrase(6.2, 10, " So.")]], ids=["skipped", "passed over"])
def test_speech_that_the_model_left_out_is_retried_on_its_own(window, last):
    early = [Phrase(0, 3.2, SENTENCES[0]), Phrase(3.2, 6.2, SENTENCES[1]), *last]
    transcript, _ = transcribe(
        window, lambda seconds, _: (early if seconds > 8 else SENTENCES[2], False)
    )
    assert [segment.text for segment in transcript.segments] == [text.strip() for text in SENTENCES]


@pytest.mark.parametrize(
    ("unhinted", "expected"),
    [("Good morning.", "Good morning."), ("Real mill, evs", "Reelmill, EVS.")],
)
def test_hints_are_not_echoed_but_a_hinted_word_may_be_said(window, unhinted, expected):
    def script(_, options):
        return "Reelmill, EVS." if options.hints else unhinted, False

    assert joined(transcribe(window, script, ("Reelmill", "EVS"))[0].segments) == expected


def test_text_without_times_is_cut_at_the_true_pauses(tmp_path):
    sound = np.concatenate([speech(), silence(100), speech()])
    (window,), _ = read("speech", write_sound(tmp_path / "a.wav", sound))
    segments = segments_of_phrases([Phrase(0, window.seconds, "".join(SENTENCES * 2))], window)
    assert [segment.text for segment in segments] == [text.strip() for text in SENTENCES * 2]
    for before, after in itertools.pairwise(segments):
        between = sound[round((before.end + 0.1) * RATE) : round((after.start - 0.1) * RATE)]
        assert np.abs(between).max() < 0.05


@pytest.mark.parametrize("text", ["word " * 90, "会議は明日です。" * 12, "x" * 300, "."])
def test_any_text_is_kept_whole_in_ordered_segments(tmp_path, text):
    (window,), _ = read("speech", write_sound(tmp_path / "a.wav", np.tile(speech(), 2)))
    segments = segments_of_phrases([Phrase(0, window.seconds, text)], window)
    assert joined(segments) == text.strip()
    times = [time for segment in segments for time in (segment.start, segment.end)]
    assert times == sorted(times) and times[-1] <= window.seconds
    assert len(set(text)) == 1 or max(s.end - s.start for s in segments) <= 15

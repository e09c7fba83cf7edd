"""Makes the samples: `python -m samples.make`, with `piper-tts` installed."""

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFont
from piper import PiperVoice

from tests.recordings import RATE, SAMPLES, read_sound, silence, write_sound, write_video

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
MEETING = [
    "Good morning, and welcome to the weekly meeting.",
    "The new bridge will open on Friday.",
    "Please send your questions to the office before noon.",
]
SLIDES = [
    ("Garden report", "green", "This is the garden report for the summer."),
    ("Tomatoes", "red", "The tomatoes grew very well this year."),
    ("Next: pumpkins", "orange", "Next year we will plant pumpkins beside the river."),
]
SLIDE_SECONDS = 4


def slide(title, colour):
    image = Image.new("RGB", (640, 360), "white")
    draw = ImageDraw.Draw(image)
    draw.text((320, 70), title, "black", ImageFont.load_default(56), anchor="mm")
    draw.ellipse((230, 140, 410, 320), colour)
    return np.asarray(image)


def main():
    hf_hub_download("rhasspy/piper-voices", f"{VOICE}.json")
    voice = PiperVoice.load(hf_hub_download("rhasspy/piper-voices", VOICE))

    def say(text):
        samples = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text)])
        draft = write_sound(SAMPLES / "draft.wav", samples * 0.6, voice.config.sample_rate)
        samples = read_sound(draft)
        draft.unlink()
        return samples

    meeting = [part for text in MEETING for part in (silence(0.4), say(text), silence(0.3))]
    write_sound(SAMPLES / "meeting.opus", np.concatenate(meeting), codec="libopus")
    narration = [
        np.pad(say(text), (RATE // 4, RATE * 9))[: SLIDE_SECONDS * RATE] for *_, text in SLIDES
    ]
    frames = [slide(title, colour) for title, colour, _ in SLIDES for _ in range(5 * SLIDE_SECONDS)]
    write_video(SAMPLES / "garden.mp4", frames, fps=5, sound=[(0, np.concatenate(narration))])


if __name__ == "__main__":
    main()

"""`reelmill run` with no settings, on a GPU, with the real weights of `auto`."""

import json
import os
import subprocess
import sys

import jiwer
import numpy as np
import pytest

from reelmill.worker.models.defaults import ENGLISH_MODEL, LANGUAGE_ID_MODEL, MULTILINGUAL_MODEL
from tests.needs import ROOT, need_model
from tests.recordings import public_speech, read_sound, words, write_sound

pytestmark = [pytest.mark.gpu, pytest.mark.slow, pytest.mark.models]


def test_a_folder_in_three_languages_goes_to_the_right_models(tmp_path):
    for model in (ENGLISH_MODEL, MULTILINGUAL_MODEL, LANGUAGE_ID_MODEL):
        need_model(model)
    rows = public_speech("librispeech")[::3] + public_speech("fleurs")
    folder = tmp_path / "recordings"
    folder.mkdir()
    for row in rows:
        (folder / row["path"].name).write_bytes(row["path"].read_bytes())
    english_then_german = [row for row in rows if row["language"] != "es"]
    english_then_german.sort(key=lambda row: row["language"] == "de")
    sound = np.concatenate([read_sound(row["path"]) for row in english_then_german])
    write_sound(folder / "both.wav", sound)

    done = subprocess.run(
        [sys.executable, "-m", "reelmill", "run", str(folder), "--format", "json"],
        env=os.environ | {"REELMILL_HOME": str(tmp_path / "home")},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-8000:]
    results = {each["key"]: each for each in map(json.loads, done.stdout.splitlines())}

    for language in ("en", "de", "es"):
        model = ENGLISH_MODEL if language == "en" else MULTILINGUAL_MODEL
        spoken = [row for row in rows if row["language"] == language]
        own = [results[row["path"].stem] for row in spoken]
        errors = jiwer.wer(
            [" ".join(words(row["text"])) for row in spoken],
            [" ".join(words(result["text"])) for result in own],
        )
        models = [result["models"]["speech"] for result in own]
        print(language, f"{errors:.1%} word errors; {models.count(model)} of {len(own)} by {model}")
        assert errors < 0.1
        assert {result["language"] for result in own} == {language}
        assert models.count(model) >= 0.9 * len(own)  # unsure English goes to Whisper
    assert results["both"]["models"]["speech"] == f"{ENGLISH_MODEL},{MULTILINGUAL_MODEL}"
    assert results["both"]["language"] == "en"

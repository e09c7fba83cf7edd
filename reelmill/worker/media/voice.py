"""Voice detection with Silero's ONNX model."""

from __future__ import annotations

import functools
import importlib.util
from pathlib import Path
from typing import Any

import numpy as np

from reelmill.worker.media.messages import STEP

CONTEXT = 64  # samples of the step before that the model sees again
SILENCE = 1e-5  # a peak below this is no signal at all


@functools.cache
def _model() -> Any:
    """The package is found but not imported: importing it would load torch."""
    import onnxruntime

    package = importlib.util.find_spec("silero_vad")
    assert package and package.origin, "silero-vad is not installed"
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    path = Path(package.origin).with_name("data") / "silero_vad_16k_sequence.onnx"
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


class VoiceDetector:
    """Follows one channel through a recording."""

    def __init__(self) -> None:
        self._state = dict.fromkeys("hc", np.zeros((1, 1, 128), np.float32))
        self._context = np.zeros((1, CONTEXT), np.float32)

    def chances(self, steps: np.ndarray, level: float) -> np.ndarray:
        """The chance of speech in each row of `[steps, STEP]`. `level` is the recent peak."""
        if np.abs(steps).max() < SILENCE:
            return np.zeros(len(steps), np.float32)
        steps = steps * np.float32(0.5 / level)
        before = np.concatenate([self._context, steps[:-1, STEP - CONTEXT :]])
        self._context = steps[-1:, STEP - CONTEXT :]
        inputs = {"input": np.concatenate([before, steps], axis=1), **self._state}
        chances, *state = _model().run(["speech_probs", "hn", "cn"], inputs)
        self._state = dict(zip("hc", state, strict=True))
        return np.asarray(chances).reshape(-1)

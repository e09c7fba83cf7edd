"""Silero's voice detector in NumPy: its published weights and sums, in a quicker order.

The published graph convolves each step on its own, over four frames. Here the spectrum is an FFT,
and each convolution is one matrix product for all steps.
"""

from __future__ import annotations

import importlib.util
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

CONTEXT = 64  # samples of the step before that the model sees again
WIDTH = 128  # of the LSTM
STRIDES = (1, 2, 2, 1)


def published(name: str) -> Path:
    """A file of the package, which is found but not imported: that would load torch."""
    package = importlib.util.find_spec("silero_vad")
    assert package and package.origin, "silero-vad is not installed"
    return Path(package.origin).with_name("data") / name


class Silero:
    def __init__(self) -> None:
        weights = load_file(published("silero_vad_16k.safetensors"))
        self._taper = weights["stft_conv.weight"][0, 0]
        self._layers, frames = [], 4
        for number, stride in enumerate(STRIDES, 1):
            matrix = _as_matrix(weights[f"conv{number}.weight"], frames, stride)
            frames = -(-frames // stride)
            self._layers.append((matrix, np.tile(weights[f"conv{number}.bias"], frames)))
        self._entering, self._recurrent = (
            _for_one_tanh(weights[f"lstm_cell.weight_{name}"]) for name in ("ih", "hh")
        )
        self._bias = _for_one_tanh(weights["lstm_cell.bias_ih"] + weights["lstm_cell.bias_hh"])
        self._last = weights["final_conv.weight"].reshape(-1), weights["final_conv.bias"]

    def __call__(self, rows: np.ndarray, state: np.ndarray) -> np.ndarray:
        """The chance of speech in each row. `state` is `[2, WIDTH]`, and is updated."""
        padded, size = np.hstack([rows, rows[:, -2 : -2 - CONTEXT : -1]]), len(self._taper)
        frames = np.lib.stride_tricks.sliding_window_view(padded, size, 1)[:, :: size // 2]
        # Without a norm NumPy would work in float64, ten times as slowly.
        spectrum = np.fft.rfft(frames * (size * self._taper), norm="forward")
        hidden = np.abs(spectrum).reshape(len(rows), -1)
        for matrix, bias in self._layers:
            hidden = np.maximum(hidden @ matrix + bias, 0)
        hidden = self._lstm(hidden @ self._entering + self._bias, state)
        weight, bias = self._last
        return np.asarray(0.5 + 0.5 * np.tanh(0.5 * (np.maximum(hidden, 0) @ weight + bias)))

    def _lstm(self, entering: np.ndarray, state: np.ndarray) -> np.ndarray:
        """A call to NumPy costs as much as its sums here, so the loop makes few."""
        outputs, (last, cell) = np.empty((len(entering), WIDTH), np.float32), state
        gates, half = np.empty(4 * WIDTH, np.float32), np.full(3 * WIDTH, 0.5, np.float32)
        sigmoids, (take, keep, show, fresh) = gates[: 3 * WIDTH], gates.reshape(4, -1)
        for given, output in zip(entering, outputs, strict=True):
            np.dot(last, self._recurrent, gates)
            gates += given
            np.tanh(gates, gates)
            sigmoids *= half
            sigmoids += half
            cell *= keep
            fresh *= take
            cell += fresh
            last = np.multiply(np.tanh(cell, output), show, output)
        state[0] = last
        return outputs


def _as_matrix(kernel: np.ndarray, frames: int, stride: int) -> np.ndarray:
    """A convolution of width 3 with zero padding, for inputs laid out frame after frame."""
    outputs, inputs, _ = kernel.shape
    matrix = np.zeros((frames + 2, inputs, -(-frames // stride), outputs), np.float32)
    for place, first in enumerate(range(0, frames, stride)):
        matrix[first : first + 3, :, place] = kernel.T
    return matrix[1:-1].reshape(frames * inputs, -1)


def _for_one_tanh(weights: np.ndarray) -> np.ndarray:
    """The three sigmoid gates come first and are halved: sigmoid(x) is (1 + tanh(x / 2)) / 2."""
    take, keep, fresh, show = np.split(weights, 4)
    return np.ascontiguousarray(np.concatenate([take / 2, keep / 2, show / 2, fresh]).T)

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
    """Its matrices are public, since the GPU front end uploads them."""

    def __init__(self) -> None:
        weights = load_file(published("silero_vad_16k.safetensors"))
        self._taper = weights["stft_conv.weight"][0, 0]
        self.layers = []  # a matrix and a bias for each convolution
        frames = 4
        for number, stride in enumerate(STRIDES, 1):
            matrix = _as_matrix(weights[f"conv{number}.weight"], frames, stride)
            frames = -(-frames // stride)
            self.layers.append((matrix, np.tile(weights[f"conv{number}.bias"], frames)))
        self.lstm_input = _for_one_tanh(weights["lstm_cell.weight_ih"])
        self.lstm_recurrent = _for_one_tanh(weights["lstm_cell.weight_hh"])
        self.lstm_bias = _for_one_tanh(weights["lstm_cell.bias_ih"] + weights["lstm_cell.bias_hh"])
        self.head = weights["final_conv.weight"].reshape(-1), weights["final_conv.bias"]

    def __call__(self, rows: np.ndarray, state: np.ndarray) -> np.ndarray:
        """The probability of speech in each row. `state` is `[2, WIDTH]`, and is updated."""
        hidden = np.abs(self.spectrum(rows))
        for matrix, bias in self.layers:
            hidden = np.maximum(hidden @ matrix + bias, 0)
        hidden = self._lstm(hidden @ self.lstm_input + self.lstm_bias, state)
        weight, bias = self.head
        return np.asarray(0.5 + 0.5 * np.tanh(0.5 * (np.maximum(hidden, 0) @ weight + bias)))

    def spectrum(self, rows: np.ndarray) -> np.ndarray:
        """The complex bins of each row's four frames. A row is `CONTEXT` samples and a step."""
        padded = np.hstack([rows, rows[:, -2 : -2 - CONTEXT : -1]])
        size = len(self._taper)
        frames = np.lib.stride_tricks.sliding_window_view(padded, size, 1)[:, :: size // 2]
        # Without a norm NumPy would work in float64, ten times as slowly.
        return np.fft.rfft(frames * (size * self._taper), norm="forward").reshape(len(rows), -1)

    def _lstm(self, inputs: np.ndarray, state: np.ndarray) -> np.ndarray:
        """A call to NumPy costs as much as its sums here, so the loop makes few."""
        outputs = np.empty((len(inputs), WIDTH), np.float32)
        last, cell = state
        gates = np.empty(4 * WIDTH, np.float32)
        half = np.full(3 * WIDTH, 0.5, np.float32)
        sigmoids = gates[: 3 * WIDTH]
        input_gate, forget_gate, output_gate, candidate = gates.reshape(4, -1)
        for given, output in zip(inputs, outputs, strict=True):
            np.dot(last, self.lstm_recurrent, gates)
            gates += given
            np.tanh(gates, gates)
            sigmoids *= half
            sigmoids += half
            cell *= forget_gate
            candidate *= input_gate
            cell += candidate
            last = np.multiply(np.tanh(cell, output), output_gate, output)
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
    input_gate, forget_gate, candidate, output_gate = np.split(weights, 4)
    reordered = np.concatenate([input_gate / 2, forget_gate / 2, output_gate / 2, candidate])
    return np.ascontiguousarray(reordered.T)

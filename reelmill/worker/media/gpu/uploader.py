"""Copies decoded sound from the decoders' shared buffers to the device."""

from __future__ import annotations

import contextlib
import logging
import mmap

import torch

from reelmill.worker.media.shared_buffer import SOUND_OFFSET, SharedSound

log = logging.getLogger(__name__)


class Uploader:
    """Each buffer is page-locked once, so that the device reads it and no core has to copy it."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        # A stream of its own, so that an upload does not wait for the models' kernels.
        self._stream = torch.cuda.Stream() if device.type == "cuda" else None
        self._buffers: dict[mmap.mmap, torch.Tensor] = {}
        self._locked: list[int] = []  # addresses

    def upload(self, sound: SharedSound) -> torch.Tensor:
        """`[channels, samples]`. It returns when the buffer may be overwritten."""
        assert sound.buffer
        values = self._values(sound.buffer)[: (sound.channels - 1) * sound.stride + sound.length]
        if self._stream is None:
            uploaded = values.clone()
        else:
            with torch.cuda.stream(self._stream):
                uploaded = values.to(self._device)
            uploaded.record_stream(torch.cuda.default_stream())
        return uploaded.as_strided((sound.channels, sound.length), (sound.stride, 1))

    def close(self) -> None:
        while self._locked:
            torch.cuda.cudart().cudaHostUnregister(self._locked.pop())
        self._buffers.clear()

    def _values(self, buffer: mmap.mmap) -> torch.Tensor:
        if buffer not in self._buffers:
            whole = torch.frombuffer(buffer, dtype=torch.uint8)
            if self._stream:
                self._lock(whole)
            self._buffers[buffer] = whole[SOUND_OFFSET:].view(torch.float32)
        return self._buffers[buffer]

    def _lock(self, buffer: torch.Tensor) -> None:
        """Where the system refuses, uploads still work, but take longer."""
        status = int(torch.cuda.cudart().cudaHostRegister(buffer.data_ptr(), buffer.nbytes, 0))
        if status == 0:
            self._locked.append(buffer.data_ptr())
            return
        log.warning("decoder.buffer_not_locked", extra={"cuda_error": status})
        with contextlib.suppress(RuntimeError):  # the next launch reports the error, and clears it
            torch.ones(1, device=self._device)

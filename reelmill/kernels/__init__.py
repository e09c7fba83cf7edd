"""Triton kernels, each beside its launcher and the PyTorch reference that also serves the CPU."""

import importlib.util
import os
import shutil

import torch

# Triton builds its launchers with a C compiler.
_HAS_COMPILER = any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
HAS_TRITON = _HAS_COMPILER and importlib.util.find_spec("triton") is not None


def uses_triton(tensor: torch.Tensor) -> bool:
    return tensor.is_cuda and HAS_TRITON

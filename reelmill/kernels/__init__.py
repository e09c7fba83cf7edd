"""Triton kernels, each beside its launcher and the PyTorch reference that also serves the CPU."""

import importlib.util

import torch

HAS_TRITON = importlib.util.find_spec("triton") is not None


def uses_triton(tensor: torch.Tensor) -> bool:
    return tensor.is_cuda and HAS_TRITON

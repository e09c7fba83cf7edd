"""Triton kernels, each beside its launcher and the PyTorch reference that also serves the CPU."""

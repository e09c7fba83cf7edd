"""Repetition, frequency, presence and n-gram penalties over the tokens a request has seen.

`reference.penalise` serves one row on any device. `kernel.PenaltyTable` serves a batch on CUDA.
"""

from reelmill.kernels.penalties.reference import BAN, Penalties, penalise

__all__ = ["BAN", "Penalties", "penalise"]

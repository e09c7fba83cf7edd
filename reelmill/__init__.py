"""Reelmill turns recordings into text on your own GPUs. Importing it needs no torch or vLLM."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reelmill.tasks.client import Batch, Client, Job
    from reelmill.tasks.errors import (
        IdempotencyConflict,
        InvalidSpec,
        JobCancelled,
        JobFailed,
        JobNotFound,
        QueueFull,
        ReelmillError,
        Unavailable,
    )
    from reelmill.tasks.result import Result, Segment
    from reelmill.tasks.spec import JobSpec, Output, Sampling

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "Client",
    "IdempotencyConflict",
    "InvalidSpec",
    "Job",
    "JobCancelled",
    "JobFailed",
    "JobNotFound",
    "JobSpec",
    "Output",
    "QueueFull",
    "ReelmillError",
    "Result",
    "Sampling",
    "Segment",
    "Unavailable",
]


def __getattr__(name: str) -> Any:
    """Import on first use, so that decoder children and `--help` start quickly."""
    if name in __all__:
        for module in ("errors", "spec", "result", "client"):
            found = vars(importlib.import_module(f"reelmill.tasks.{module}"))
            if name in found:
                return found[name]
    raise AttributeError(f"module 'reelmill' has no attribute {name!r}")

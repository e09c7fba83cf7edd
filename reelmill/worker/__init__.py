"""The GPU process. `celery -A reelmill.worker worker` finds its app here."""

from __future__ import annotations

from typing import Any


def __getattr__(name: str) -> Any:
    """Built on first use, because the decoder processes import this package too."""
    if name != "app":
        raise AttributeError(f"module 'reelmill.worker' has no attribute {name!r}")
    from reelmill.tasks.settings import Settings
    from reelmill.worker.runtime.celery_app import create_app

    globals()["app"] = create_app(Settings.read())
    return globals()["app"]

"""What we derive from a checkpoint is written once, into our cache."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from reelmill.worker.models.checkpoint import ModelError


def prepared(folder: Path, write: Callable[[Path], None]) -> Path:
    """The folder appears whole or not at all, and only one worker at a time writes it."""
    draft = folder.with_suffix(".draft")
    if folder.exists():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                shutil.rmtree(draft, ignore_errors=True)  # left by a crash
                draft.mkdir()
                write(draft)
                for path in draft.iterdir():
                    with path.open("rb") as file:
                        os.fsync(file.fileno())
                draft.rename(folder)
    except OSError as error:
        raise ModelError(f"a model cannot be prepared in {folder.parent}: {error}") from None
    return folder

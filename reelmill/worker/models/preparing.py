"""Writes files that are derived from a checkpoint into the model cache, once and atomically."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from reelmill.worker.models.checkpoint import ModelError


def prepared(folder: Path, write: Callable[[Path], None]) -> Path:
    """Returns `folder`. If it is missing, `write` first fills a draft that is then renamed to it.

    So the folder appears whole or not at all. A file lock lets one worker at a time write.
    """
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
